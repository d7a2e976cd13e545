"""Matrix products, convolution, pooling and normalisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.onnx.operands import normalize_axis, with_dtype, with_shape
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.nn import convolution, matmul, normalization, pooling
from relayvm.ops.shape import squeeze
from relayvm.sizes import Size

PerAxis = Sequence[int] | None


@converts("MatMul")
def mat_mul(a: Expr, b: Expr) -> Expr:
    if b.rank == 1:
        return squeeze(matmul.matmul(a, with_shape(b, (*b.shape, 1))), [-1])
    if b.rank == 2:
        return matmul.matmul(a, b)
    if a.rank == 1:
        return squeeze(matmul.broadcast_matmul(with_shape(a, (1, *a.shape)), b), [-2])
    return matmul.broadcast_matmul(a, b)


@converts("Gemm", since=7)
def gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float,
    beta: float,
    transA: bool,
    transB: bool,
) -> Expr:
    product = matmul.matmul(a, b, transpose_a=bool(transA), transpose_b=bool(transB))
    result = product if alpha == 1 else product * alpha
    return result if c is None or beta == 0 else result + (c if beta == 1 else c * beta)


def _per_channel(vector: Expr, data: Expr) -> Expr:
    """A vector, shaped to broadcast along axis 1 of `data`."""
    return with_shape(vector, (*vector.shape, *[1] * (data.rank - 1 - vector.rank)))


def _spatial_rank(data: Expr) -> int:
    if not 3 <= data.rank <= 5:
        raise UnsupportedError(f"windows need 1 to 3 spatial axes, but got {data.checked_type}")
    return data.rank - 2


def _windows(
    data: Expr,
    kernel: Sequence[Size],
    auto_pad: str,
    pads: PerAxis,
    strides: PerAxis,
    dilations: PerAxis,
) -> dict[str, Sequence[Size]]:
    """The strides, dilation and padding of a Relay convolution or pool."""
    ones = (1,) * len(kernel)
    strides, dilations = strides or ones, dilations or ones
    padding: Sequence[Size] = (auto_pad == "NOTSET" and pads) or (0, 0) * len(kernel)
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        totals = [
            sizes.maximum((sizes.ceil_divide(n, s) - 1) * s + (k - 1) * d + 1 - n, 0)
            for n, k, s, d in zip(data.shape[2:], kernel, strides, dilations, strict=True)
        ]
        less, more = [t // 2 for t in totals], [t - t // 2 for t in totals]
        padding = less + more if auto_pad == "SAME_UPPER" else more + less
    elif auto_pad not in ("NOTSET", "VALID", ""):
        raise ParseError(f'"{auto_pad}" is not a kind of auto_pad')
    return {"strides": strides, "dilation": dilations, "padding": padding}


@converts("Conv")
def conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: PerAxis = None,
    kernel_shape: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Expr:
    operator = convolution.CONVOLUTIONS[_spatial_rank(x)]
    windows = _windows(x, kernel_shape or weight.shape[2:], auto_pad, pads, strides, dilations)
    result = operator(x, weight, groups=group, kernel_size=kernel_shape, **windows)
    return result if bias is None else result + _per_channel(bias, x)


@converts("MaxPool")
def max_pool(
    x: Expr,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    ceil_mode: bool = False,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    storage_order: int = 0,
    strides: PerAxis = None,
) -> Expr:
    windows = _windows(x, kernel_shape, auto_pad, pads, strides, dilations)
    operator = pooling.MAX_POOLS[_spatial_rank(x)]
    return operator(x, pool_size=kernel_shape, ceil_mode=bool(ceil_mode), **windows)


@converts("AveragePool")
def average_pool(
    x: Expr,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    strides: PerAxis = None,
) -> Expr:
    return pooling.AVG_POOLS[_spatial_rank(x)](
        x,
        pool_size=kernel_shape,
        ceil_mode=bool(ceil_mode),
        count_include_pad=bool(count_include_pad),
        **_windows(x, kernel_shape, auto_pad, pads, strides, dilations),
    )


@converts("GlobalAveragePool")
def global_average_pool(x: Expr) -> Expr:
    if x.rank == 4:
        return pooling.global_avg_pool2d(x)
    return reduction.mean(x, range(2, x.rank), keepdims=True) if x.rank > 2 else x


@converts("BatchNormalization", since=7)
def batch_normalization(
    x: Expr,
    scale: Expr,
    bias: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float,
    momentum: float,
    spatial: bool = True,
    training_mode: bool = False,
) -> Expr:
    if training_mode:
        raise UnsupportedError("training is not supported; export the model in evaluation mode")
    scale, bias, mean, variance = (with_dtype(v, x.dtype) for v in (scale, bias, mean, variance))
    factor = scale / elementwise.sqrt(variance + epsilon)
    return x * _per_channel(factor, x) + _per_channel(bias - mean * factor, x)


@converts("LayerNormalization")
def layer_normalization(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Expr]:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    result = normalization.standardize(x, axes, epsilon) * scale
    stashed = with_dtype(x, dtype_of(stash_type))
    mean = reduction.mean(stashed, axes, keepdims=True)
    centered = stashed - mean
    variance = reduction.mean(centered * centered, axes, keepdims=True)
    return [result if bias is None else result + bias, mean, elementwise.rsqrt(variance + epsilon)]


def _softmax(op_type: str, operator: Callable[..., Expr]) -> None:
    @converts(op_type)
    def over_trailing_axes(x: Expr, *, axis: int) -> Expr:
        at = normalize_axis(axis, x.rank)
        rows = with_shape(x, (*x.shape[:at], sizes.product(x.shape[at:])))
        return with_shape(operator(rows, -1), x.shape)

    @converts(op_type, since=13)
    def along_one_axis(x: Expr, *, axis: int) -> Expr:
        return operator(x, axis)


_softmax("Softmax", normalization.softmax)
_softmax("LogSoftmax", normalization.log_softmax)
