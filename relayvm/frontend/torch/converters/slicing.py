"""Slicing, splitting and joining, and the diagonals and triangles of matrices."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes import slicing
from relayvm.frontend.recipes.reshaping import expanded, inverse, permuted
from relayvm.frontend.recipes.slicing import FAR
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import as_tensor, cast
from relayvm.ir.expr import Expr
from relayvm.ops import creation, slices
from relayvm.ops import shape as ops
from relayvm.ops.core import normalize_axis
from relayvm.ops.helpers import in_dtype
from relayvm.sizes import Size


def _bounds(start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size, Size]:
    is_open = end is None or (isinstance(end, int) and end >= FAR)
    return 0 if start is None else start, FAR if end is None or is_open else end, step


@converts("slice.Tensor")
def slice_(
    node: Node, /, x: Expr, dim: int, start: Size | None, end: Size | None, step: Size
) -> Expr:
    start, end, step = _bounds(start, end, step)
    if (start, end, step) == (0, FAR, 1):
        return x
    if step == 1 and _is_unclamped(node, dim):
        return slicing.narrow(x, dim, start, end - start)
    return slices.strided_slice(x, [start], [end], [step], [dim])


def _is_unclamped(node: Node, dim: int) -> bool:
    """Whether the program was exported on the terms that a symbolic end lies within the axis."""
    start, end = (
        bound.meta["val"] if isinstance(bound, torch.fx.Node) else bound
        for bound in [*node.fx.args, None, None, None][2:4]
    )
    length = node.fx.meta["val"].shape[dim]
    if not (isinstance(end, torch.SymInt) and isinstance(length, torch.SymInt)):
        return False
    if isinstance(start, torch.SymInt):
        first = start.node.expr
        return bool(first.is_nonnegative and end.node.expr - first == length.node.expr)
    return (start or 0) >= 0 and bool(end.node.expr - (start or 0) == length.node.expr)


@converts("narrow")
def narrow(x: Expr, dim: int, start: Size, length: Size) -> Expr:
    return slicing.narrow(x, dim, start + (start < 0) * x.shape[dim], length)


@converts("select.int")
def select(x: Expr, dim: int, index: Size) -> Expr:
    return take_one(x, index, dim)


@converts("slice_scatter")
def slice_scatter(
    x: Expr, source: Expr, dim: int, start: Size | None, end: Size | None, step: Size
) -> Expr:
    bounds = [(0, FAR, 1)] * normalize_axis(dim, x.rank) + [_bounds(start, end, step)]
    return slices.set_slice(x, cast(source, x.dtype), *zip(*bounds, strict=True))


@converts("select_scatter")
def select_scatter(x: Expr, source: Expr, dim: int, index: Size) -> Expr:
    axis = normalize_axis(dim, x.rank)
    row = ops.expand_dims(expanded(source, x.shape[:axis] + x.shape[axis + 1 :]), axis)
    end = sizes.select(sizes.equal(index, -1), FAR, index + 1)
    return slice_scatter(x, row, axis, index, end, 1)


@converts("cat", "concat", "concatenate")
def cat(node: Node, /, parts: Sequence[Expr], dim: int) -> Expr:
    """An empty vector may stand among tensors of any rank."""
    kept = [part for part in parts if part.shape != (0,)] or parts[:1]
    return slicing.concatenate([in_dtype(part, node.dtype) for part in kept], dim)


@converts("stack")
def stack(node: Node, /, parts: Sequence[Expr], dim: int) -> Expr:
    return ops.stack([in_dtype(part, node.dtype) for part in parts], dim)


@converts("split_with_sizes")
def split_with_sizes(block: Builder, /, x: Expr, lengths: Sequence[Size], dim: int) -> Expr:
    return slicing.split(block, x, lengths, dim)


@converts("split.Tensor")
def split(block: Builder, node: Node, /, x: Expr, length: Size, dim: int) -> Expr:
    count = len(node.fx.meta["val"])
    last = x.shape[dim] - (count - 1) * length
    fits = (last <= length) & (last >= int(count > 1))
    x = block.checked(x, fits, f"the program was exported for sizes that give {count} parts")
    return block.emit(slices.split(x, [length * part for part in range(1, count)], dim))


@converts("chunk")
def chunk(block: Builder, node: Node, /, x: Expr, chunks: int, dim: int) -> Expr:
    if x.shape[dim] == 0:
        return block.emit(slices.split(x, chunks, dim))
    return split(block, node, x, sizes.ceil_divide(x.shape[dim], chunks), dim)


@converts("unbind.int")
def unbind(block: Builder, node: Node, /, x: Expr, dim: int) -> list[Expr]:
    return slicing.unstack(block, x, len(node.fx.meta["val"]), dim)


@converts("tril")
def tril(x: Expr, diagonal: Size) -> Expr:
    return slices.trilu(x, as_tensor(diagonal, "int64"), upper=False)


@converts("triu")
def triu(x: Expr, diagonal: Size) -> Expr:
    return slices.trilu(x, as_tensor(diagonal, "int64"), upper=True)


def _matrices_last(rank: int, dim1: int, dim2: int) -> list[int]:
    named = [normalize_axis(dim, rank) for dim in (dim1, dim2)]
    return [*(axis for axis in range(rank) if axis not in named), *named]


@converts("diagonal")
def diagonal(x: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    return slicing.diagonal(permuted(x, _matrices_last(x.rank, dim1, dim2)), offset)


def _with_diagonal(matrices: Expr, values: Expr, offset: int, order: list[int]) -> Expr:
    if values.shape[-1] != 0:
        matrices = slices.matrix_set_diag(matrices, values, offset, offset)
    return permuted(matrices, inverse(order))


@converts("diagonal_scatter")
def diagonal_scatter(x: Expr, source: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    order = _matrices_last(x.rank, dim1, dim2)
    return _with_diagonal(permuted(x, order), cast(source, x.dtype), offset, order)


@converts("diag_embed")
def diag_embed(x: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    side = x.shape[-1] + abs(offset)
    blank = creation.zeros([*x.shape[:-1], side, side], x.dtype)
    return _with_diagonal(blank, x, offset, _matrices_last(blank.rank, dim1, dim2))
