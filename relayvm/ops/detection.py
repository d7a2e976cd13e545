"""Non-maximum suppression within each class, with ONNX's meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relayvm import sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.kernel.scalar import Lane, Reduce, maximum, minimum
from relayvm.ops.core import (
    Array,
    Floats,
    Integers,
    NestBuilder,
    Scalar,
    Tensor,
    case,
    composite,
    op,
    require_rank,
    same_size,
    select,
    unflatten,
)
from relayvm.ops.core.ranking import Ranking, sort_key
from relayvm.ops.shape import reshape
from relayvm.sizes import Size


class Box(NamedTuple):
    top: Scalar
    left: Scalar
    bottom: Scalar
    right: Scalar
    area: Scalar


def read_box(nest: NestBuilder, numbers: Sequence[Scalar], *, centered: bool = False) -> Box:
    """The box with two opposite corners, or else with a centre and two sides."""
    y, x, far_y, far_x = numbers
    if centered:
        edges = [y - far_y / 2, x - far_x / 2, y + far_y / 2, x + far_x / 2]
    else:
        edges = [minimum(y, far_y), minimum(x, far_x), maximum(y, far_y), maximum(x, far_x)]
    top, left, bottom, right = map(nest.let, edges)
    return Box(top, left, bottom, right, nest.let((bottom - top) * (right - left)))


def overlap(a: Box, b: Box) -> Scalar:
    """Intersection over union. It is NaN if both boxes are empty."""
    height = maximum(minimum(a.bottom, b.bottom) - maximum(a.top, b.top), 0)
    width = maximum(minimum(a.right, b.right) - maximum(a.left, b.left), 0)
    return height * width / (a.area + b.area - height * width)


def _measurable(boxes: Array) -> Array:
    """Half precision is measured in float32."""
    return boxes.astype(np.promote_types(boxes.dtype, np.float32))


def overlap_reference(a: Array, b: Array) -> Any:
    (a_low, a_high), (b_low, b_high) = (np.sort(_measurable(x).reshape(2, 2), 0) for x in (a, b))
    common = np.prod(np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0))
    return common / (np.prod(a_high - a_low) + np.prod(b_high - b_low) - common)


def _keep_boxes_reference(
    boxes: Array,
    scores: Array,
    iou_threshold: Array,
    score_threshold: Array,
    limit: int,
    center_point_box: bool,
    use_score_threshold: bool,
) -> tuple[Array, Array]:
    if center_point_box:
        boxes = _measurable(boxes)
        centers, halves = boxes[..., :2], np.maximum(boxes[..., 2:], 0) / 2
        boxes = np.concatenate([centers - halves, centers + halves], -1)
    kept = np.full((*scores.shape[:2], np.clip(limit, 0, scores.shape[2])), -1)
    for batch, kind in np.ndindex(scores.shape[:2]):
        row, corners, chosen = scores[batch, kind], boxes[batch], list[int]()
        for box in np.lexsort((-row, ~np.isnan(row))):
            overlaps = (overlap_reference(corners[box], corners[other]) for other in chosen)
            if len(chosen) == kept.shape[2] or any(x > max(iou_threshold, 0) for x in overlaps):
                continue
            if row[box] > score_threshold or not use_score_threshold:
                chosen.append(box)
        kept[batch, kind, : len(chosen)] = chosen
    return kept, (kept >= 0).sum(-1)


@op(
    "vision.keep_boxes",
    reference=_keep_boxes_reference,
    samples=[
        case("f32[b, n, 4]", "f32[b, c, n]", np.float32(0.2), "f32[] in -1..0", limit=4),
        case("f32[1, n, 4]", "f32[1, 2, n]", "f32[] in 0..1", "f32[]", limit=99),
    ],
)
def keep_boxes(
    boxes: Floats,
    scores: Floats,
    iou_threshold: Floats,
    score_threshold: Floats,
    *,
    limit: Size,
    center_point_box: bool = False,
    use_score_threshold: bool = True,
) -> list[Tensor]:
    """For each batch and class, the boxes that `vision.select_boxes` keeps, and their number.

    The rows of boxes are padded with -1.
    """
    require_rank(boxes, 3, "boxes")
    require_rank(scores, 3, "scores")
    require_rank(iou_threshold, 0, "an overlap threshold")
    require_rank(score_threshold, 0, "a score threshold")
    same_size(boxes.shape[0], scores.shape[0], "batch sizes")
    same_size(boxes.shape[2], 4, "numbers of coordinates")
    length = same_size(boxes.shape[1], scores.shape[2], "numbers of boxes and scores")
    groups, room = scores.shape[:2], sizes.clamp(limit, 0, length)
    real = "float64" if boxes.dtype == "float64" else "float32"

    nest = NestBuilder()
    kept, counts = nest.output((*groups, room), "int64"), nest.output(groups, "int64")
    batch, kind = unflatten(nest.tasks(sizes.product(groups), 50 * length), groups)
    candidates = Ranking(nest, length, scores.dtype)
    with nest.loop(length) as position:
        score = scores[batch, kind, position]
        passes = score.astype(score_threshold.dtype) > score_threshold[()]
        with nest.if_(passes if use_score_threshold else 1):
            candidates.append(sort_key(score, ascending=False), position)
    candidates.sort()

    most_overlap = nest.let(maximum(iou_threshold[()].astype(real), 0))
    lane = Lane(8)  # A box meets this many rivals at once, so the last step reads past the end.
    kept_boxes = nest.scratch((len(Box._fields), room + lane.width), real)
    count, rank = nest.variable(0), nest.variable(0)
    with nest.while_((rank < candidates.count) & (count < room)):
        chosen = candidates.position(rank)
        numbers = [boxes[batch, chosen, c].astype(real) for c in range(4)]
        box = read_box(nest, numbers, centered=center_point_box)
        is_covered, rival = nest.variable(0, "bool"), nest.variable(0)
        with nest.while_(~is_covered & (rival < count)):
            at = nest.index(rival) + lane
            other = Box(*(kept_boxes[field, at] for field in range(len(box))))
            covers = nest.let((count > at) & (overlap(box, other) > most_overlap))
            nest.assign(is_covered, Reduce("or", (lane,), covers, "bool"))
            nest.assign(rival, rival + lane.width)
        with nest.if_(~is_covered):
            end = nest.index(count)
            for field, value in enumerate(box):
                nest.store(kept_boxes, (field, end), value)
            nest.store(kept, (batch, kind, end), chosen)
            nest.assign(count, count + 1)
        nest.assign(rank, rank + 1)

    nest.store(counts, (batch, kind), count)
    with nest.loop(room, start=nest.index(count)) as unused:
        nest.store(kept, (batch, kind, unused), -1)
    return [nest.result(kept), nest.result(counts)]


def _list_boxes_reference(kept: Array) -> Array:
    is_kept = np.logical_and.accumulate(kept >= 0, -1)
    return np.column_stack([np.argwhere(is_kept)[:, :2], kept[is_kept]])


@op("vision.list_boxes", reference=_list_boxes_reference, samples=[case("i64[b, 2, n] in -1..9")])
def list_boxes(kept: Integers) -> Tensor:
    """A row (batch, class, box) for each box of `vision.keep_boxes`, up to the padding."""
    require_rank(kept, 3, "boxes")
    nest = NestBuilder()
    found, rows = nest.output((kept.size, 3), kept.dtype), nest.output((), "int64")
    count = nest.variable(0)
    with nest.loops(kept.shape[:2]) as group:
        rank = nest.variable(0)
        with nest.while_(rank < kept.shape[2]):
            box = nest.let(kept[(*group, nest.index(rank))])
            nest.assign(rank, select(box < 0, kept.shape[2], rank + 1))
            with nest.if_(box >= 0):
                for column, value in enumerate((*group, box)):
                    nest.store(found, (nest.index(count), column), value)
                nest.assign(count, count + 1)
    nest.store(rows, (), count)
    return nest.result(found, rows=rows)


@composite(
    "vision.select_boxes",
    reference=lambda boxes, scores, limit, iou, least, **attrs: _list_boxes_reference(
        _keep_boxes_reference(boxes, scores, iou, least, int(limit), **attrs)[0]
    ),
    samples=[
        case("f32[b, n, 4]", "f32[b, c, n]", "i64[] in 2..9", np.float32(0.1), np.float32(0)),
        case(
            *(
                "f32[1, n, 4] in 0..3",
                "f32[1, 2, n]",
                np.int64(2**63 - 1),
                "f32[] in 0..1",
                "f32[]",
            ),
            center_point_box=True,
            use_score_threshold=False,
        ),
    ],
)
def select_boxes(
    block: BlockBuilder,
    /,
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Expr,
    iou_threshold: Expr,
    score_threshold: Expr,
    *,
    center_point_box: bool = False,
    use_score_threshold: bool = True,
) -> Expr:
    """ONNX's NonMaxSuppression: an int64 row (batch, class, box) for each box that is kept.

    `boxes` is (batch, box, 4) and `scores` is (batch, class, box). From the highest score down, a
    box is kept if its score is above `score_threshold`, and no kept box of its class overlaps it by
    more than `iou_threshold`.
    """
    (limit,) = block.read_sizes(reshape(max_output_boxes_per_class, ()), "limit")
    found = keep_boxes(
        boxes, scores, iou_threshold, score_threshold, limit, center_point_box, use_score_threshold
    )
    return list_boxes(TupleGetItem(found, 0))
