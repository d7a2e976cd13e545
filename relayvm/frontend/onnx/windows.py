"""The window attributes that ONNX's convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.recipes.windows import Steps, same_padding, spatial_rank
from relayvm.ir.expr import Expr
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.windows import Window, make_windows
from relayvm.sizes import Size

OptionalInts: TypeAlias = Sequence[int] | None


@dataclass(frozen=True, kw_only=True)
class Sliding(AttributeGroup):
    """How a window moves over the data."""

    auto_pad: str = "NOTSET"
    dilations: OptionalInts = None
    pads: OptionalInts = None
    strides: OptionalInts = None

    @property
    def is_same(self) -> bool:
        if self.auto_pad not in ("NOTSET", "VALID", "", "SAME_UPPER", "SAME_LOWER"):
            raise ParseError(f'"{self.auto_pad}" is not a kind of auto_pad')
        return self.auto_pad.startswith("SAME")

    def stated_steps(self, count: int) -> Steps:
        """The steps on `count` spatial axes, without any padding to the same size."""
        strides, dilations = self.strides or (1,) * count, self.dilations or (1,) * count
        pads = self.pads if self.pads and self.auto_pad != "VALID" else (0, 0) * count
        if (len(strides), len(dilations), len(pads)) != (count, count, 2 * count):
            raise ParseError(
                f"each of the {count} spatial axes needs a stride, a dilation and two pads"
            )
        return Steps(strides=strides, dilation=dilations, padding=pads)

    def over(
        self, data: Expr, kernel: Sequence[Size], *, is_pool: bool = False
    ) -> tuple[Expr, Steps]:
        """The data from where the first window starts, and how the windows move over it."""
        if len(kernel) != spatial_rank(data):
            raise ParseError(f"a kernel of {len(kernel)} axes does not fit {data.checked_type}")
        steps = self.stated_steps(len(kernel))
        if not self.is_same:
            return data, steps
        windows, lengths = make_windows(kernel, **steps), data.shape[2:]
        steps["padding"] = same_padding(lengths, windows, more_after=self.auto_pad == "SAME_UPPER")
        # ONNX Runtime's rounding depends on the mode and the operator.
        lean = (self.auto_pad == "SAME_LOWER") + (not is_pool)
        crops = [(-_skipped(w, n, lean), 0) for w, n in zip(windows, lengths, strict=True)]
        return padded(data, [(0, 0), (0, 0), *crops]), steps


@dataclass(frozen=True, kw_only=True)
class Filtering(Sliding):
    """The attributes of a convolution."""

    group: int = 1
    kernel_shape: OptionalInts = None

    def kernel(self, weight: Expr) -> Sequence[Size]:
        return self.kernel_shape or weight.shape[2:]


def _skipped(window: Window, length: Size, lean: int) -> Size:
    """Strides longer than the window leave elements over. About half of those are at the start."""
    if sizes.prove(window.stride - window.span() - lean < 2):
        return 0
    spare = length - window.span(sizes.ceil_divide(length, window.stride))
    return sizes.maximum((spare - lean) // 2, 0)
