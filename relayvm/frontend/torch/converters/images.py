"""Resizing images, and sampling them on grids."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from relayvm import dtypes, sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis, with_shape
from relayvm.frontend.precision import widened
from relayvm.frontend.recipes import resampling
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.image import grids
from relayvm.ops.image.resizing import NOTHING, resize
from relayvm.ops.nn.composing import size_value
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
    step = axis.step("float32")
    if axis.scale is not None and x.rank == 4 and not offset:
        # Here PyTorch ignores the factor if the size stays the same or doubles.
        for times in (1, 2):
            step = ops.where(axis.grows(times), 1 / times, step)
    pixels = (iota(axis.size, "float32") + offset) * step
    return resampling.nearest(x, axis.number, pixels, is_even=axis.scale is None)


def _floats(x: Expr) -> Expr:
    if x.dtype not in dtypes.FLOATS:
        raise UnsupportedError(f"interpolating {x.dtype} images is not supported; use floats")
    return widened(x)


def _interpolated(method: str, block: Builder, x: Expr, axis: _Axis) -> Expr:
    scale = None if axis.align_corners else axis.scale
    if scale is not None and method == "linear":  # An axis that keeps its size is only copied.
        scale = ops.where(axis.grows(1), 1, scale)
    return resize(
        _floats(x),
        NOTHING if scale is None else with_shape(scale, [1]),
        NOTHING,
        size=[axis.size],
        axes=[axis.number],
        method=method,
        coordinate_transformation_mode="align_corners" if axis.align_corners else "half_pixel",
        cubic_alpha=-0.75,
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


def _upsampling(name: str, method: _Method) -> None:
    """Only those that interpolate take `align_corners`. The factors follow, as a list in `vec`."""

    @converts(name, f"{name}.vec")
    def convert(block: Builder, /, x: Expr, output_size: Sequence[Size] | None, *rest: Any) -> Expr:
        aligns, *factors = (False, *rest) if "nearest" in name else rest
        if len(factors) == 1 and isinstance(factors[0], Sequence | None):
            factors = factors[0] or [None] * (x.rank - 2)
        for at, factor in enumerate(factors):
            size = output_size[at] if output_size else None
            x = method(block, x, _axis(block, x, 2 + at, size, factor, aligns))
        return x


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _upsampling(f"upsample_nearest{_count}d", partial(_nearest, 0))
    _upsampling(f"_upsample_nearest_exact{_count}d", partial(_nearest, 0.5))
    _upsampling(f"upsample_{_linear}{_count}d", partial(_interpolated, "linear"))
_upsampling("upsample_bicubic2d", partial(_interpolated, "cubic"))
_upsampling("_upsample_bilinear2d_aa", partial(_antialiased, resampling.TRIANGLE))
_upsampling("_upsample_bicubic2d_aa", partial(_antialiased, resampling.cubic(-0.5)))
_upsampling("_upsample_lanczos2d_aa", partial(_antialiased, resampling.lanczos(3)))


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Expr, grid: Expr, method: int, padding: int, align_corners: bool) -> Expr:
    return grids.grid_sample(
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
    grid = grids.affine_grid(theta, size[2:], align_corners)
    return move_axis(grid, 1, -1)
