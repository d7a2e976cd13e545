"""Calls, branches and loops. TensorFlow 1's have been rewritten to these by now."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from relayvm import sizes
from relayvm.errors import Error, ParseError, UnsupportedError
from relayvm.frontend.builder import Builder, can_join
from relayvm.frontend.loops import Trip, loop
from relayvm.frontend.operands import as_scalar, with_dtype
from relayvm.frontend.tensorflow.graph import Graph, origin, unchanged_input
from relayvm.frontend.tensorflow.registry import Subgraph, converts
from relayvm.ir.blocks import with_symbols
from relayvm.ir.expr import Constant, Expr, If, Tuple, Var
from relayvm.ir.types import TensorType, Type
from relayvm.ops.creation import from_sizes
from relayvm.ops.elementwise import greater, logical_or
from relayvm.sizes import Compound, Size, Symbol

_Arm = Callable[[], list[Expr]]


def _callable(function: Subgraph | None) -> Subgraph:
    if function is None:
        raise UnsupportedError("its function calls itself, or is missing from the graph's library")
    return function


@converts("PartitionedCall", "StatefulPartitionedCall")
def call(
    args: Sequence[Expr], *, f: Subgraph | None, Tout: Any = None, config_proto: str = ""
) -> list[Expr]:
    return _callable(f).run(args)


def _truth(value: Expr) -> Expr:
    """TensorFlow's rule: a scalar is true unless it is 0, and any other tensor unless empty."""
    if value.rank == 0:
        return with_dtype(value, "bool")
    return from_sizes([sizes.product(value.shape) > 0], (), "bool")


def _choose(block: Builder, test: Expr, then: _Arm, otherwise: _Arm) -> list[Expr]:
    test = block.emit(test)
    if isinstance(test, Constant):
        return then() if test.data else otherwise()
    arms = []
    for arm in (then, otherwise):
        with block.nested():
            arms.append((list(map(block.hold, arm())), block.bindings))
    pairs = list(zip(arms[0][0], arms[1][0], strict=True))
    # What both arms only pass on stays outside, so that weights remain constants.
    differing = [position for position, (a, b) in enumerate(pairs) if a is not b]
    blocks = []
    for side, (results, steps) in enumerate(arms):
        with block.nested():
            for variable, value in steps:
                block.bind(variable, value)
            fitted = [block.fitted(results[n], pairs[n][1 - side].checked_type) for n in differing]
            blocks.append(block.finish(Tuple(fitted)))
    _require_alike(*(each.checked_type for each in blocks))
    fields = block.fields(If(test, blocks[0], blocks[1], block.span))
    chosen = dict(zip(differing, fields, strict=True))
    return [chosen.get(position, a) for position, (a, _) in enumerate(pairs)]


def _require_alike(a: Type, b: Type) -> None:
    if not can_join(a, b):
        raise UnsupportedError(
            f"ranks and dtypes must be known before the run, but the branches give {a} and {b}"
        )


@converts("If", "StatelessIf")
def if_(
    block: Builder,
    /,
    condition: Expr,
    args: Sequence[Expr],
    *,
    then_branch: Subgraph | None,
    else_branch: Subgraph | None,
    Tout: Any = None,
    output_shapes: Any = None,
) -> list[Expr]:
    arms = (partial(_callable(arm).run, args) for arm in (then_branch, else_branch))
    return _choose(block, _truth(condition), *arms)


@converts("Case", "StatelessCase")
def case(
    block: Builder,
    /,
    index: Expr,
    args: Sequence[Expr],
    *,
    branches: Sequence[Subgraph | None],
    Tout: Any = None,
    output_shapes: Any = None,
) -> list[Expr]:
    """An index out of range takes the last branch."""
    if not branches:
        raise ParseError("it has no branches")
    arms, index = [partial(_callable(arm).run, args) for arm in branches], as_scalar(index)
    last = len(arms) - 1

    def search(low: int, high: int) -> list[Expr]:
        if low == high:
            return arms[low]()
        middle = (low + high) // 2
        is_above = greater(index, middle)
        test = logical_or(is_above, index < 0) if high == last else is_above
        return _choose(block, test, partial(search, middle + 1, high), partial(search, low, middle))

    return search(0, last)


