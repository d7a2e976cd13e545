# Generated from the definitions by `python -m tools.operator_page`.

from collections.abc import Sequence
from relayvm import qnn
from relayvm.compat.operators import Operand
from relayvm.ir.expr import Expr
from relayvm.ops.nn.windows import PerAxis
from relayvm.sizes import Size

def conv2d(data: Operand, weight: Operand, input_zero_point: Operand, kernel_zero_point: Operand,
        input_scale: Operand, kernel_scale: Operand, strides: PerAxis = (1, 1),
        padding: PerAxis = (0, 0), dilation: PerAxis = (1, 1), groups: int = 1,
        channels: Size | None = None, kernel_size: PerAxis | None = None, data_layout: str = "NCHW",
        kernel_layout: str = "OIHW", out_layout: str = "", out_dtype: str = "int32") -> Expr:
    """`nn.conv2d` of the operands less their zero points. Its scale is the product of theirs. A
    zero point must be a value of its operand's dtype."""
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
