"""TensorFlow 1's fused recurrent cells. Keras's layers are ordinary loops instead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes.recurrent import LstmStep, blended, gates, lstm_step
from relayvm.frontend.recipes.slicing import lengthened
from relayvm.frontend.tensorflow.graph import Node
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops.elementwise import sigmoid, tanh
from relayvm.ops.nn.matmul import matmul
from relayvm.ops.shape import concatenate
from relayvm.ops.slices import split, strided_slice
from relayvm.sizes import Size


@dataclass(frozen=True)
class _Lstm(AttributeGroup):
    cell_clip: float
    use_peephole: bool
    forget_bias: float = 0

    def step(self, sums: dict[str, Expr], cell: Expr, peepholes: Sequence[Expr]) -> LstmStep:
        if self.forget_bias:
            sums["f"] += self.forget_bias
        used = dict(zip("ifo", peepholes, strict=True)) if self.use_peephole else {}
        return lstm_step(sums, cell, used, cell_limit=self.cell_clip)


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
    lstm: _Lstm,
) -> Sequence[Expr]:
    mixed = matmul(concatenate([x, hidden], 1), weight) + bias
    cell = block.expect(cell, hidden.shape)
    return lstm.step(gates(block, mixed, "icfo"), cell, (wci, wcf, wco))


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
    lstm: _Lstm,
) -> Sequence[Expr]:
    """Outputs after the first `steps` are zeros."""
    order = "icfo" if node.op == "BlockLSTM" else "ifco"
    rows, units = weight.shape[0], weight.shape[1] // 4
    projected = block.emit(matmul(x, strided_slice(weight, [0], [rows - units])) + bias)
    recurrent = block.emit(strided_slice(weight, [rows - units], [rows]))

    def iterate(count: Size, old: Sequence[Expr]) -> Iteration:
        mixed = take_one(projected, count) + matmul(old[1], recurrent)
        step = lstm.step(gates(block, mixed, order), old[0], (wci, wcf, wco))
        return Iteration([step.cell, step.hidden], step)

    state = [block.expect(part, (x.shape[1], units)) for part in (cell, hidden)]
    _, stacks = loop(block, block.read_size(steps, "steps", signed=False), state, iterate)
    return [lengthened(stack, x.shape[0]) for stack in stacks]


@converts("GRUBlockCell")
def gru_cell(
    block: Builder, /, x: Expr, old: Expr, w_gates: Expr, w_new: Expr, b_gates: Expr, b_new: Expr
) -> list[Expr]:
    opened = sigmoid(matmul(concatenate([x, old], 1), w_gates) + b_gates)
    reset, update = block.fields(split(opened, 2, 1))
    new = tanh(matmul(concatenate([x, old * reset], 1), w_new) + b_new)
    return [reset, update, new, blended(update, new, old)]
