"""Recurrent layers: one product for all the inputs, then a loop over a cell."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from relayvm.frontend.builder import Builder
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.operands import flip, take_one
from relayvm.ir.expr import Expr
from relayvm.ops.creation import from_sizes
from relayvm.ops.elementwise import clip, sigmoid, tanh, where
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn.matmul import matmul
from relayvm.ops.shape import concatenate
from relayvm.ops.slices import split
from relayvm.sizes import Size

Activation: TypeAlias = Callable[[Expr], Expr]
# From one step's projected input and the state to the next state, whose first part is the output.
Cell: TypeAlias = Callable[[Expr, Sequence[Expr]], Sequence[Expr]]


def times(rows: Expr, weights: Expr) -> Expr:
    return matmul(rows, weights, transpose_b=True)


def stacked(parts: Sequence[Expr], axis: int) -> Expr:
    raised = [in_shape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return concatenate(raised, axis) if len(raised) > 1 else raised[0]


def one_way(
    block: Builder,
    projected: Expr,
    state: Sequence[Expr],
    cell: Cell,
    *,
    is_backward: bool,
    lengths: Expr | None = None,
    keeps_outputs: bool = True,
) -> tuple[list[Expr], list[Expr]]:
    """The last state and the stacked outputs of a cell that runs along axis 0 of `projected`.

    `lengths` is (batch, 1). Past its end, a sequence keeps its state and gives zeros.
    """
    projected = block.emit(projected)
    steps = projected.shape[0]

    def iterate(count: Size, old: Sequence[Expr]) -> Iteration:
        time = steps - 1 - count if is_backward else count
        new = cell(take_one(projected, time), old)
        output = new[0]
        if lengths is not None:
            is_live = from_sizes([time]) < lengths
            new = [where(is_live, *pair) for pair in zip(new, old, strict=True)]
            output = where(is_live, output, 0)
        return Iteration(new, [output] if keeps_outputs else [])

    last, stacks = loop(block, steps, state, iterate)
    return last, [flip(stack, 0) if is_backward else stack for stack in stacks]


def blended(update: Expr, candidate: Expr, old: Expr) -> Expr:
    """A GRU's next state."""
    return (1 - update) * candidate + update * old


def gru_step(
    given: Mapping[str, Expr],
    recalled: Mapping[str, Expr],
    old: Expr,
    gate: Activation = sigmoid,
    squash: Activation = tanh,
) -> Expr:
    """A GRU that resets after the product: "z" is the update, "r" the reset, "h" the candidate."""
    update, reset = (gate(given[name] + recalled[name]) for name in "zr")
    return blended(update, squash(given["h"] + reset * recalled["h"]), old)


class LstmStep(NamedTuple):
    """All that one step of an LSTM computes, in the order of TensorFlow's outputs."""

    input_gate: Expr
    cell: Expr
    forget_gate: Expr
    output_gate: Expr
    candidate: Expr
    squashed_cell: Expr
    hidden: Expr


def lstm_step(
    sums: Mapping[str, Expr],
    old_cell: Expr,
    peepholes: Mapping[str, Expr] = {},
    activations: Sequence[Activation] = (sigmoid, tanh, tanh),
    *,
    is_coupled: bool = False,
    cell_limit: float = 0,
) -> LstmStep:
    """One step, from the sums for the gates "i", "f" and "o" and for the candidate "c".

    The activations are for the gates, the candidate and the cell. If `is_coupled`, the cell forgets
    as much as it admits. A positive `cell_limit` clips it.
    """
    activate, propose, squash = activations

    def gate(name: str, seen: Expr) -> Expr:
        return activate(sums[name] + peepholes[name] * seen if peepholes else sums[name])

    admit, candidate = gate("i", old_cell), propose(sums["c"])
    keep = 1 - admit if is_coupled else gate("f", old_cell)
    cell = keep * old_cell + admit * candidate
    cell = clip(cell, -cell_limit, cell_limit) if cell_limit > 0 else cell
    show, squashed = gate("o", cell), squash(cell)
    return LstmStep(admit, cell, keep, show, candidate, squashed, show * squashed)


def gates(block: Builder, mixed: Expr, order: str) -> dict[str, Expr]:
    """The equal parts of the last axis, each under its letter of `order`."""
    return dict(zip(order, block.fields(split(mixed, len(order), -1)), strict=True))
