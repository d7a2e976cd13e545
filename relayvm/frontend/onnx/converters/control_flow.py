"""Loops. `If` has no converter, since it steers the walk over the graph itself."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.loops import TRUE, Trip, loop
from relayvm.frontend.onnx.operands import as_scalar, with_shape
from relayvm.frontend.onnx.registry import Subgraph, converts
from relayvm.ir.expr import Expr
from relayvm.ops.creation import from_sizes
from relayvm.sizes import Size

# Exporters write "no limit" as the largest integer.
_ENDLESS = 2**62


@converts("Loop")
def loop_(
    block: Builder, /, limit: Expr | None, condition: Expr | None, *state: Expr, body: Subgraph
) -> list[Expr]:
    if len(body.graph.inputs) != 2 + len(state) or len(body.graph.outputs) <= len(state):
        raise ParseError(f"its body does not take and give its {len(state)} carried values")
    trips = None if limit is None else block.read_size(limit, "trips")
    if isinstance(trips, int) and trips >= _ENDLESS:
        trips = None
    proceed = TRUE if condition is None else as_scalar(condition)

    def trip(count: Size, carried: Sequence[Expr]) -> Trip:
        counter, flag = map(_as_declared, [from_sizes([count]), TRUE], body.graph.input_types)
        again, *results = body.run([counter, flag, *carried])
        return Trip(results[: len(state)], results[len(state) :], as_scalar(again))

    last, stacks = loop(block, trips, state, trip, proceed)
    return [*last, *stacks]


def _as_declared(scalar: Expr, declared: onnx.TypeProto) -> Expr:
    """A body may take its counter and condition at shape (1,)."""
    return with_shape(scalar, [1] * len(declared.tensor_type.shape.dim))
