# Generated from the definitions by `python -m tools.operator_page`.

from collections.abc import Sequence
from relayvm import qnn
from relayvm.compat.operators import Operand
from relayvm.ir.expr import Expr
from relayvm.ops.nn.windows import PerAxis
from relayvm.sizes import Size
from relayvm.compat.operators import leaky_relu as leaky_relu

def abs(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The abs of the real values, quantised in the dtype of `x`."""
def add(lhs: Operand, rhs: Operand, lhs_scale: Operand, lhs_zero_point: Operand, rhs_scale: Operand,
        rhs_zero_point: Operand, output_scale: Operand, output_zero_point: Operand,
        lhs_axis: int = -1, rhs_axis: int = -1) -> Expr:
    """The sum of the real values, in the dtype of `lhs`, saturated."""
def avg_pool2d(data: Operand, input_scale: Operand, input_zero_point: Operand,
        output_scale: Operand, output_zero_point: Operand, pool_size: PerAxis, strides: PerAxis,
        padding: PerAxis, dilation: PerAxis, ceil_mode: bool = False,
        count_include_pad: bool = True, layout: str = "NHWC", out_layout: str = "") -> Expr:
    """`nn.avg_pool2d` of the real values, quantised in the dtype of `data`."""
def batch_matmul(x: Operand, y: Operand, x_zero_point: Operand, y_zero_point: Operand,
        x_scale: Operand, y_scale: Operand, out_dtype: str = "int32") -> Expr:
    """`nn.batch_matmul` of the operands less their zero points. Its scale is that of both."""
def concatenate(data: Sequence[Expr] | Expr, input_scales: Sequence[Expr] | Expr,
        input_zero_points: Sequence[Expr] | Expr, output_scale: Operand, output_zero_point: Operand,
        axis: int) -> Expr:
    """The tensors, each requantised to the result's scale and zero point, joined along an axis."""
def conv2d(data: Operand, weight: Operand, input_zero_point: Operand, kernel_zero_point: Operand,
        input_scale: Operand, kernel_scale: Operand, strides: PerAxis = (1, 1),
        padding: PerAxis = (0, 0), dilation: PerAxis = (1, 1), groups: int = 1,
        channels: Size | None = None, kernel_size: PerAxis | None = None, data_layout: str = "NCHW",
        kernel_layout: str = "OIHW", out_layout: str = "", out_dtype: str = "int32") -> Expr:
    """`nn.conv2d` of the operands less their zero points. Its scale is the product of theirs. A
    zero point must be a value of its operand's dtype."""
def conv2d_transpose(data: Operand, weight: Operand, input_zero_point: Operand,
        kernel_zero_point: Operand, input_scale: Operand, kernel_scale: Operand,
        strides: PerAxis = (1, 1), padding: PerAxis = (0, 0), dilation: PerAxis = (1, 1),
        groups: int = 1, channels: Size | None = None, kernel_size: PerAxis | None = None,
        data_layout: str = "NCHW", kernel_layout: str = "IOHW", out_layout: str = "",
        output_padding: PerAxis = (0, 0), out_dtype: str = "int32") -> Expr:
    """`nn.conv2d_transpose` of the operands less their zero points. Its scale is that of both."""
def dense(data: Operand, weight: Operand, input_zero_point: Operand, kernel_zero_point: Operand,
        input_scale: Operand, kernel_scale: Operand, units: Size | None = None,
        out_dtype: str = "int32") -> Expr:
    """`nn.dense` of the operands less their zero points. Its scale is the product of theirs."""
def dequantize(data: Operand, input_scale: Operand, input_zero_point: Operand, axis: int = -1,
        out_dtype: str = "float32", block_size: int = 0,
        levels: Sequence[float] | None = None) -> Expr:
    """`(data - zero_point) * scale`. With 16 `levels`, each uint4 of `data` stands for one of them.
    A scale or zero point is one value, a vector along `axis`, or a tensor of the data's rank that
    broadcasts. With a `block_size`, that tensor has one value for so many positions on `axis`."""
def erf(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The erf of the real values, quantised in the dtype of `x`."""
def exp(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The exp of the real values, quantised in the dtype of `x`."""
def hardswish(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The hardswish of the real values, quantised in the dtype of `x`."""
def log(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The log of the real values, quantised in the dtype of `x`."""
def mul(lhs: Operand, rhs: Operand, lhs_scale: Operand, lhs_zero_point: Operand, rhs_scale: Operand,
        rhs_zero_point: Operand, output_scale: Operand, output_zero_point: Operand,
        lhs_axis: int = -1, rhs_axis: int = -1) -> Expr:
    """The product of the real values, in the dtype of `lhs`, saturated."""
op = qnn
def quantize(data: Operand, output_scale: Operand, output_zero_point: Operand, axis: int = -1,
        out_dtype: str = "int8", block_size: int = 0, rounding: str = "TONEAREST") -> Expr:
    """`round(data / scale) + zero_point`, saturated. NaN gives the least value. Halves go away from
    zero, or with "TOEVEN" to the even number. The scale and the zero point are shaped as for
    `qnn.dequantize`."""
def requantize(data: Operand, input_scale: Operand, input_zero_point: Operand,
        output_scale: Operand, output_zero_point: Operand, axis: int = -1, rounding: str = "None",
        compute_dtype: str = "None", out_dtype: str = "int8") -> Expr:
    """The same real values under another scale and zero point. Halves round up, or with "TONEAREST"
    away from zero. The arithmetic is in float64 unless `compute_dtype` is "float32"."""
def rsqrt(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The rsqrt of the real values, quantised in the dtype of `x`."""
def sigmoid(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The sigmoid of the real values, quantised in the dtype of `x`."""
def softmax(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand, axis: int = -1) -> Expr:
    """`nn.softmax` of the real values, quantised in the dtype of `x`."""
def sqrt(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The sqrt of the real values, quantised in the dtype of `x`."""
def subtract(lhs: Operand, rhs: Operand, lhs_scale: Operand, lhs_zero_point: Operand,
        rhs_scale: Operand, rhs_zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand, lhs_axis: int = -1, rhs_axis: int = -1) -> Expr:
    """The difference of the real values, in the dtype of `lhs`, saturated."""
def tanh(x: Operand, scale: Operand, zero_point: Operand, output_scale: Operand,
        output_zero_point: Operand) -> Expr:
    """The tanh of the real values, quantised in the dtype of `x`."""
