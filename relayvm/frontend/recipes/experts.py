"""The products of a mixture of experts, in which each row meets only its own expert's matrix."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeGuard

import numpy as np

from relayvm.frontend.builder import Builder
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes.indexing import positions, segment_sizes
from relayvm.frontend.recipes.products import product
from relayvm.frontend.recipes.reshaping import flat, merge_axes
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Call, Constant, Expr, TupleGetItem
from relayvm.ir.folding import is_large
from relayvm.ops.creation import full, iota, zeros
from relayvm.ops.cumulative import cumsum
from relayvm.ops.devices import device_copy, on_device
from relayvm.ops.elementwise import cast, implicit_cast, multiply, not_equal, sigmoid
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.indexing import invert_permutation, scatter_elements, scatter_nd, take
from relayvm.ops.nn.matmul import dense, matmul
from relayvm.ops.reduction import any_, sum_
from relayvm.ops.shape import concatenate, expand_dims, reshape, squeeze, stack, transpose
from relayvm.ops.slices import set_slice, split, strided_slice
from relayvm.ops.sorting import argsort
from relayvm.sizes import Size

_MAX_EXPERTS = 1024  # Each costs a branch to compile.
# The operators between a router's scores and the rows that they scale.
_KEEP_PATTERN = (
    cast,
    expand_dims,
    implicit_cast,
    multiply,
    reshape,
    sigmoid,
    split,
    strided_slice,
    transpose,
)


def grouped_product(block: Builder, rows: Expr, weights: Expr, ends: Expr) -> Expr:
    """Consecutive groups of rows, each times its own matrix. Rows after the last end give 0.

    A loop visits only the groups that have rows, so the other matrices are never read.
    """
    count, _, width = weights.shape
    ends = in_dtype(block.expect(ends, [count]), "int64")
    # The host chooses each matrix, so it fetches all the groups from a GPU at once.
    ends = device_copy(ends, "cuda", "cpu")
    starts = narrow(concatenate([zeros([1], "int64"), ends]), 0, 0, count)
    groups = stack([iota(count), starts, ends - starts], 1)
    groups = block.emit(take(groups, positions(block, not_equal(starts, ends)), 0))
    rows = block.emit(rows)

    def multiply(step: Size, state: Sequence[Expr]) -> Iteration:
        group = on_device(take_one(groups, step), "cpu")
        expert, start, length = block.read_sizes(group, "group", signed=False)
        product = _by_expert(block, block.emit(narrow(rows, 0, start, length)), weights, expert)
        return Iteration([set_slice(state[0], product, [start], [start + length], [1])])

    (result,), _ = loop(
        block, groups.shape[0], [zeros([rows.shape[0], width], rows.dtype)], multiply
    )
    return result


def batched_product(block: Builder, a: Expr, b: Expr) -> Expr:
    """`a @ b` for equally many matrices, which is how most models spell their experts."""
    if a.shape[1] == 1 and (chosen := _chosen(block, b)):
        return expand_dims(_routed_product(block, squeeze(a, [1]), *chosen), 1)
    if b.shape[2] == 1 and (chosen := _chosen(block, a)):
        weights = Constant(chosen[0].data.swapaxes(1, 2))
        return expand_dims(_routed_product(block, squeeze(b, [2]), weights, chosen[1]), 2)
    if _are_experts(b) and _is_mostly_zero(block, a) and np.isfinite(b.data).all():
        return _sparse_product(block, a, b)
    return product(a, b)


def _are_experts(weights: Expr) -> TypeGuard[Constant]:
    return (
        isinstance(weights, Constant)
        and weights.rank == 3
        and 1 < weights.data.shape[0] <= _MAX_EXPERTS
    )


def _chosen(block: Builder, matrices: Expr) -> tuple[Constant, Expr] | None:
    """The experts and the indices, if the matrices are `experts[indices]`."""
    made = block.definition(matrices)
    if not (isinstance(made, Call) and made.op is take and made.attrs.axis == 0):
        return None
    weights, indices = made.args
    if not (_are_experts(weights) and is_large(Constant(weights.data[0]))):
        return None  # Small matrices are quicker to read for each row than to sort the rows for.
    return weights, block.emit(Call(take, [iota(weights.shape[0]), indices], made.attrs))


def _routed_product(block: Builder, rows: Expr, weights: Expr, experts: Expr) -> Expr:
    """Each row times the matrix that its entry of `experts` names."""
    order = block.emit(argsort(experts, dtype="int64"))
    ends = cumsum(segment_sizes(block, experts, weights.shape[0], 1), 0)
    products = grouped_product(block, take(rows, order, 0), weights, ends)
    return take(products, invert_permutation(order), 0)


def _is_mostly_zero(block: Builder, x: Expr) -> bool:
    """Whether a factor of `x` was scattered into a blank, as a router's scores are.

    This is a guess, and decides only speed.
    """
    pending, seen = [x], {x}
    while pending:
        made = block.definition(pending.pop())
        operator = made.op if isinstance(made, Call) else None
        if isinstance(made, Call) and operator in (scatter_elements, scatter_nd):
            blank = block.definition(made.args[0])
            if isinstance(blank, Constant) or getattr(blank, "op", None) in (full, zeros):
                return True
        elif isinstance(made, TupleGetItem) or operator in _KEEP_PATTERN:
            pending += set(made.children()) - seen
            seen.update(made.children())
    return False


def _sparse_product(block: Builder, a: Expr, weights: Expr) -> Expr:
    """`a @ weights`, which are finite, for only those rows that are not all zero."""
    is_used = block.emit(any_(not_equal(a, 0), 2))
    used, ends = positions(block, flat(is_used)), cumsum(sum_(is_used.astype("int64"), 1), 0)
    products = grouped_product(block, take(merge_axes(a, 0, 2), used, 0), weights, ends)
    blank = zeros([a.shape[0] * a.shape[1], weights.shape[2]], a.dtype)
    written = scatter_nd(blank, expand_dims(used, 0), products)
    return in_shape(written, [*a.shape[:2], weights.shape[2]])


def _by_expert(block: Builder, rows: Expr, weights: Expr, expert: Size) -> Expr:
    if isinstance(weights, Constant):
        return _by_constant(block, rows, weights, expert, range(len(weights.data)))
    made = block.definition(weights)
    if isinstance(made, Call) and made.op is transpose and list(made.attrs.axes or ()) == [0, 2, 1]:
        return dense(rows, take_one(made.args[0], expert))  # Transposing would read every matrix.
    return matmul(rows, take_one(weights, expert))


def _by_constant(block: Builder, rows: Expr, weights: Constant, expert: Size, among: range) -> Expr:
    """Each matrix is a constant in a branch of its own, so it is packed as any weight is."""
    if len(among) == 1:
        return matmul(rows, Constant(weights.data[among[0]]))
    half, search = len(among) // 2, partial(_by_constant, block, rows, weights, expert)
    lower, upper = partial(search, among[:half]), partial(search, among[half:])
    return block.branch(expert < among[half], lower, upper)
