"""Loop and Scan. `If` has no converter, since it steers the walk over the graph itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx

from relayvm import sizes
from relayvm.errors import ParseError, TypeCheckError
from relayvm.frontend.builder import Builder, as_condition
from relayvm.frontend.loops import TRUE, Iteration, loop
from relayvm.frontend.onnx.registry import Subgraph, converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.frontend.operands import as_scalar, flip, move_axis, take_one
from relayvm.frontend.recipes.slicing import lengthened
from relayvm.ir.expr import Constant, Expr, Tuple
from relayvm.ops.core import normalize_axis
from relayvm.ops.creation import from_sizes, zeros
from relayvm.ops.elementwise import logical_and, logical_not
from relayvm.ops.helpers import in_shape
from relayvm.ops.slices import strided_slice
from relayvm.sizes import Size

# Exporters write "no limit" as the largest integer.
_ENDLESS = 2**62


@converts("Loop")
def loop_(
    block: Builder, /, limit: Expr | None, condition: Expr | None, *state: Expr, body: Subgraph
) -> list[Expr]:
    """As in ONNX Runtime, the body's condition counts even if the loop is given none."""
    if len(body.graph.inputs) != 2 + len(state) or len(body.graph.outputs) <= len(state):
        raise ParseError(f"its body does not take and give its {len(state)} carried values")
    trip_count = None if limit is None else block.read_size(limit, "iterations")
    if isinstance(trip_count, int) and trip_count >= _ENDLESS:
        trip_count = None
    proceed = TRUE if condition is None else as_scalar(condition)

    def iterate(count: Size, carried: Sequence[Expr]) -> Iteration:
        counter, flag = map(_as_declared, [from_sizes([count]), TRUE], body.graph.input_types)
        again, *results = body.run([counter, flag, *carried])
        return Iteration(results[: len(state)], results[len(state) :], as_scalar(again))

    runs = logical_and(as_condition(1 if trip_count is None else trip_count > 0), proceed)
    row_types = body.graph.output_types[1 + len(state) :]
    return _failing_late(
        block, lambda: loop(block, trip_count, state, iterate, proceed), runs, state, row_types
    )


def _as_declared(scalar: Expr, declared: onnx.TypeProto) -> Expr:
    """A body may take its counter and condition at shape (1,)."""
    return in_shape(scalar, [1] * len(declared.tensor_type.shape.dim))


def _failing_late(
    block: Builder,
    build: Callable[[], tuple[list[Expr], list[Expr]]],
    runs: Expr,
    state: Sequence[Expr],
    row_types: Sequence[onnx.TypeProto],
) -> list[Expr]:
    """A loop's outputs. If its body does not type-check, only a run that enters it fails."""
    try:
        with block.attempt():
            last, stacks = build()
        return [*last, *stacks]
    except TypeCheckError as error:
        rows = [type_.tensor_type for type_ in row_types]
        is_skipped = block.emit(logical_not(runs))
        if not all(row.elem_type for row in rows) or _is_false(is_skipped):
            raise
        empty = [
            zeros([0, *(max(dim.dim_value, 0) for dim in row.shape.dim)], dtype_of(row.elem_type))
            for row in rows
        ]
        return block.fields(block.checked(Tuple([*state, *empty]), is_skipped, str(error)))


def _is_false(condition: Expr) -> bool:
    return isinstance(condition, Constant) and not condition.data


def _scan(
    block: Builder,
    state: Sequence[Expr],
    scanned: Sequence[Expr],
    axes: Sequence[int],
    backward: Sequence[int],
    body: Subgraph,
) -> list[Expr]:
    lengths = [x.shape[normalize_axis(axis, x.rank)] for x, axis in zip(scanned, axes, strict=True)]
    agree = sizes.product(sizes.equal(length, lengths[0]) for length in lengths)
    trip_count = block.read_size(
        block.checked(from_sizes(lengths[:1]), agree, "the scanned inputs differ in length")
    )

    def iterate(count: Size, carried: Sequence[Expr]) -> Iteration:
        slices = [
            take_one(x, trip_count - 1 - count if is_backward else count, axis)
            for x, axis, is_backward in zip(scanned, axes, backward, strict=True)
        ]
        results = body.run([*carried, *slices])
        return Iteration(results[: len(state)], results[len(state) :])

    runs, row_types = as_condition(trip_count > 0), body.graph.output_types[len(state) :]
    return _failing_late(
        block, lambda: loop(block, trip_count, state, iterate), runs, state, row_types
    )


def _divide(inputs: Sequence[Expr], count: int) -> tuple[Sequence[Expr], Sequence[Expr]]:
    if not 0 < count <= len(inputs):
        raise ParseError(f"it cannot scan {count} of its {len(inputs)} inputs")
    return inputs[:-count], inputs[-count:]


@converts("Scan", since=9)
def scan(
    block: Builder,
    /,
    *inputs: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Expr]:
    state, scanned = _divide(inputs, num_scan_inputs)
    usual = [0] * len(scanned)
    results = _scan(
        block, state, scanned, scan_input_axes or usual, scan_input_directions or usual, body
    )
    stacks = results[len(state) :]
    usual = [0] * len(stacks)
    placements = zip(
        stacks, scan_output_axes or usual, scan_output_directions or usual, strict=True
    )
    return results[: len(state)] + [
        move_axis(flip(stack, 0) if is_backward else stack, 0, axis)
        for stack, axis, is_backward in placements
    ]


@converts("Scan", since=8)
def scan_each_of_a_batch(
    block: Builder,
    /,
    sequence_lens: Expr | None,
    *inputs: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Expr]:
    """Axis 0 is a batch and axis 1 is time. The outputs of a short sequence end in zeros."""
    states, batches = _divide(inputs, num_scan_inputs)
    batch, longest = batches[0].shape[:2]
    states = [block.expect(x, (batch, *x.shape[1:])) for x in states]
    batches = [block.expect(x, (batch, longest, *x.shape[2:])) for x in batches]
    usual = [0] * len(batches)

    def one_sequence(index: Size, _: Sequence[Expr]) -> Iteration:
        state, scanned = ([take_one(x, index) for x in group] for group in (states, batches))
        if sequence_lens is not None:
            length = block.read_size(take_one(sequence_lens, index), "length", signed=False)
            message = "a sequence length exceeds that of the inputs"
            scanned = [block.checked(x, length <= longest, message) for x in scanned]
            scanned = [strided_slice(x, [0], [length]) for x in scanned]
        results = _scan(block, state, scanned, usual, directions or usual, body)
        stacks = (lengthened(stack, longest) for stack in results[len(state) :])
        return Iteration([], [*results[: len(state)], *stacks])

    return loop(block, batch, [], one_sequence)[1]
