"""TensorFlow 1's fused recurrent cells. Keras's layers are ordinary loops instead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from relayvm.frontend.builder import Builder
from relayvm.frontend.loops import Trip, loop
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes.recurrent import blended
from relayvm.frontend.tensorflow.graph import Node
from relayvm.frontend.tensorflow.lists import Rows
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops.elementwise import clip, sigmoid, tanh
from relayvm.ops.nn.matmul import matmul
from relayvm.ops.shape import concatenate
from relayvm.ops.slices import split, strided_slice
from relayvm.sizes import Size


class _Lstm(NamedTuple):
    order: str  # Of the input, forget, candidate and output gates in the weights.
    peepholes: Sequence[Expr]  # None at all, or those of the input, forget and output gates.
    forget_bias: float
    limit: float  # Of the cell, if it is positive.

    def step(self, block: Builder, mixed: Expr, old: Expr) -> list[Expr]:
        """All seven outputs. The cell is the second, and the hidden state the last."""
        gates = dict(zip(self.order, block.fields(split(mixed, 4, 1)), strict=True))

        def gate(name: str, cell: Expr, bias: float = 0) -> Expr:
            value = gates[name] + bias if bias else gates[name]
            peephole = dict(zip("ifo", self.peepholes, strict=False)).get(name)
            return sigmoid(value if peephole is None else value + cell * peephole)

        enters, stays, new = gate("i", old), gate("f", old, self.forget_bias), tanh(gates["c"])
        cell = enters * new + stays * old
        cell = clip(cell, -self.limit, self.limit) if self.limit > 0 else cell
        leaves, squashed = gate("o", cell), tanh(cell)
        return [enters, cell, stays, leaves, new, squashed, leaves * squashed]


@converts("LSTMBlockCell")
def lstm_cell(
    block: Builder,
    /,
    x: Expr,
    cell: Expr,
    hidden: Expr,
    weight: Expr,
    wci: Expr,
    wcf: Expr,
    wco: Expr,
    bias: Expr,
    *,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
) -> list[Expr]:
    lstm = _Lstm("icfo", (wci, wcf, wco) if use_peephole else (), forget_bias, cell_clip)
    mixed = matmul(concatenate([x, hidden], 1), weight) + bias
    return lstm.step(block, mixed, block.expect(cell, hidden.shape))


@converts("BlockLSTM", "BlockLSTMV2")
def lstm_layer(
    block: Builder,
    node: Node,
    /,
    steps: Expr,
    x: Expr,
    cell: Expr,
    hidden: Expr,
    weight: Expr,
    wci: Expr,
    wcf: Expr,
    wco: Expr,
    bias: Expr,
    *,
    forget_bias: float = 0,
    cell_clip: float,
    use_peephole: bool,
) -> list[Expr]:
    """Outputs after the first `steps` are zeros."""
    order = "icfo" if node.op == "BlockLSTM" else "ifco"
    lstm = _Lstm(order, (wci, wcf, wco) if use_peephole else (), forget_bias, cell_clip)
    rows, units = weight.shape[0], weight.shape[1] // 4
    projected = block.emit(matmul(x, strided_slice(weight, [0], [rows - units])) + bias)
    recurrent = block.emit(strided_slice(weight, [rows - units], [rows]))

    def trip(count: Size, old: Sequence[Expr]) -> Trip:
        mixed = take_one(projected, count) + matmul(old[1], recurrent)
        outputs = list(map(block.emit, lstm.step(block, mixed, old[0])))
        return Trip([outputs[1], outputs[-1]], outputs)

    state = [block.expect(part, (x.shape[1], units)) for part in (cell, hidden)]
    _, stacks = loop(block, block.read_size(steps, "steps", signed=False), state, trip)
    return [Rows(stack, x.shape[0]).whole() for stack in stacks]


@converts("GRUBlockCell")
def gru_cell(
    block: Builder, /, x: Expr, old: Expr, w_gates: Expr, w_new: Expr, b_gates: Expr, b_new: Expr
) -> list[Expr]:
    gates = sigmoid(matmul(concatenate([x, old], 1), w_gates) + b_gates)
    reset, update = block.fields(split(gates, 2, 1))
    new = tanh(matmul(concatenate([x, old * reset], 1), w_new) + b_new)
    return [reset, update, new, blended(update, new, old)]
