"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from relayvm.errors import ParseError, TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.named_activations import activation_named
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import move_axis, take_one
from relayvm.frontend.recipes.ranges import checked_lengths
from relayvm.frontend.recipes.recurrent import (
    Activation,
    Cell,
    blended,
    gates,
    gru_step,
    lstm_step,
    one_way,
    stacked,
    times,
)
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import zeros
from relayvm.ops.helpers import in_dtype
from relayvm.ops.shape import expand_dims
from relayvm.ops.slices import split, strided_slice

# From each direction's matrix, and a direction, to the function that multiplies rows by it.
Projector: TypeAlias = Callable[[Expr, int], Callable[[Expr], Expr]]

_BACKWARD = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class Recurring(AttributeGroup):
    direction: str = "forward"
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    clip: float | None = None
    hidden_size: int | None = None
    layout: int = 0

    def functions(self, names: Sequence[str]) -> list[Activation]:
        """The named activations. Only those that take an alpha or a beta use one up."""
        supplies = {"alpha": iter(self.activation_alpha), "beta": iter(self.activation_beta)}
        found: list[Activation] = []
        for function, defaults in map(activation_named, names):
            values = {k: next(supplies[k], v) if k in supplies else v for k, v in defaults.items()}
            found.append(partial(function, **values))
        return found

    def clipped(self, activation: Activation) -> Activation:
        limit = self.clip
        return activation if limit is None else lambda x: activation(ops.clip(x, -limit, limit))


@dataclass
class Layer:
    """What the three operators share. `x` and the states are given in the model's layout."""

    block: Builder
    node: Node
    x: Expr
    weights: Expr
    recurrence: Expr
    biases: Expr | None
    lengths: Expr | None
    gate_count: int
    how: Recurring
    projectors: tuple[Projector, Projector] | None = None  # For the input and for the state.

    def __post_init__(self) -> None:
        if (direction := self.how.direction) not in _BACKWARD:
            raise ParseError(f'direction must be one of {", ".join(_BACKWARD)}: "{direction}"')
        if self.x.rank != 3:
            raise TypeCheckError(f"the input must have rank 3, but is {self.x.checked_type}")
        expect = self.block.expect
        self.x = self.block.emit(self._swap_batch(self.x))
        self.steps, self.batch, _ = self.x.shape
        self.count = len(_BACKWARD[direction])
        self.hidden = self.how.hidden_size or self.recurrence.shape[-1]
        self.width = self.gate_count * self.hidden
        self.weights = expect(self.weights, (self.count, self.width, self.weights.shape[-1]))
        self.recurrence = expect(self.recurrence, (self.count, self.width, self.hidden))
        if self.biases is not None:
            self.biases = expect(self.biases, (self.count, 2 * self.width))
        if self.lengths is not None:
            lengths = checked_lengths(self.block, in_dtype(self.lengths, "int64"), self.steps)
            self.lengths = self.block.emit(expand_dims(expect(lengths, [self.batch]), 1))

    def _swap_batch(self, tensor: Expr) -> Expr:
        return move_axis(tensor, 0, 1) if self.how.layout else tensor

    def parts(self, tensor: Expr, count: int, axis: int = -1) -> list[Expr]:
        return self.block.fields(split(tensor, count, axis))

    def projection(self, side: int, *, of_state: bool) -> Callable[[Expr], Expr]:
        """The product of a direction's input, or of its state, with its weights."""
        matrices = self.recurrence if of_state else self.weights
        if self.projectors:
            return self.projectors[of_state](matrices, side)
        return partial(times, weights=self.block.emit(take_one(matrices, side)))

    def bias_pair(self, side: int) -> list[Expr]:
        """The biases of the input and of the state."""
        if self.biases is None:
            return [zeros([self.width], self.x.dtype)] * 2
        return self.parts(take_one(self.biases, side), 2)

    def run(
        self, initial: Sequence[Expr | None], prepare: Callable[[int], tuple[Expr, Cell]]
    ) -> list[Expr | None]:
        """All the outputs. `prepare` gives a direction's cell, and the bias of its input."""
        shape = (self.count, self.batch, self.hidden)
        starts = [
            None if given is None else self.block.expect(self._swap_batch(given), shape)
            for given in initial
        ]
        finals, outputs = [], []
        for side, is_backward in enumerate(_BACKWARD[self.how.direction]):
            blank = zeros(shape[1:], self.x.dtype)
            state = [blank if start is None else take_one(start, side) for start in starts]
            bias, cell = prepare(side)
            projected = self.projection(side, of_state=False)(self.x) + bias
            final, stacks = one_way(
                self.block,
                projected,
                state,
                cell,
                is_backward=is_backward,
                lengths=self.lengths,
                keeps_outputs=bool(self.node.outputs[0]),
            )
            if self.lengths is not None:  # As in ONNX Runtime, an empty sequence ends in zeros.
                final = [ops.where(self.lengths > 0, value, 0) for value in final]
            finals.append(final)
            outputs += stacks

        last = [self._swap_batch(stacked(each, 0)) for each in zip(*finals, strict=True)]
        if not outputs:
            return [None, *last]
        joined = stacked(outputs, 1)
        return [move_axis(joined, 2, 0) if self.how.layout else joined, *last]


