"""Finding the groups that make up attention, which then become one kernel."""

from __future__ import annotations

from collections.abc import Callable

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.access import Kind, access_of
from relayvm.compiler.analysis.groups import Group
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ops.nn.matmul import batch_matmul, broadcast_matmul, dense, matmul

_MATMULS = (batch_matmul, broadcast_matmul, dense, matmul)
_WIDENING = ("", "float32")  # The second is for keys and values that are stored as halves.


def attention_parts(
    mix: Group, private_source: Callable[[Expr, Group], Group | None]
) -> list[Group]:
    """The groups that `mix` should take in, if it is the second product of an attention.

    `private_source(value, user)` is the group that makes only `value`, and only for `user`.
    """
    product = _plain_product(mix)
    if product is None:
        return []
    weights = product.children()[0]
    rows = private_source(weights, mix)
    if rows is None or rows.anchor is None or weights.shape[:-1] != product.shape[:-1]:
        return []
    along_last = {axis for axis, size in enumerate(weights.shape[:-1]) if size != 1}
    if rows.anchor.kind is not Kind.REDUCTION or rows.anchor.outer_axes != along_last:
        return []
    for value in rows.inputs():
        scores = private_source(value, rows)
        first = scores and _plain_product(scores)
        if first and first.dtype != product.dtype:
            return []
        if scores and first and first.shape == value.shape and _is_read_in_place(value, rows):
            operands = {_under_moves(operand, scores) for operand in first.children()}
            scalings = [private_source(operand, scores) for operand in operands]
            return [rows, scores, *(group for group in scalings if group and _is_scaling(group))]
    return []


def _plain_product(group: Group) -> Call | None:
    """The group's matrix product, if that is of two float tensors that are made at run time."""
    for _, value in group.members.values():
        if isinstance(value, Call) and value.op in _MATMULS and value.dtype in dtypes.FLOATS:
            is_plain = not value.attrs.get("transpose_a") and value.attrs.out_dtype in _WIDENING
            is_dynamic = not any(isinstance(operand, Constant) for operand in value.args)
            return (
                value
                if is_plain and is_dynamic and access_of(value).kind is Kind.CONTRACTION
                else None
            )
    return None


def _is_read_in_place(scores: Expr, rows: Group) -> bool:
    """Whether each weight depends only on its own score and on sums or extremes of that row."""
    pairs = zip(scores.shape, rows.shape, strict=False)
    if scores.rank != len(rows.shape) or any(
        a != b and sizes.prove(sizes.equal(a, 1)) for a, b in pairs
    ):
        return False
    derived = {scores}
    for var, value in rows.in_order():
        access = access_of(value)
        if derived.intersection(access.operands(value)):
            is_row_wise = access.kind is Kind.REDUCTION and all(
                r.is_aligned for r in access.reads[:1]
            )
            if not (access.is_elementwise or is_row_wise):
                return False
            derived.add(var)
    return True


def _under_moves(operand: Expr, group: Group) -> Expr:
    """The input of `group` that a product's operand is a view or move of."""
    for var, value in reversed(group.in_order()):
        access = access_of(value)
        if var is operand and access.kind in (Kind.VIEW, Kind.MOVE):
            operand = access.operands(value)[access.source]
    return operand


def _is_scaling(group: Group) -> bool:
    """Queries and keys are read about once, so cheap arithmetic on them can happen then."""
    accesses = [access_of(value) for _, value in group.in_order()]
    maps = [access for access in accesses if access.kind not in (Kind.VIEW, Kind.MOVE)]
    is_affine = all(access.is_affine for access in accesses)
    return is_affine and len(maps) <= 1 and all(access.is_elementwise for access in maps)
