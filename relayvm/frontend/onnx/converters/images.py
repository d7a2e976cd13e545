"""Sampling images on grids, and trading their blocks for channels."""

from __future__ import annotations

from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import move_axis
from relayvm.ir.expr import Expr
from relayvm.ops.core import require_rank
from relayvm.ops.image import sampling
from relayvm.ops.nn import blocks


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
