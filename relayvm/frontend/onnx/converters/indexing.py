"""Operators whose indices come from data, or that find indices in it."""

from __future__ import annotations

from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.operands import as_scalar, constant
from relayvm.frontend.onnx.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import detection, indexing, scatter, sorting
from relayvm.ops.shape import transpose


@converts("Gather")
def gather(data: Expr, indices: Expr, *, axis: int) -> Expr:
    return indexing.take(data, indices, axis=axis, mode="raise")


@converts("GatherElements")
def gather_elements(data: Expr, indices: Expr, *, axis: int) -> Expr:
    return indexing.gather(data, indices, axis=axis)


def _coordinates_first(indices: Expr) -> Expr:
    """ONNX lists coordinates along the last axis, and Relay along the first."""
    return transpose(indices, (-1, *range(indices.rank - 1)))


@converts("GatherND")
def gather_nd(data: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return indexing.gather_nd(data, _coordinates_first(indices), batch_dims=batch_dims)


@converts("ScatterND")
def scatter_nd(data: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    mode = "update" if reduction == "none" else reduction
    return scatter.scatter_nd(data, _coordinates_first(indices), updates, mode=mode)


@converts("NonZero")
def non_zero(x: Expr) -> Expr:
    return transpose(indexing.argwhere(x, "int64"))


@converts("TopK")
def top_k(
    block: Builder, /, x: Expr, k: Expr, *, axis: int, largest: bool = True, sorted: bool = True
) -> Expr:
    """The result is always sorted, which is one of the orders that `sorted=0` allows."""
    count = block.read_size(k, "k", signed=False)
    return sorting.topk(x, count, axis, is_ascend=not largest, dtype="int64", allowzero=True)


@converts("NonMaxSuppression")
def non_max_suppression(
    boxes: Expr,
    scores: Expr,
    limit: Expr | None = None,
    iou_threshold: Expr | None = None,
    score_threshold: Expr | None = None,
    *,
    center_point_box: bool,
) -> Expr:
    zero = constant(0, "float32")
    return detection.select_boxes(
        boxes,
        scores,
        as_scalar(limit or constant(0, "int64")),
        as_scalar(iou_threshold or zero),
        as_scalar(score_threshold or zero),
        center_point_box=bool(center_point_box),
        use_score_threshold=score_threshold is not None,
    )
