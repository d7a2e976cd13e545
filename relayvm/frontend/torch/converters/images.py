"""Resizing images, and sampling them on grids."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from relayvm import dtypes, sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis
from relayvm.frontend.recipes import resampling
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.helpers import size_value, widened
from relayvm.ops.image import sampling
from relayvm.ops.nn.windows import spatial_letters
from relayvm.sizes import Size


class _Axis(NamedTuple):
    """`scale` is the factor that `size` was rounded from, unless the sizes say all that it does."""

    number: int
    length: Size
    size: Size
    scale: Expr | None
    align_corners: bool

    def grows(self, times: int) -> Expr:
        return size_value(sizes.equal(self.size, self.length * times), "bool")

    def step(self, dtype: str) -> Expr:
        """How far apart the new pixels lie in the input."""
        if self.align_corners:
            gaps = (self.length - 1) * sizes.less(1, self.size), sizes.maximum(self.size - 1, 1)
            return size_value(gaps[0], dtype) / size_value(gaps[1], dtype)
        if self.scale is None:
            return size_value(self.length, dtype) / size_value(self.size, dtype)
        return (1 / self.scale).astype(dtype)


_Method: TypeAlias = Callable[[Builder, Expr, _Axis], Expr]


def _nearest(offset: float, block: Builder, x: Expr, axis: _Axis) -> Expr:
    pixels = (iota(axis.size, "float32") + offset) * axis.step("float32")
    return resampling.nearest(x, axis.number, pixels, is_even=axis.scale is None)


def _floats(x: Expr) -> Expr:
    if x.dtype not in dtypes.FLOATS:
        raise UnsupportedError(f"interpolating {x.dtype} images is not supported; use floats")
    return widened(x)


def _interpolated(kind: resampling.Filter, block: Builder, x: Expr, axis: _Axis) -> Expr:
    """Positions have the precision of the pixels, as PyTorch's do."""
    if axis.size == axis.length and axis.scale is None:
        return x
    x = _floats(x)
    pixel, step = iota(axis.size, x.dtype), axis.step(x.dtype)
    if kind is resampling.TRIANGLE:  # An axis that keeps its size is only copied.
        step = ops.where(axis.grows(1), 1, step)
    at = pixel * step if axis.align_corners else (pixel + 0.5) * step - 0.5
    return resampling.filtered(
        x, axis.number, at, kind.weight, int(kind.radius), repeats_edges=True
    )


def _antialiased(kind: resampling.Filter, block: Builder, x: Expr, axis: _Axis) -> Expr:
    x = _floats(x)
    step = ops.where(axis.grows(1), 1, axis.step(x.dtype))
    stretch = ops.maximum(step, 1)
    reach = block.read_size(ops.ceil(stretch * kind.radius).astype("int64"), "reach", signed=False)
    at = (iota(axis.size, x.dtype) + 0.5) * step - 0.5
    return resampling.filtered(x, axis.number, at, lambda d: kind.weight(d / stretch), reach)


def _axis(
    block: Builder, x: Expr, number: int, size: Size | None, factor: Number | None, aligns: bool
) -> _Axis:
    length = x.shape[number]
    scale = None if factor is None else as_tensor(factor, "float64")
    if size is None:
        size = (
            length if scale is None else resampling.scaled_length(block, length, scale, "float64")
        )
    if scale is not None and resampling.is_exact(length, scale, size):
        scale = None
    return _Axis(number, length, size, scale, aligns)


def _snapped(axes: Sequence[_Axis]) -> Iterator[_Axis]:
    """PyTorch's kernel for small images ignores the factor of an axis that stays or doubles."""
    is_small = size_value(sizes.less(axes[0].size + axes[1].size, 129), "bool")
    for axis in axes:
        scale = axis.scale
        for times in (1, 2) if scale is not None else ():
            scale = ops.where(ops.logical_and(is_small, axis.grows(times)), times, scale)
        yield axis._replace(scale=scale)


def _upsampling(name: str, method: _Method) -> None:
    """Only interpolating operators take `align_corners`. The factors follow, as a list in `vec`."""

    @converts(name, f"{name}.vec")
    def convert(block: Builder, /, x: Expr, output_size: Sequence[Size] | None, *rest: Any) -> Expr:
        aligns, *factors = (False, *rest) if "nearest" in name else rest
        if len(factors) == 1 and isinstance(factors[0], Sequence | None):
            factors = list(factors[0] or [None] * (x.rank - 2))
        axes = [
            _axis(block, x, 2 + at, output_size[at] if output_size else None, factor, aligns)
            for at, factor in enumerate(factors)
        ]
        for axis in _snapped(axes) if name == "upsample_nearest2d" else axes:
            x = method(block, x, axis)
        return x


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _upsampling(f"upsample_nearest{_count}d", partial(_nearest, 0))
    _upsampling(f"_upsample_nearest_exact{_count}d", partial(_nearest, 0.5))
    _upsampling(f"upsample_{_linear}{_count}d", partial(_interpolated, resampling.TRIANGLE))
_upsampling("upsample_bicubic2d", partial(_interpolated, resampling.cubic(-0.75)))
_upsampling("_upsample_bilinear2d_aa", partial(_antialiased, resampling.TRIANGLE))
_upsampling("_upsample_bicubic2d_aa", partial(_antialiased, resampling.cubic(-0.5)))
_upsampling("_upsample_lanczos2d_aa", partial(_antialiased, resampling.lanczos(3)))


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Expr, grid: Expr, method: int, padding: int, align_corners: bool) -> Expr:
    return sampling.grid_sample(
        x,
        move_axis(grid, -1, 1),
        method=("bilinear", "nearest", "bicubic")[method],
        layout=f"NC{spatial_letters(x.rank - 2)}",
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=align_corners,
    )


@converts("affine_grid_generator")
def affine_grid(theta: Expr, size: Sequence[Size], align_corners: bool) -> Expr:
    if align_corners:  # PyTorch puts the only point of an axis at 0, where Relay puts it at -1.
        is_spread = [sizes.less(1, length) for length in reversed(size[2:])]
        theta = theta * from_sizes([*is_spread, 1], [len(size) - 1]).astype(theta.dtype)
    grid = sampling.affine_grid(theta, size[2:], align_corners)
    return move_axis(grid, 1, -1)
