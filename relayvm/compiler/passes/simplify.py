"""Algebraic rewrites. Each rule has a witness, which the tests run before and after it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.access import Kind, access_of
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Call, Constant, Expr, Tuple
from relayvm.ir.folding import fold
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.passes import compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ops.core import normalize_axis
from relayvm.ops.core.operator import Primitive
from relayvm.ops.elementwise import add, clip, divide, multiply
from relayvm.ops.nn.matmul import dense, matmul
from relayvm.ops.shape import concatenate, permutation, reshape, transpose
from relayvm.ops.slices import split, strided_slice
from relayvm.ops.vm.checks import requirements_of


@dataclass(frozen=True)
class Rule:
    """`apply` gives a call's replacement, or None. `witness` is Relay text that it rewrites."""

    apply: Callable[[Call, BlockBuilder], Expr | None]
    witness: str


RULES: list[Rule] = []


def rule(*, witness: str) -> Callable[[Callable[[Call, BlockBuilder], Expr | None]], Rule]:
    """In `witness`, `%x` is a `Tensor[(n, 4, 6), float32]`."""

    def register(apply: Callable[[Call, BlockBuilder], Expr | None]) -> Rule:
        RULES.append(Rule(apply, witness))
        return RULES[-1]

    return register


@compiler_pass("SimplifyExpr", opt_level=1)
def simplify(module: IRModule) -> IRModule:
    """Apply the rules until none fits."""
    return module.map_functions(lambda function: _Simplifier().function(function))


class _Simplifier(Rewriter):
    def simplify(self, value: Expr) -> Expr:
        if isinstance(value, Call) and isinstance(value.op, Op):
            for each in RULES:
                if (replacement := each.apply(value, self.block)) is not None:
                    return replacement
        return value


def producer(block: BlockBuilder, atom: Expr, *ops: Op) -> Call | None:
    """The call that made `atom`, if it is a call of one of `ops`."""
    made = block.definition(atom)
    return made if isinstance(made, Call) and made.op in ops else None


def cannot_fail(call: Expr) -> bool:
    """Whether dropping the call would lose no check of sizes."""
    return isinstance(call, Call) and isinstance(call.op, Primitive) and not requirements_of(call)


def viewed(call: Expr) -> Expr | None:
    """The tensor whose elements `call` gives in the same order, if it does no more than that."""
    access = access_of(call)
    return (
        access.operands(call)[access.source]
        if access.kind is Kind.VIEW and cannot_fail(call)
        else None
    )


@rule(witness="strided_slice(copy(%x), begin=[0], end=[9], axes=[1])")
def drop_identity(call: Call, block: BlockBuilder) -> Expr | None:
    source = viewed(call)
    return source if source is not None and source.shape == call.shape else None


@rule(witness="expand_dims(reshape(%x, newshape=[0, 24]), axis=1)")
def merge_views(call: Call, block: BlockBuilder) -> Expr | None:
    if (middle := viewed(call)) is None or (source := viewed(block.definition(middle))) is None:
        return None
    return reshape(source, call.shape, allowzero=True)


@rule(witness="transpose(transpose(%x, axes=[1, 2, 0]), axes=[1, 0, 2])")
def merge_transposes(call: Call, block: BlockBuilder) -> Expr | None:
    if call.op is not transpose or (first := producer(block, call.args[0], transpose)) is None:
        return None
    inner, outer = (permutation(each.attrs.axes, call.rank) for each in (first, call))
    return transpose(first.args[0], [inner[axis] for axis in outer])


@rule(witness="transpose(reshape(transpose(%x, axes=[0, 2, 1]), newshape=[0, 2, 3, 4]))")
def hoist_view_over_transpose(call: Call, block: BlockBuilder) -> Expr | None:
    """A view that only splits axes can come first, which brings two transposes together."""
    if (
        call.op is not transpose
        or (middle := viewed(view := block.definition(call.args[0]))) is None
    ):
        return None
    if (first := producer(block, middle, transpose)) is None or (
        runs := _split_runs(middle, view)
    ) is None:
        return None
    order = permutation(first.attrs.axes, first.rank)
    moved = [axis for source in range(first.rank) for axis in runs[order.index(source)]]
    early = reshape(first.args[0], [view.shape[axis] for axis in moved], allowzero=True)
    return transpose(early, [moved.index(axis) for axis in permutation(call.attrs.axes, call.rank)])


@rule(witness="reshape(transpose(reshape(%x, newshape=[-3, 6])), newshape=[6, -4, -1, 4])")
def transpose_before_merging(call: Call, block: BlockBuilder) -> Expr | None:
    """Exporters merge axes just to transpose, and then split them again."""
    if (middle := viewed(call)) is None or (swap := producer(block, middle, transpose)) is None:
        return None
    source = viewed(block.definition(swap.args[0]))
    if (
        source is None
        or source.rank <= swap.rank
        or (runs := _split_runs(swap.args[0], source)) is None
    ):
        return None
    order = [axis for old in permutation(swap.attrs.axes, swap.rank) for axis in runs[old]]
    return reshape(transpose(source, order), call.shape, allowzero=True)


