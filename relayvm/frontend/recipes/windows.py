"""The padding and the steps of convolutions and pools, and the elements of their windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import in_shape, size_value
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.pooling import AVG_POOLS
from relayvm.ops.nn.windows import Window, make_windows
from relayvm.ops.slices import sliding_window, strided_slice
from relayvm.sizes import Size


class Steps(TypedDict):
    """Attributes of a Relay convolution or pool."""

    strides: Sequence[Size]
    dilation: Sequence[Size]
    padding: Sequence[Size]


def spatial_rank(data: Expr) -> int:
    if not 3 <= data.rank <= 5:
        raise UnsupportedError(f"windows need 1 to 3 spatial axes, but got {data.checked_type}")
    return data.rank - 2


def per_channel(vector: Expr, data: Expr) -> Expr:
    """A vector, shaped to broadcast along axis 1 of `data`."""
    return in_shape(vector, (*vector.shape, *[1] * (data.rank - 1 - vector.rank)))


def biased(result: Expr, bias: Expr | None) -> Expr:
    return result if bias is None else result + per_channel(bias, result)


def halved(totals: Sequence[Size], *, more_after: bool = True) -> list[Size]:
    """The padding before and after each axis, given the sum of the two."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if more_after else more + less


def same_padding(
    lengths: Sequence[Size], windows: Sequence[Window], *, more_after: bool = True
) -> list[Size]:
    """The least padding that gives a window one place for each stride of its axis."""
    totals = [
        sizes.maximum(window.span(sizes.ceil_divide(length, window.stride)) - length, 0)
        for window, length in zip(windows, lengths, strict=True)
    ]
    return halved(totals, more_after=more_after)


def window_sums(data: Expr, kernel: Sequence[Size], steps: Steps, ceil_mode: bool) -> Expr:
    """The sum of each window of channel-first `data`."""
    pool, windows = AVG_POOLS[spatial_rank(data)], make_windows(kernel, **steps)
    counts = pool(data, kernel, ceil_mode=ceil_mode, **steps).shape[2:]
    # With room for the last window in the padding, every mean is over a whole window.
    padding = [w.before for w in windows] + [
        sizes.maximum(w.span(count) - w.before - length, 0)
        for w, count, length in zip(windows, counts, data.shape[2:], strict=True)
    ]
    means = pool(data, kernel, count_include_pad=True, **(steps | {"padding": padding}))
    return means * size_value(sizes.product(kernel), data.dtype)


def patches(data: Expr, windows: Sequence[Window]) -> Expr:
    """Channel-first `data` as (batch, channels, places..., window...). The padding is zeros."""
    data = padded(data, [(0, 0), (0, 0), *((w.before, w.after) for w in windows)])
    spans = [w.span() for w in windows]
    whole = sliding_window(data, 2, spans, [w.stride for w in windows])
    if all(sizes.prove(sizes.equal(w.dilation, 1)) for w in windows):
        return whole
    axes = range(data.rank, whole.rank)
    return strided_slice(whole, [0] * len(spans), spans, [w.dilation for w in windows], axes)
