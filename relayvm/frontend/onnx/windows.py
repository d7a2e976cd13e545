"""The window attributes that ONNX's convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.recipes.windows import Steps, same_padding, spatial_rank
from relayvm.ir.expr import Expr
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.windows import Window, make_windows
from relayvm.sizes import Size

OptionalInts: TypeAlias = Sequence[int] | None


def explicit_steps(
    count: int, pads: OptionalInts, strides: OptionalInts, dilations: OptionalInts
) -> Steps:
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


def window_steps(
    data: Expr,
    kernel: Sequence[Size],
    auto_pad: str,
    pads: OptionalInts,
    strides: OptionalInts,
    dilations: OptionalInts,
    *,
    is_pool: bool = False,
) -> tuple[Expr, Steps]:
    """The data from where the first window starts, and how the windows move over it."""
    if len(kernel) != spatial_rank(data):
        raise ParseError(f"a kernel of {len(kernel)} axes does not fit {data.checked_type}")
    steps = explicit_steps(len(kernel), None if auto_pad == "VALID" else pads, strides, dilations)
    if not is_same(auto_pad):
        return data, steps
    windows, lengths = make_windows(kernel, **steps), data.shape[2:]
    steps["padding"] = same_padding(lengths, windows, more_after=auto_pad == "SAME_UPPER")
    # ONNX Runtime's rounding depends on the mode and the operator.
    lean = (auto_pad == "SAME_LOWER") + (not is_pool)
    crops = [(-_skipped(w, length, lean), 0) for w, length in zip(windows, lengths, strict=True)]
    return padded(data, [(0, 0), (0, 0), *crops]), steps


def _skipped(window: Window, length: Size, lean: int) -> Size:
    """Strides longer than the window leave elements over. About half of those are at the start."""
    if sizes.prove(window.stride - window.span() - lean < 2):
        return 0
    spare = length - window.span(sizes.ceil_divide(length, window.stride))
    return sizes.maximum((spare - lean) // 2, 0)
