"""Resizing images, sampling them on grids, and trading their blocks for channels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeGuard

import numpy as np

from relayvm import dtypes
from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder, as_condition
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant, move_axis
from relayvm.frontend.recipes.resampling import is_exact, scaled_length
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.core import normalize_axis, require_choice, require_rank
from relayvm.ops.creation import from_sizes, full
from relayvm.ops.helpers import checked_shape
from relayvm.ops.image import sampling
from relayvm.ops.image.resizing import NOTHING, resize
from relayvm.ops.indexing import take
from relayvm.ops.nn import blocks
from relayvm.sizes import Size, equal, product

_METHODS = {
    "nearest": "nearest_neighbor",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
}


@converts("GridSample")
def grid_sample(x: Expr, grid: Expr, *, align_corners: bool, mode: str, padding_mode: str) -> Expr:
    require_rank(grid, 3, "a grid", or_more=True)
    return sampling.grid_sample(
        x,
        move_axis(grid, -1, 1),
        method={"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode),
        padding_mode=padding_mode,
        align_corners=bool(align_corners),
    )


@converts("AffineGrid")
def affine_grid(block: Builder, /, theta: Expr, size: Expr, *, align_corners: bool) -> Expr:
    shape = block.read_sizes(size, signed=False)[2:]
    return move_axis(sampling.affine_grid(theta, shape, bool(align_corners)), 1, -1)


@converts("DepthToSpace")
def depth_to_space(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    return blocks.depth_to_space(x, blocksize, mode=mode)


@converts("SpaceToDepth")
def space_to_depth(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    return blocks.space_to_depth(x, blocksize, mode=mode)


def _by_scales(
    block: Builder, lengths: Sequence[Size], scales: Expr
) -> tuple[Sequence[Size], Expr]:
    """The new sizes, and the scales unless the sizes say all that they do."""
    scales = checked_shape(scales, (len(lengths),), "the scales")
    each = [block.emit(take(scales, constant(at, "int64"), 0)) for at in range(len(lengths))]
    # ONNX's own shape inference multiplies in float32.
    shape = [scaled_length(block, *pair, "float32") for pair in zip(lengths, each, strict=True)]
    return shape, NOTHING if all(map(is_exact, lengths, each, shape)) else scales


def _by_sizes(
    block: Builder, lengths: Sequence[Size], wanted: Expr, policy: str
) -> tuple[Sequence[Size], Expr]:
    require_choice(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy")
    wanted = checked_shape(wanted, (len(lengths),), "the sizes")
    if policy == "stretch":
        return block.read_sizes(wanted, "size", signed=False), NOTHING
    old = from_sizes(lengths, wanted.shape).astype("float64")
    pick = reduction.min_ if policy == "not_larger" else reduction.max_
    scale = pick(wanted.astype("float64") / old)
    new = elementwise.floor(old * scale + 0.5).astype("int64")
    return block.read_sizes(new, "size", signed=False), full(scale, wanted.shape)


def _is_given(vector: Expr | None) -> TypeGuard[Expr]:
    """Opset 11 leaves an input out by making it empty."""
    return vector is not None and vector.shape != (0,)


def _picked(vector: Expr, positions: Sequence[int]) -> Expr:
    return take(vector, constant(positions, "int64"), 0) if _is_given(vector) else vector


def _may_keep_sizes(factors: Expr) -> bool:
    if not isinstance(factors, Constant):
        return True
    return factors.data.size > 0 and bool(np.all((factors.data >= 1) & (factors.data < 2)))


@converts("Resize", since=11)
def resize_11(
    block: Builder,
    /,
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    antialias: bool = False,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Expr:
    require_choice(mode, list(_METHODS), "mode")
    axes = range(x.rank) if axes is None else [normalize_axis(axis, x.rank) for axis in axes]
    lengths = [x.shape[axis] for axis in axes]
    if _is_given(sizes):
        if isinstance(scales, Constant) and scales.data.size:
            raise ParseError("the scales and the sizes cannot both be given")
        shape, factors = _by_sizes(block, lengths, sizes, keep_aspect_ratio_policy)
    elif _is_given(scales):
        shape, factors = _by_scales(block, lengths, scales)
    else:
        raise ParseError("either the scales or the sizes must be given")

    changed = list(range(len(axes)))
    ends: Expr = NOTHING
    if coordinate_transformation_mode == "tf_crop_and_resize":
        ends = roi if _is_given(roi) else constant([0] * len(axes) + [1] * len(axes), "float32")
    elif isinstance(factors, Constant):
        ratios = factors.data if factors.data.size else np.ones(len(axes))
        changed = [at for at in changed if shape[at] != lengths[at] or ratios[at] != 1]
        factors = _picked(factors, changed)
    if ends is NOTHING and _may_keep_sizes(factors):
        # If no size changes, ONNX Runtime copies the input, whatever the scales are.
        is_same = product(map(equal, shape, lengths))
        factors = elementwise.where(as_condition(is_same), 1, factors)

    is_rounded = mode != "nearest" and x.dtype not in dtypes.FLOATS
    result = resize(
        x.astype("float32" if dtypes.itemsize(x.dtype) <= 2 else "float64") if is_rounded else x,
        factors,
        ends,
        size=[shape[at] for at in changed],
        axes=[axes[at] for at in changed],
        method=_METHODS[mode],
        coordinate_transformation_mode=coordinate_transformation_mode,
        rounding_method=nearest_mode,
        cubic_alpha=cubic_coeff_a,
        cubic_exclude=bool(exclude_outside),
        extrapolation_value=extrapolation_value,
        antialias=bool(antialias),
    )
    if not is_rounded:
        return result
    if mode == "cubic" or antialias:
        return elementwise.round_even(result).astype(x.dtype)
    # ONNX Runtime truncates here. The factor keeps a whole number from falling just short.
    return (result * (1 + 4 * float(np.finfo(result.dtype).eps))).astype(x.dtype)


@converts("Upsample", since=7)
def upsample(block: Builder, /, x: Expr, scales: Expr, *, mode: str) -> Expr:
    return resize_11(
        block,
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


@converts("Resize", since=10)
def resize_10(block: Builder, /, x: Expr, scales: Expr, *, mode: str) -> Expr:
    """Like Upsample, but the nearest pixel is rounded up on an axis that shrinks."""
    if mode != "nearest":
        return upsample(block, x, scales, mode=mode)
    scales = checked_shape(scales, (x.rank,), "the scales")
    steps = partial(resize_11, block, mode=mode, coordinate_transformation_mode="asymmetric")
    shrunk = block.emit(
        steps(x, None, block.emit(elementwise.minimum(scales, 1)), nearest_mode="ceil")
    )
    return steps(shrunk, None, block.emit(elementwise.maximum(scales, 1)), nearest_mode="floor")
