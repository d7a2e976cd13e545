"""The elements of every window, copied out."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.ir.expr import Expr
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.windows import Window
from relayvm.ops.slices import sliding_window, strided_slice


def patches(data: Expr, windows: Sequence[Window]) -> Expr:
    """Channel-first `data` as (batch, channels, places..., window...). The padding is zeros."""
    data = padded(data, [(0, 0), (0, 0), *((w.before, w.after) for w in windows)])
    spans = [w.span() for w in windows]
    whole = sliding_window(data, 2, spans, [w.stride for w in windows])
    if all(sizes.prove(sizes.equal(w.dilation, 1)) for w in windows):
        return whole
    axes = range(data.rank, whole.rank)
    return strided_slice(whole, [0] * len(spans), spans, [w.dilation for w in windows], axes)
