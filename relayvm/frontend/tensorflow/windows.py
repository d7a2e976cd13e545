"""The window attributes that TensorFlow's convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.recipes.windows import Steps, same_padding
from relayvm.ops.nn.windows import make_windows
from relayvm.sizes import Size

_Item = TypeVar("_Item")
_LAYOUTS = ("NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW")


def spatial(values: Sequence[_Item], layout: str) -> Sequence[_Item]:
    """Of one value for each axis, those that are not for the batch or the channels."""
    if layout not in _LAYOUTS:
        raise UnsupportedError(f'the data format "{layout}" is not supported')
    if len(values) != len(layout):
        raise ParseError(f"{layout} has {len(layout)} axes, but {tuple(values)} has {len(values)}")
    return values[2:] if layout[1] == "C" else values[1:-1]


def only_spatial(values: Sequence[_Item], layout: str, what: str, others: _Item) -> Sequence[_Item]:
    """Like `spatial`, for an attribute that must be `others` on the batch and the channels."""
    found = spatial(values, layout)
    if values[0] != others or values[layout.index("C")] != others:
        raise UnsupportedError(f"{what} must be {others} for the batch and the channels")
    return found


def window_steps(
    shape: Sequence[Size],
    layout: str,
    kernel: Sequence[Size],
    strides: Sequence[Size],
    padding: str,
    dilations: Sequence[Size] = (),
    explicit_paddings: Sequence[int] = (),
) -> Steps:
    """The steps over a tensor of `shape`. All attributes but `kernel` cover every axis."""
    steps = Steps(
        strides=only_spatial(strides, layout, "strides", 1),
        dilation=only_spatial(dilations or [1] * len(layout), layout, "dilations", 1),
        padding=[0, 0] * len(kernel),
    )
    if min(step for step in (1, *strides, *dilations) if isinstance(step, int)) < 1:
        raise ParseError("strides and dilations must be positive")
    if padding == "SAME":
        steps["padding"] = same_padding(spatial(shape, layout), make_windows(kernel, **steps))
    elif padding == "EXPLICIT":
        sides = explicit_paddings[::2], explicit_paddings[1::2]
        steps["padding"] = [n for side in sides for n in only_spatial(side, layout, "padding", 0)]
    elif padding != "VALID":
        raise ParseError(f'"{padding}" is not a kind of padding')
    return steps