@converts("RNN", since=7)
def rnn(
    block: Builder,
    node: Node,
    /,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Expr | None = None,
    sequence_lens: Expr | None = None,
    initial_h: Expr | None = None,
    *,
    activations: Sequence[str],
    how: Recurring,
) -> list[Expr | None]:
    layer = Layer(block, node, x, w, r, b, sequence_lens, 1, how)
    functions = how.functions(activations)

    def prepare(side: int) -> tuple[Expr, Cell]:
        activate = how.clipped(functions[side])
        recall = layer.projection(side, of_state=True)

        def cell(given: Expr, state: Sequence[Expr]) -> list[Expr]:
            return [activate(recall(state[0]) + given)]

        return ops.add(*layer.bias_pair(side)), cell

    return layer.run([initial_h], prepare)


@converts("GRU", since=7)
def gru(
    block: Builder,
    node: Node,
    /,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Expr | None = None,
    sequence_lens: Expr | None = None,
    initial_h: Expr | None = None,
    *,
    how: Recurring,
    linear_before_reset: bool,
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
) -> list[Expr | None]:
    layer = Layer(block, node, x, w, r, b, sequence_lens, 3, how)
    functions = how.functions(activations)

    def prepare(side: int) -> tuple[Expr, Cell]:
        gate, squash = map(how.clipped, functions[2 * side :][:2])
        recurrence = block.emit(take_one(layer.recurrence, side))
        input_bias, state_bias = layer.bias_pair(side)

        def reset_after(given: Expr, state: Sequence[Expr]) -> list[Expr]:
            recalled = gates(block, times(state[0], recurrence) + state_bias, "zrh")
            return [gru_step(gates(block, given, "zrh"), recalled, state[0], gate, squash)]

        def reset_before(given: Expr, state: Sequence[Expr]) -> list[Expr]:
            xz, xr, xh = layer.parts(given, 3)
            hz, hr = layer.parts(times(state[0], for_gates), 2)
            reset = gate(xr + hr) * state[0]
            return [blended(gate(xz + hz), squash(times(reset, for_candidate) + xh), state[0])]

        if linear_before_reset:
            return input_bias, reset_after
        for_gates = block.emit(strided_slice(recurrence, [0], [2 * layer.hidden]))
        for_candidate = block.emit(strided_slice(recurrence, [2 * layer.hidden], [layer.width]))
        return input_bias + state_bias, reset_before

    return layer.run([initial_h], prepare)


@dataclass(frozen=True)
class Gating(AttributeGroup):
    input_forget: bool = False
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2


@converts("LSTM", since=7)
def lstm(
    block: Builder,
    node: Node,
    /,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Expr | None = None,
    sequence_lens: Expr | None = None,
    initial_h: Expr | None = None,
    initial_c: Expr | None = None,
    p: Expr | None = None,
    *,
    how: Recurring,
    gating: Gating,
) -> list[Expr | None]:
    layer = Layer(block, node, x, w, r, b, sequence_lens, 4, how)
    return run_lstm(layer, [initial_h, initial_c], p, gating)


def run_lstm(
    layer: Layer, initial: Sequence[Expr | None], p: Expr | None, gating: Gating
) -> list[Expr | None]:
    block, how = layer.block, layer.how
    functions = how.functions(gating.activations)

    def prepare(side: int) -> tuple[Expr, Cell]:
        gate, propose, squash = functions[3 * side :][:3]
        own = how.clipped(gate), how.clipped(propose), squash
        recall = layer.projection(side, of_state=True)
        peepholes = {} if p is None else gates(block, take_one(p, side), "iof")

        def cell(given: Expr, state: Sequence[Expr]) -> list[Expr]:
            sums = gates(block, recall(state[0]) + given, "iofc")
            step = lstm_step(sums, state[1], peepholes, own, is_coupled=gating.input_forget)
            return [step.hidden, step.cell]

        return ops.add(*layer.bias_pair(side)), cell

    return layer.run(initial, prepare)
