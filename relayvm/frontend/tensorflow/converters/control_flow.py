"""Calls and branches. TensorFlow 1's have been rewritten to these by now."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.builder import Builder, can_join
from relayvm.frontend.operands import as_scalar
from relayvm.frontend.tensorflow.registry import Subgraph, converts
from relayvm.ir.expr import Constant, Expr, If, Tuple
from relayvm.ops.creation import from_sizes
from relayvm.ops.elementwise import greater, logical_or
from relayvm.ops.helpers import in_dtype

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
