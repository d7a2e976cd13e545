"""Finding the masks that follow from positions. Their users work them out, so none is stored."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.compiler.analysis.access import Kind, access_of
from relayvm.ir.blocks import Binding
from relayvm.ir.expr import Call, Expr
from relayvm.ir.op import Op

_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_CHEAP = {"logical_and", "logical_or", "logical_not", "bitwise_and", "bitwise_or", "bitwise_not"}
_CHEAP |= {"where", "cast", "trilu", "add", "subtract", "multiply", *_COMPARISONS}
_MAX_STEPS = 24


def mask_steps(bindings: Sequence[Binding]) -> set[Expr]:
    """The matrices that cheap steps make from vectors alone, by comparing a row with a column."""
    steps: dict[Expr, set[Expr]] = {}  # For each matrix made from vectors, those that it takes.
    origins: set[Expr] = set()
    for var, value in bindings:
        if not (isinstance(value, Call) and isinstance(value.op, Op)):
            continue
        access = access_of(value)
        is_free = access.kind in (Kind.VIEW, Kind.MOVE, Kind.GENERATOR) and access.is_affine
        is_cheap = access.kind is Kind.MAP and value.op.name in _CHEAP
        if not ((is_free or is_cheap) and _is_matrix(var)):
            continue
        matrices = list(filter(_is_matrix, access.operands(value)))
        if all(x in steps for x in matrices):
            taken = {var}.union(*(steps[x] for x in matrices))
            steps |= {var: taken} if len(taken) <= _MAX_STEPS else {}
            if value.op.name in ("trilu", *_COMPARISONS):
                origins.add(var)
    return {step for taken in steps.values() if taken & origins for step in taken}


def _is_matrix(value: Expr) -> bool:
    return value.rank > 1 and 1 not in value.shape[-2:]
