"""Products whose sums are exact in integers, and are scaled afterward."""

from __future__ import annotations

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.converters import quantization as standard
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.recipes.reshaping import permuted
from relayvm.ir.expr import Expr
from relayvm.ops.core import require_rank
from relayvm.ops.helpers import checked_shape, in_dtype, widened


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
    result = standard.scaled_product(a, a_scale, a_zero, b, b_scale, b_zero)
    return in_dtype(result if bias is None else result + widened(bias), a_scale.dtype)


@converts("DynamicQuantizeMatMul", domain=DOMAIN)
def dynamic_quantize_mat_mul(
    a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    codes, scale, zero = standard.dynamic_quantize_linear(a)
    return mat_mul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@converts("MatMulInteger16", domain=DOMAIN)
def mat_mul_integer_16(a: Expr, b: Expr) -> Expr:
    total = standard.mat_mul_integer(a, b)
    return total.astype("uint32") if a.dtype == b.dtype == "uint16" else total