@converts("While", "StatelessWhile")
def while_(
    block: Builder,
    /,
    start: Sequence[Expr],
    *,
    cond: Subgraph | None,
    body: Subgraph | None,
    output_shapes: Any = None,
    parallel_iterations: int = 0,
) -> list[Expr]:
    """TensorFlow carries everything through a loop. Only what really changes is state here."""
    test, step = _callable(cond), _callable(body)
    if len(step.graph.outputs) != len(start) or len(test.graph.outputs) != 1:
        raise ParseError(f"its functions do not fit its {len(start)} loop variables")
    counters = {
        position: value.tensor_type.values[0]
        for position, value in enumerate(start)
        if _counts_up(step.graph, position) and value.rank == 0 and value.tensor_type.values
    }
    changing = [n for n in range(len(start)) if unchanged_input(step.graph, n) != n]
    carried = [position for position in changing if position not in counters]

    def variables(count: Size, state: Sequence[Expr]) -> list[Expr]:
        found = {
            n: from_sizes([first + count], (), start[n].dtype) for n, first in counters.items()
        }
        found |= zip(carried, state, strict=True)
        return [found.get(position, value) for position, value in enumerate(start)]

    def advance(count: Size, state: Sequence[Expr]) -> list[Expr]:
        results = step.run(variables(count, state))
        return [results[position] for position in carried]

    def holds(count: Size, state: Sequence[Expr]) -> Expr:
        return block.emit(_truth(*test.run(variables(count, state))))

    state = [start[position] for position in carried]
    if (trips := _trip_count(block, state, holds)) is not None:
        last, _ = loop(block, trips, state, lambda count, old: Trip(advance(count, old)))
        return variables(sizes.maximum(trips, 0), last)

    def trip(count: Size, old: Sequence[Expr]) -> Trip:
        new = advance(count, old[1:])
        return Trip([from_sizes([count + 1]), *new], proceed=holds(count + 1, new))

    (total, *last), _ = loop(block, None, [from_sizes([0]), *state], trip, holds(0, state))
    return variables(block.read_size(total, "trips", signed=False), last)


def _counts_up(body: Graph, position: int) -> bool:
    """Whether each trip adds 1 to that loop variable."""
    node = origin(body.outputs[position]).node
    if node.op not in ("Add", "AddV2"):
        return False
    counter, step = map(origin, node.inputs)
    value = step.node.attrs["value"] if step.node.op == "Const" else None
    is_one = value is not None and value.shape == () and value.dtype.kind == "i" and value == 1
    return counter == body.inputs[position] and bool(is_one)


def _without_sizes(type_: Type) -> Type:
    return TensorType([None] * type_.rank, type_.dtype) if isinstance(type_, TensorType) else type_


def _trip_count(
    block: Builder, state: Sequence[Expr], holds: Callable[[Size, Sequence[Expr]], Expr]
) -> Size | None:
    """How often the loop runs, if its condition only compares counters with what never changes."""
    count, outside = Symbol("i"), set(block.symbols)
    # Any size of the state may change from trip to trip.
    unknown = [Var("state", with_symbols(_without_sizes(x.checked_type))) for x in state]
    try:
        with block.nested(unknown):
            values = holds(count, unknown).tensor_type.values
            has_effects = any(isinstance(value, If) for _, value in block.bindings)
    except Error:  # The condition needs to know more of the state than that.
        return None
    if not values or has_effects or not sizes.symbols(values[0]) <= outside | {count}:
        return None
    limits, pending = [], [values[0]]
    while pending:
        match pending.pop():
            case Compound(operation="minimum", args=both):
                pending += both
            case Compound(operation="is_negative", args=(gap,)) if count not in sizes.symbols(
                count - gap
            ):
                limits.append(count - gap)
            case _:
                return None
    return reduce(sizes.minimum, limits)
