"""Dropout, which drops nothing in inference."""

from __future__ import annotations

from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import as_scalar
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise
from relayvm.ops.creation import ones, zeros

_NO_TRAINING = "training is not supported; export the model in evaluation mode"


@converts("Dropout", since=7)
def dropout(
    block: Builder,
    node: Node,
    /,
    x: Expr,
    ratio: Expr | None = None,
    training_mode: Expr | None = None,
    *,
    seed: int | None = None,
) -> list[Expr]:
    if training_mode is not None:
        keeps_all = elementwise.logical_not(as_scalar(training_mode))
        if ratio is not None:
            keeps_all = elementwise.logical_or(keeps_all, elementwise.equal(as_scalar(ratio), 0))
        keeps_all = block.emit(keeps_all)
        if isinstance(keeps_all, Constant) and not keeps_all.data:
            raise UnsupportedError(_NO_TRAINING)
        x = block.checked(x, keeps_all, _NO_TRAINING)
    # The standard gave the mask no value in inference until opset 12. ONNX Runtime gives zeros.
    mask = ones if node.opset >= 12 else zeros
    return [x, mask(x.shape, "bool" if node.opset >= 10 else x.dtype)]
