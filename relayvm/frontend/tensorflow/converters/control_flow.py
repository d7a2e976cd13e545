"""Calls, branches and loops. TensorFlow 1's have been rewritten to these by now.

TensorFlow carries everything through a loop, but only what really changes is state here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

from relayvm import sizes
from relayvm.errors import Error, ParseError, UnsupportedError
from relayvm.frontend.builder import Builder, can_join
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.operands import as_scalar
from relayvm.frontend.tensorflow.graph import Graph, origin, unchanged_input
from relayvm.frontend.tensorflow.lists import Filler, Filling, Reserved, WrongGuess
from relayvm.frontend.tensorflow.registry import Subgraph, converts
from relayvm.ir.blocks import with_symbols
from relayvm.ir.expr import Constant, Expr, If, Tuple, Var
from relayvm.ir.types import TensorType, Type
from relayvm.ops.creation import from_sizes
from relayvm.ops.elementwise import greater, logical_or
from relayvm.ops.helpers import in_dtype
from relayvm.sizes import Compound, Size, Symbol

_Arm = Callable[[], list[Expr]]


def callable_(function: Subgraph | None) -> Subgraph:
    if function is None:
        raise UnsupportedError("its function calls itself, or is missing from the graph's library")
    return function


@converts("PartitionedCall", "StatefulPartitionedCall")
def call(
    args: Sequence[Expr], *, f: Subgraph | None, Tout: Any = None, config_proto: str = ""
) -> list[Expr]:
    return callable_(f).run(args)


def truth(value: Expr) -> Expr:
    """TensorFlow's rule: a scalar is true unless it is 0, and any other tensor unless empty."""
    if value.rank == 0:
        return in_dtype(value, "bool")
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
    types = [each.checked_type for each in blocks]
    if not can_join(*types):
        raise UnsupportedError(
            "ranks and dtypes must be known before the run, "
            f"but the branches give {types[0]} and {types[1]}"
        )
    fields = block.fields(If(test, blocks[0], blocks[1], block.span))
    chosen = dict(zip(differing, fields, strict=True))
    return [chosen.get(position, a) for position, (a, _) in enumerate(pairs)]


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
    arms = (partial(callable_(arm).run, args) for arm in (then_branch, else_branch))
    return _choose(block, truth(condition), *arms)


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
    arms, index = [partial(callable_(arm).run, args) for arm in branches], as_scalar(index)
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
    test, step = callable_(cond), callable_(body)
    if len(step.graph.outputs) != len(start) or len(test.graph.outputs) != 1:
        raise ParseError(f"its functions do not fit its {len(start)} loop variables")
    fillers = {
        position: Filler(value)
        for position, value in enumerate(start)
        if isinstance(value, Reserved) and unchanged_input(step.graph, position) != position
    }
    while True:
        try:
            with block.attempt():
                return _repeat(block, start, test, step, fillers)
        except WrongGuess as wrong:
            if wrong.filler not in fillers.values():  # It is of a loop around this one.
                raise
            fillers = {n: Filler(f.start) for n, f in fillers.items() if f is not wrong.filler}


def _repeat(
    block: Builder,
    start: Sequence[Expr],
    test: Subgraph,
    step: Subgraph,
    fillers: Mapping[int, Filler],
) -> list[Expr]:
    counters = {
        position: value.tensor_type.values[0]
        for position, value in enumerate(start)
        if _counts_up(step.graph, position) and value.rank == 0 and value.tensor_type.values
    }
    changing = [n for n in range(len(start)) if unchanged_input(step.graph, n) != n]
    carried = [n for n in changing if n not in counters and n not in fillers]
    outside = set(block.symbols)

    def variables(count: Size, state: Sequence[Expr]) -> list[Expr]:
        found = {
            n: from_sizes([first + count], (), start[n].dtype) for n, first in counters.items()
        }
        found |= {n: Filling(filler, count) for n, filler in fillers.items()}
        found |= zip(carried, state, strict=True)
        return [found.get(position, value) for position, value in enumerate(start)]

    def advance(count: Size, state: Sequence[Expr]) -> Iteration:
        results = step.run(variables(count, state))
        rows = [filler.row(results[n], outside) for n, filler in fillers.items()]
        return Iteration([results[position] for position in carried], rows)

    def holds(count: Size, state: Sequence[Expr]) -> Expr:
        return block.emit(truth(*test.run(variables(count, state))))

    def counted(count: Size, old: Sequence[Expr]) -> Iteration:
        new, rows, _ = advance(count, old[1:])
        return Iteration([from_sizes([count + 1]), *new], rows, holds(count + 1, new))

    state = [start[position] for position in carried]
    if (trip_count := _trip_count(block, state, holds)) is not None:
        for filler in fillers.values():
            filler.has_room = bool(sizes.prove(trip_count <= filler.start.length))
        last, stacks = loop(block, trip_count, state, advance)
        results = variables(sizes.maximum(trip_count, 0), last)
    else:
        first = [from_sizes([0]), *state]
        (total, *last), stacks = loop(block, None, first, counted, holds(0, state))
        results = variables(block.read_size(total, "iterations", signed=False), last)
    for (position, filler), stack in zip(fillers.items(), stacks, strict=True):
        results[position] = filler.filled(stack)
    return results


def _counts_up(body: Graph, position: int) -> bool:
    """Whether each iteration adds 1 to that loop variable."""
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
    # Any size of the state may change between iterations.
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
