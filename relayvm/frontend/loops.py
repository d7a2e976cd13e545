"""Loops, built as tail-recursive functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder, as_condition
from relayvm.ir.blocks import with_symbols
from relayvm.ir.expr import Call, Constant, Expr, Function, If, Tuple, Var
from relayvm.ir.relations import join, leaf_pairs, same_form
from relayvm.ir.types import Dim, FuncType, TensorType, TupleType, Type, scalar_type, without_values
from relayvm.ops.creation import from_sizes, zeros
from relayvm.ops.elementwise import logical_and
from relayvm.ops.shape import append
from relayvm.sizes import Size, Symbol

TRUE = Constant(np.array(True))


class Trip(NamedTuple):
    """What one trip through a loop's body gives."""

    state: Sequence[Expr]
    rows: Sequence[Expr] = ()  # Each is stacked on those of earlier trips.
    proceed: Expr = TRUE


def loop(
    block: Builder,
    trips: Size | None,
    state: Sequence[Expr],
    body: Callable[[Size, Sequence[Expr]], Trip],
    proceed: Expr = TRUE,
) -> tuple[list[Expr], list[Expr]]:
    """Run `body(counter, state)` while `proceed` holds, at most `trips` times.

    Returns the last state and the stacked rows. `body` adds its steps to `block`. It is called
    again, with wider types, whenever the state that it gives does not fit the state that it got.
    """
    state, proceed = [block.emit(value) for value in state], block.emit(proceed)
    carried = [without_values(value.checked_type) for value in state]
    outside, span = set(block.symbols), block.span
    count = Symbol("i")
    counter = Var("i", TensorType((), "int64", [count]))
    while True:
        params = [Var("state", with_symbols(type_)) for type_ in carried]
        with block.nested([counter, *params]):
            trip = body(count, params)
            block.span = span
            updated = [block.emit(value) for value in trip.state]
            widened = [_widen(old, new) for old, new in zip(carried, updated, strict=True)]
            if widened != carried:
                carried = widened
                continue

            rows, again = [block.emit(row) for row in trip.rows], block.emit(trip.proceed)
            row_shapes = [_shape_outside(row, outside) for row in rows]
            stacked = [
                TensorType((None, *shape), row.dtype)
                for row, shape in zip(rows, row_shapes, strict=True)
            ]
            stacks = [Var("stack", with_symbols(_with_length(t, count))) for t in stacked]
            block.declare(stacks)
            can_stop = not (_is_true(proceed) and _is_true(again))
            flags = [Var("proceed", scalar_type("bool"))] * can_stop
            all_params = [counter, *flags, *params, *stacks]
            result_type = TupleType([*carried, *stacked])
            function = Var("loop", FuncType([p.checked_type for p in all_params], result_type))
            grown = [append(stack, row) for stack, row in zip(stacks, rows, strict=True)]
            args = [from_sizes([count + 1]), *[again] * can_stop, *updated, *grown]
            repeat = block.finish(Call(function, args, span=span))
            break

    with block.nested(all_params):
        has_trips = as_condition(1 if trips is None else count < trips)
        test = block.emit(logical_and(has_trips, *flags) if flags else has_trips)
        with block.nested():
            leave = block.finish(Tuple([*params, *stacks]))
        whole = block.finish(If(test, repeat, leave, span))
    block.bind(function, Function(all_params, whole, result_type, span=span))

    empty = [zeros([0 if dim is None else dim for dim in t.shape], t.dtype) for t in stacked]
    args = [from_sizes([0]), *[proceed] * can_stop, *state, *empty]
    results = block.fields(Call(function, args, span=span))
    last, stacks_made = results[: len(state)], results[len(state) :]
    if trips is not None and not can_stop:
        length = sizes.maximum(trips, 0)
        stacks_made = [
            block.bind(Var("stack", _with_length(stack.tensor_type, length), span), stack)
            for stack in stacks_made
        ]
    return last, stacks_made


def _is_true(condition: Expr) -> bool:
    return isinstance(condition, Constant) and bool(condition.data)


def _widen(carried: Type, value: Expr) -> Type:
    given = without_values(value.checked_type)
    if not all(same_form(a, b) for a, b in leaf_pairs(carried, given)):
        raise UnsupportedError(
            f"a loop's state must keep its rank and dtype, but {carried} becomes {given}"
        )
    return join(carried, given)


def _shape_outside(row: Expr, outside: set[Symbol]) -> list[Dim]:
    """A row's sizes, where known before the loop. They may be negative if it never runs."""
    return [sizes.maximum(dim, 0) if sizes.symbols(dim) <= outside else None for dim in row.shape]


def _with_length(stack: TensorType, length: Size) -> TensorType:
    return TensorType((length, *stack.shape[1:]), stack.dtype)
