"""LSTM, GRU and plain recurrent layers, as loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis, take_one
from relayvm.frontend.recipes.recurrent import (
    Cell,
    gates,
    gru_step,
    lstm_step,
    one_way,
    stacked,
    times,
)
from relayvm.frontend.torch.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops.elementwise import relu, tanh
from relayvm.ops.shape import concatenate


class _Weights(NamedTuple):
    """The weights of one layer in one direction."""

    input: Expr
    state: Expr
    input_bias: Expr | None = None
    state_bias: Expr | None = None
    projection: Expr | None = None


def _plus(x: Expr, bias: Expr | None) -> Expr:
    return x if bias is None else x + bias


def _projected(kind: str, x: Expr, weights: _Weights) -> Expr:
    """What the input adds to the gates. Only a GRU must keep the state's bias apart."""
    bias = weights.input_bias
    if kind != "gru" and weights.state_bias is not None:
        bias = _plus(weights.state_bias, bias)
    return _plus(times(x, weights.input), bias)


def _cell(block: Builder, kind: str, weights: _Weights) -> Cell:
    def lstm(given: Expr, state: Sequence[Expr]) -> list[Expr]:
        step = lstm_step(gates(block, times(state[0], weights.state) + given, "ifco"), state[1])
        projection = weights.projection
        return [step.hidden if projection is None else times(step.hidden, projection), step.cell]

    def gru(given: Expr, state: Sequence[Expr]) -> list[Expr]:
        recalled = _plus(times(state[0], weights.state), weights.state_bias)
        return [gru_step(gates(block, given, "rzh"), gates(block, recalled, "rzh"), state[0])]

    def plain(given: Expr, state: Sequence[Expr]) -> list[Expr]:
        return [(tanh if kind == "rnn_tanh" else relu)(times(state[0], weights.state) + given)]

    return {"lstm": lstm, "gru": gru}.get(kind, plain)


@converts("relayvm::recurrent")
def recurrent(
    block: Builder,
    /,
    kind: str,
    x: Expr,
    state: Sequence[Expr],
    params: Sequence[Expr],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Expr]:
    sides = 1 + bidirectional
    each = len(params) // (layers * sides)
    x, lasts = move_axis(x, 0, 1) if batch_first else x, []
    for layer in range(layers):
        outputs = []
        for side in range(sides):
            number = layer * sides + side
            own = params[number * each :][:each]
            biases = own[2:4] if has_biases else [None, None]
            weights = _Weights(own[0], own[1], biases[0], biases[1], own[-1] if each % 2 else None)
            start = [take_one(part, number) for part in state]
            start = [block.expect(part, (x.shape[1], part.shape[1])) for part in start]
            cell, given = _cell(block, kind, weights), _projected(kind, x, weights)
            last, stacks = one_way(block, given, start, cell, is_backward=bool(side))
            outputs += stacks
            lasts.append(last)
        x = block.emit(concatenate(outputs, 2) if bidirectional else outputs[0])
    finals = [stacked(parts, 0) for parts in zip(*lasts, strict=True)]
    return [move_axis(x, 0, 1) if batch_first else x, *finals]


def _operators(kind: str) -> None:
    @converts(f"{kind}.input")
    def sequence(
        block: Builder,
        /,
        x: Expr,
        start: Expr | Sequence[Expr],
        params: Sequence[Expr],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Expr]:
        if train and dropout and layers > 1:
            raise UnsupportedError("dropout between layers is random; put the module in eval mode")
        state = [start] if isinstance(start, Expr) else start
        return recurrent(
            block, kind, x, state, params, has_biases, layers, bidirectional, batch_first
        )

    @converts(f"{kind}_cell")
    def step(
        block: Builder,
        /,
        x: Expr,
        old: Expr | Sequence[Expr],
        w_ih: Expr,
        w_hh: Expr,
        b_ih: Expr | None,
        b_hh: Expr | None,
    ) -> Expr | Sequence[Expr]:
        weights = _Weights(w_ih, w_hh, b_ih, b_hh)
        cell, given = _cell(block, kind, weights), _projected(kind, x, weights)
        return cell(given, [old])[0] if isinstance(old, Expr) else cell(given, old)


for _kind in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    _operators(_kind)
