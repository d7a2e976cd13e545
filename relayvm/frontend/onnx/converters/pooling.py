"""Pooling over windows, whole images and regions, and unpooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.windows import Sliding
from relayvm.frontend.recipes.indexing import from_start
from relayvm.frontend.recipes.reductions import lp_norm
from relayvm.frontend.recipes.reshaping import flat
from relayvm.frontend.recipes.windows import Steps, spatial_rank, window_sums
from relayvm.ir.expr import Expr
from relayvm.ops import reduction
from relayvm.ops.core import require_choice, require_rank
from relayvm.ops.creation import iota, zeros
from relayvm.ops.helpers import checked_shape, in_shape, widened
from relayvm.ops.image import regions
from relayvm.ops.indexing import scatter_elements, take
from relayvm.ops.nn import pooling
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.pooling import max_pool_indices
from relayvm.ops.nn.windows import Window, make_windows
from relayvm.ops.shape import concatenate, expand_dims
from relayvm.sizes import Size


@dataclass(frozen=True, kw_only=True)
class Pooling(Sliding):
    kernel_shape: Sequence[int]
    ceil_mode: bool = False

    @property
    def rounds_up(self) -> bool:
        """Padding to the same size leaves nothing to round."""
        return bool(self.ceil_mode) and not self.is_same

    def with_overhang(self, block: Builder, x: Expr, steps: Steps) -> Steps:
        """ONNX rounds the count of further windows toward 0, so the first may overhang its axis."""
        if self.ceil_mode or self.is_same:
            return steps

        def after(window: Window, length: Size) -> Size:
            needed = window.span() - window.before - window.after
            overhang = 0 if needed == 1 else sizes.clamp(needed - length, 0, window.stride - 1)
            # Written out, the length would be twice in the next one, and so on for each pool after.
            return window.after + block.name_size(overhang, "overhang")

        windows = make_windows(self.kernel_shape, **steps)
        padding = [*(w.before for w in windows), *map(after, windows, x.shape[2:])]
        return steps | {"padding": padding}


@converts("MaxPool")
def max_pool(block: Builder, /, x: Expr, *, how: Pooling, storage_order: int = 0) -> list[Expr]:
    part, steps = how.over(x, how.kernel_shape, is_pool=True)
    steps = how.with_overhang(block, part, steps)
    column_major = bool(storage_order)
    indices = max_pool_indices(
        part, how.kernel_shape, ceil_mode=how.rounds_up, column_major=column_major, **steps
    )
    if part is not x:  # The indices count the elements that come before the first window too.
        axes = [0, 1, *range(2, x.rank)[:: -1 if column_major else 1]]
        numbers = in_shape(iota(sizes.product(x.shape)), [x.shape[axis] for axis in axes])
        indices = take(padded(numbers, [(part.shape[a] - x.shape[a], 0) for a in axes]), indices)
    pool = pooling.MAX_POOLS[spatial_rank(x)]
    return [pool(part, how.kernel_shape, ceil_mode=how.rounds_up, **steps), indices]


@converts("AveragePool")
def average_pool(
    block: Builder, node: Node, /, x: Expr, *, how: Pooling, count_include_pad: bool = False
) -> Expr:
    x, stated = how.over(x, how.kernel_shape, is_pool=True)
    steps = how.with_overhang(block, x, stated)
    overhangs = [a - b for a, b in zip(steps["padding"], stated["padding"], strict=True)]
    if count_include_pad and node.opset >= 19 and any(size != 0 for size in overhangs):
        # From this opset on, ONNX Runtime counts the padding but not the overhang.
        widths = [(w.before, w.after) for w in make_windows(how.kernel_shape, **stated)]
        x, steps["padding"] = padded(x, [(0, 0), (0, 0), *widths]), overhangs
        count_include_pad = False
    return pooling.AVG_POOLS[spatial_rank(x)](
        x,
        pool_size=how.kernel_shape,
        ceil_mode=how.rounds_up,
        count_include_pad=bool(count_include_pad),
        **steps,
    )


@converts("LpPool")
def lp_pool(block: Builder, /, x: Expr, *, how: Pooling, p: float) -> Expr:
    x, steps = how.over(x, how.kernel_shape, is_pool=True)
    steps = how.with_overhang(block, x, steps)
    return lp_norm(x, p, lambda terms: window_sums(terms, how.kernel_shape, steps, how.rounds_up))


def _over_image(reduce: Callable[..., Expr], x: Expr) -> Expr:
    return reduce(x, range(2, x.rank), keepdims=True) if x.rank > 2 else x


@converts("GlobalAveragePool")
def global_average_pool(x: Expr) -> Expr:
    return pooling.global_avg_pool2d(x) if x.rank == 4 else _over_image(reduction.mean, x)


@converts("GlobalMaxPool")
def global_max_pool(x: Expr) -> Expr:
    return pooling.global_max_pool2d(x) if x.rank == 4 else _over_image(reduction.max_, x)


@converts("GlobalLpPool")
def global_lp_pool(x: Expr, *, p: float) -> Expr:
    return lp_norm(x, p, lambda terms: _over_image(reduction.sum_, terms))


@converts("MaxUnpool")
def max_unpool(
    block: Builder,
    /,
    x: Expr,
    indices: Expr,
    output_shape: Expr | None = None,
    *,
    kernel_shape: Sequence[int],
    how: Sliding,
) -> Expr:
    if output_shape is None:
        require_rank(x, 2 + len(kernel_shape), "data")
        windows = make_windows(kernel_shape, **how.stated_steps(x.rank - 2))
        lengths = [
            w.span(n) - w.before - w.after for w, n in zip(windows, x.shape[2:], strict=True)
        ]
        shape = (*x.shape[:2], *lengths)
    else:
        shape = block.read_sizes(output_shape, signed=False)
    positions = flat(checked_shape(from_start(indices), x.shape, "the indices"))
    empty = zeros((sizes.product(shape),), x.dtype)
    return in_shape(scatter_elements(empty, positions, flat(x)), shape)


@converts("MaxRoiPool")
def max_roi_pool(x: Expr, rois: Expr, *, pooled_shape: Sequence[int], spatial_scale: float) -> Expr:
    return regions.roi_pool(x, rois, pooled_shape, spatial_scale)


@converts("RoiAlign")
def roi_align(
    x: Expr,
    rois: Expr,
    batch_indices: Expr,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Expr:
    require_choice(mode, ("avg", "max"), "mode")
    require_choice(
        coordinate_transformation_mode,
        ("half_pixel", "output_half_pixel"),
        "coordinate_transformation_mode",
    )
    rois = widened(rois)
    return regions.roi_align(
        x,
        concatenate([expand_dims(batch_indices.astype(rois.dtype), 1), rois], 1),
        pooled_size=(output_height, output_width),
        spatial_scale=spatial_scale,
        sample_ratio=sampling_ratio,
        mode="max_corner" if mode == "max" else mode,
        aligned=coordinate_transformation_mode == "half_pixel",
    )