@rule(witness='add(multiply(cast(multiply(%x, 1f), dtype="int32"), 1), 0)')
def drop_neutral_operand(call: Call, block: BlockBuilder) -> Expr | None:
    """Adding 0 is kept for floats, where it turns -0 into 0."""
    if call.op is not multiply and (call.op is not add or call.dtype in dtypes.FLOATS):
        return None
    for kept, other in (call.args, call.args[::-1]):
        is_neutral = (
            isinstance(other, Constant)
            and other.size == 1
            and other.data.item() == int(call.op is multiply)
        )
        if is_neutral and kept.checked_type == call.checked_type:
            return kept
    return None


@rule(witness='add(add(cast(%x, dtype="int32"), 2), 3)')
def merge_integer_offsets(call: Call, block: BlockBuilder) -> Expr | None:
    """As when a quantised product's bias follows the term for its zero point."""
    if call.op is not add or call.dtype not in dtypes.INTEGERS:
        return None
    first, last = producer(block, call.args[0], add), call.args[1]
    if first is None or not isinstance(last, Constant):
        return None
    for offset, data in (first.args, first.args[::-1]):
        is_small = (offset + last).shape in (offset.shape, last.shape)
        if is_small and (total := fold(offset + last)):
            return data + total
    return None


@rule(witness="multiply(transpose(reshape(add(%x, %x), newshape=[0, 24])), 3f)")
def scale_before_moving(call: Call, block: BlockBuilder) -> Expr | None:
    """Before the moves, a factor can join the kernel that made the values, as for queries."""
    if call.op is not multiply or not isinstance(factor := call.args[1], Constant) or factor.rank:
        return None
    moves = [block.definition(call.args[0])]
    while isinstance(moves[-1], Call) and moves[-1].op in (transpose, reshape):
        moves.append(block.definition(moves[-1].args[0]))
    *moves, source = moves
    if not moves or not isinstance(source, Call) or source.op not in (add, dense, matmul):
        return None
    result = multiply(moves[-1].children()[0], factor)
    for move in reversed(moves):
        result = move.with_children([result])
    return result


@rule(
    witness='add(reshape(nn.matmul(%x, ones(shape=[6, 6], dtype="float32")), '
    "newshape=[0, 0, 2, 3]), 2f)"
)
def add_bias_before_splitting(call: Call, block: BlockBuilder) -> Expr | None:
    """Before the view, a bias joins its product's kernel, as when a projection is split."""
    if call.op is not add or not isinstance(bias := call.args[1], Constant):
        return None
    product = viewed(block.definition(call.args[0]))
    if product is None or not producer(block, product, dense, matmul):
        return None
    leading, tail = call.shape[: product.rank - 1], call.shape[product.rank - 1 :]
    if call.shape != call.args[0].shape or leading != product.shape[:-1] or len(tail) < 2:
        return None
    # An empty product may be viewed with rows of any length.
    if bias.rank and (bias.shape != tail or bias.size != product.shape[-1]):
        return None
    flat = Constant(bias.data.reshape(-1), bias.span) if bias.rank else bias
    return reshape(add(product, flat), call.shape, allowzero=True)


def _split_runs(coarse: Expr, fine: Expr) -> list[range] | None:
    """The axes of `fine` that make up each axis of `coarse`."""
    counts = [sizes.product(fine.shape[:axis]) for axis in range(fine.rank + 1)]
    cuts = [0]
    for count in accumulate(coarse.shape[:-1], lambda a, b: a * b):
        if count == 0 or count not in counts[cuts[-1] :]:
            return None
        cuts.append(counts.index(count, cuts[-1]))
    return [range(a, b) for a, b in pairwise([*cuts, fine.rank])] if coarse.rank else None


@rule(witness="split(%x, indices_or_sections=3, axis=2)")
def split_as_slices(call: Call, block: BlockBuilder) -> Expr | None:
    """Slices fuse one by one into whatever uses them."""
    if call.op is not split or not cannot_fail(call):
        return None
    (data,) = call.args
    axis = normalize_axis(call.attrs.axis, data.rank)
    lengths = [part.sizes[axis] for part in call.checked_type.parts()]  # type: ignore[attr-defined]
    cuts = accumulate(lengths, initial=0)
    return Tuple(
        [strided_slice(data, [start], [end], axes=[axis]) for start, end in pairwise(cuts)]
    )


@rule(witness="concatenate((%x, strided_slice(%x, begin=[0], end=[0], axes=[1])), axis=1)")
def drop_empty_parts(call: Call, block: BlockBuilder) -> Expr | None:
    if call.op is not concatenate or not cannot_fail(call):
        return None
    parts = call.args[0].children()
    kept = [part for part in parts if part.shape[call.attrs.axis] != 0]
    return concatenate(kept, call.attrs.axis) if 0 < len(kept) < len(parts) else None


@rule(witness="clip(%x, a_min=0f, a_max=2f) / 2f")
def scale_hard_sigmoid(call: Call, block: BlockBuilder) -> Expr | None:
    """Dividing can take longer than the convolution before it. The top stays exactly 1."""
    if call.op is not divide or call.dtype not in ("float32", "float64"):
        return None
    clipped, divisor = producer(block, call.args[0], clip), call.args[1]
    if clipped is None or not isinstance(divisor, Constant) or divisor.rank:
        return None
    if not 0 == clipped.attrs.a_min < clipped.attrs.a_max == divisor.data:
        return None
    factor = np.asarray(np.reciprocal(divisor.data))
    return call.args[0] * Constant(factor) if factor * divisor.data == 1 else None
