"""The window attributes that ONNX's convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypedDict

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.operands import with_shape
from relayvm.ir.expr import Expr
from relayvm.ops.nn.windows import Window, make_windows
from relayvm.sizes import Size

PerAxis: TypeAlias = Sequence[int] | None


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
    return with_shape(vector, (*vector.shape, *[1] * (data.rank - 1 - vector.rank)))


def explicit_steps(count: int, pads: PerAxis, strides: PerAxis, dilations: PerAxis) -> Steps:
    steps = Steps(
        strides=strides or (1,) * count,
        dilation=dilations or (1,) * count,
        padding=pads or (0, 0) * count,
    )
    if (len(steps["strides"]), len(steps["dilation"]), len(steps["padding"])) != (
        count,
        count,
        2 * count,
    ):
        raise ParseError(
            f"each of the {count} spatial axes needs a stride, a dilation and two pads"
        )
    return steps


def is_same(auto_pad: str) -> bool:
    if auto_pad not in ("NOTSET", "VALID", "", "SAME_UPPER", "SAME_LOWER"):
        raise ParseError(f'"{auto_pad}" is not a kind of auto_pad')
    return auto_pad.startswith("SAME")


def span(window: Window, places: Size) -> Size:
    """The length that so many places of a window cover."""
    return (places - 1) * window.stride + (window.size - 1) * window.dilation + 1


def halved(totals: Sequence[Size], auto_pad: str) -> list[Size]:
    """The padding before and after each axis, given the sum of the two."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if auto_pad == "SAME_UPPER" else more + less


def window_steps(
    data: Expr,
    kernel: Sequence[Size],
    auto_pad: str,
    pads: PerAxis,
    strides: PerAxis,
    dilations: PerAxis,
) -> Steps:
    if len(kernel) != spatial_rank(data):
        raise ParseError(f"a kernel of {len(kernel)} axes does not fit {data.checked_type}")
    steps = explicit_steps(len(kernel), None if auto_pad == "VALID" else pads, strides, dilations)
    if is_same(auto_pad):
        totals = [
            sizes.maximum(span(window, sizes.ceil_divide(length, window.stride)) - length, 0)
            for window, length in zip(make_windows(kernel, **steps), data.shape[2:], strict=True)
        ]
        steps["padding"] = halved(totals, auto_pad)
    return steps
