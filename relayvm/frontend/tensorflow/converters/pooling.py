"""Pooling over windows."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes.windows import spatial_rank
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.windows import only_spatial, spatial, window_steps
from relayvm.ir.expr import Expr
from relayvm.ops.core import replaced
from relayvm.ops.elementwise import floor_divide, floor_mod
from relayvm.ops.helpers import in_dtype, in_layout, in_shape, size_value
from relayvm.ops.nn.pooling import AVG_POOLS, MAX_POOLS, max_pool_indices
from relayvm.ops.reduction import max_
from relayvm.sizes import Size


@converts("MaxPool", "MaxPool3D")
def max_pool(
    x: Expr,
    *,
    ksize: Sequence[Size],
    strides: Sequence[Size],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> Expr:
    if set(spatial(ksize, data_format)) == {1} and ksize[data_format.index("C")] != 1:
        return _across_channels(x, ksize, strides, data_format.index("C"))
    kernel = only_spatial(ksize, data_format, "ksize", 1)
    steps = window_steps(x.shape, data_format, kernel, strides, padding, (), explicit_paddings)
    return MAX_POOLS[spatial_rank(x)](x, kernel, layout=data_format, **steps)


def _across_channels(x: Expr, ksize: Sequence[Size], strides: Sequence[Size], axis: int) -> Expr:
    if tuple(ksize) != tuple(strides) or ksize[0] != 1:
        raise UnsupportedError("windows across the channels must be as long as their stride")
    count = sizes.floor_divide(x.shape[axis], ksize[axis])
    return max_(in_shape(x, replaced(x.shape, axis, count, ksize[axis])), axis + 1)


@converts("MaxPoolV2")
def max_pool_v2(
    block: Builder, /, x: Expr, ksize: Expr, strides: Expr, *, padding: str, data_format: str
) -> Expr:
    def read(vector: Expr) -> list[Size]:
        """What is known only at run time can vary only on the spatial axes."""
        given = block.read_sizes(vector, signed=False)
        spatial(given, data_format)
        pairs = zip(data_format, given, strict=True)
        fixed = [1 if letter in "NC" and not isinstance(n, int) else n for letter, n in pairs]
        message = "the window and its strides must be 1 for the batch and the channels"
        block.require(sizes.product(map(sizes.equal, given, fixed)), message)
        return fixed

    return max_pool(
        x, ksize=read(ksize), strides=read(strides), padding=padding, data_format=data_format
    )


@converts("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Expr,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool,
    Targmax: str,
) -> list[Expr]:
    kernel = only_spatial(ksize, "NHWC", "ksize", 1)
    steps = window_steps(x.shape, "NHWC", kernel, strides, padding)
    found = max_pool_indices(in_layout(x, "NHWC", "NCHW"), kernel, **steps)
    # Those positions count through a channel-first tensor.
    area, channels = (size_value(n, "int64") for n in (x.shape[1] * x.shape[2], x.shape[3]))
    plane, pixel = floor_divide(found, area), floor_mod(found, area)
    if include_batch_in_index:
        pixel = floor_divide(plane, channels) * area + pixel
    indices = in_layout(pixel * channels + floor_mod(plane, channels), "NCHW", "NHWC")
    return [MAX_POOLS[2](x, kernel, layout="NHWC", **steps), in_dtype(indices, Targmax)]


@converts("AvgPool", "AvgPool3D")
def average_pool(
    x: Expr, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str
) -> Expr:
    kernel = only_spatial(ksize, data_format, "ksize", 1)
    steps = window_steps(x.shape, data_format, kernel, strides, padding)
    return AVG_POOLS[spatial_rank(x)](x, kernel, layout=data_format, **steps)
