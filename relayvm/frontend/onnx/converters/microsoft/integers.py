"""Products whose sums are exact in integers, and are scaled afterward."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.converters import quantization as standard
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.converters.recurrent import Gating, Layer, Projector, Recurring, run_lstm
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import as_scalar, move_axis, take_one
from relayvm.frontend.recipes.reshaping import permuted
from relayvm.ir.expr import Expr
from relayvm.ops.core import require_rank
from relayvm.ops.elementwise import multiply
from relayvm.ops.helpers import cast_to, checked_shape, in_dtype, widened
from relayvm.ops.qnn.conversions import is_single


@converts("QGemm", domain=DOMAIN)
def q_gemm(
    block: Builder,
    /,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    c: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Expr:
    """`c` counts the same steps as the sums, so `alpha` scales it too."""
    require_rank(a, 2, "A")
    require_rank(b, 2, "B")
    a, b = (block.emit(permuted(x, (1, 0))) if t else x for x, t in ((a, transA), (b, transB)))
    total = standard.mat_mul_integer(a, b, a_zero, b_zero)
    if c is not None:
        total = checked_shape(total + c, total.shape, "the sum with C")
    scale = standard.product_scale(a, a_scale if alpha == 1 else a_scale * alpha, b, b_scale)
    if y_scale is None and y_zero is None:
        return total.astype("float32") * scale
    if y_scale is None or y_zero is None:
        raise ParseError("y_scale and y_zero_point must be given together")
    return standard.requantized(total, scale, y_scale, y_zero)


@converts("MatMulIntegerToFloat", domain=DOMAIN)
def mat_mul_integer_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    """The scales come from a fused Mul, in either order, and broadcast as they did there."""
    total = standard.mat_mul_integer(a, b, a_zero, b_zero).astype("float32")
    scales = (widened(as_scalar(x) if is_single(x) else x) for x in (a_scale, b_scale))
    result = checked_shape(total * multiply(*scales), total.shape, "the scaled product")
    return in_dtype(result if bias is None else result + widened(bias), a_scale.dtype)


@converts("DynamicQuantizeMatMul", domain=DOMAIN)
def dynamic_quantize_mat_mul(
    a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    codes, scale, zero = standard.dynamic_quantize_linear(a)
    return mat_mul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@converts("DynamicQuantizeLSTM", domain=DOMAIN)
def dynamic_quantize_lstm(
    block: Builder,
    node: Node,
    /,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Expr | None,
    sequence_lens: Expr | None,
    initial_h: Expr | None,
    initial_c: Expr | None,
    p: Expr | None,
    w_scale: Expr,
    w_zero: Expr,
    r_scale: Expr,
    r_zero: Expr,
    *,
    how: Recurring,
    gating: Gating,
) -> list[Expr | None]:
    """The weights are the transposes of an LSTM's. Each step quantises its state afresh."""

    def projector(scales: Expr, zeros: Expr) -> Projector:
        def prepare(matrices: Expr, side: int) -> Callable[[Expr], Expr]:
            def own(values: Expr, what: str) -> Expr:
                values = checked_shape(values, (matrices.shape[0], *values.shape[1:]), what)
                return block.emit(take_one(values, side))

            matrix = block.emit(move_axis(take_one(matrices, side), 0, 1))
            scale, zero = own(scales, "the scales"), own(zeros, "the zero points")
            return lambda rows: dynamic_quantize_mat_mul(rows, matrix, scale, zero)

        return prepare

    w, r = (move_axis(matrices, 1, 2) for matrices in (w, r))
    projectors = projector(w_scale, w_zero), projector(r_scale, r_zero)
    layer = Layer(block, node, x, w, r, b, sequence_lens, 4, how, projectors)
    return run_lstm(layer, [initial_h, initial_c], p, gating)


@converts("MatMulInteger16", domain=DOMAIN)
def mat_mul_integer_16(a: Expr, b: Expr) -> Expr:
    return cast_to(
        standard.mat_mul_integer(a, b), "uint32" if a.dtype == b.dtype == "uint16" else "int32"
    )
