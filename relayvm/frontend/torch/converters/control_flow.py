"""PyTorch's higher-order operators: branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relayvm.frontend.builder import Builder
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.operands import as_scalar, take_one
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.frontend.torch.walk import Subgraph
from relayvm.ir.expr import Expr, Tuple
from relayvm.sizes import Size


def _truth(value: Number) -> Expr:
    return as_scalar(as_tensor(value, "bool"))


def _boxed(values: Sequence[Any]) -> list[Expr]:
    """Integers cross a branch or an iteration as tensors."""
    return [x if isinstance(x, Expr) else as_tensor(x, "int64") for x in values]


def _unboxed(block: Builder, node: Node, values: Sequence[Expr]) -> list[Any]:
    pairs = zip(values, node.fx.meta["val"], strict=True)
    return [x if hasattr(example, "dtype") else block.read_size(x) for x, example in pairs]


@converts("higher_order::cond")
def cond(
    block: Builder,
    node: Node,
    /,
    test: Number,
    then: Subgraph,
    otherwise: Subgraph,
    operands: Sequence[Any],
) -> list[Any]:
    chosen = block.branch(
        _truth(test),
        lambda: Tuple(_boxed(then(operands))),
        lambda: Tuple(_boxed(otherwise(operands))),
    )
    return _unboxed(block, node, block.fields(chosen))


@converts("higher_order::while_loop")
def while_loop(
    block: Builder,
    node: Node,
    /,
    test: Subgraph,
    body: Subgraph,
    start: Sequence[Any],
    fixed: Sequence[Any],
) -> list[Any]:
    def iterate(count: Size, state: Sequence[Expr]) -> Iteration:
        following = body([*_unboxed(block, node, state), *fixed])
        return Iteration(_boxed(following), proceed=_truth(*test([*following, *fixed])))

    last, _ = loop(block, None, _boxed(start), iterate, _truth(*test([*start, *fixed])))
    return _unboxed(block, node, last)


@converts("higher_order::scan")
def scan(
    block: Builder,
    /,
    body: Subgraph,
    start: Sequence[Expr],
    scanned: Sequence[Expr],
    fixed: Sequence[Any],
) -> list[Expr]:
    def iterate(count: Size, state: Sequence[Expr]) -> Iteration:
        rows = [block.emit(take_one(x, count)) for x in scanned]
        results = body([*state, *rows, *fixed])
        return Iteration(results[: len(state)], results[len(state) :])

    last, stacks = loop(block, scanned[0].shape[0], start, iterate)
    return [*last, *stacks]


@converts("higher_order::map_impl")
def map_(block: Builder, /, body: Subgraph, rows: Sequence[Expr], fixed: Sequence[Any]) -> Any:
    return scan(block, body, [], rows, fixed)
