"""Non-maximum suppression: ONNX's, within each class, and Relay's, whose results are padded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relayvm import sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Lane, Reduce, Scalar, maximum, minimum, select
from relayvm.kernel.tensor import Tensor, unflatten
from relayvm.ops.core.operator import Floats, Integers, composite, op
from relayvm.ops.core.ranking import Ranking, sort_key
from relayvm.ops.core.requirements import require, require_choice, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank, require_shape
from relayvm.ops.creation import from_sizes
from relayvm.ops.dynamic import read_size
from relayvm.ops.elementwise import floor_divide, where
from relayvm.ops.image.sampling import working_dtype
from relayvm.ops.indexing import gather
from relayvm.ops.nn.padding import pad
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import expand_dims, reshape, stack
from relayvm.ops.sorting import argsort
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
    """`boxes` in the dtype that overlaps are measured in, which is float32 for half precision."""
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
    real, compared = working_dtype(boxes), working_dtype(scores, score_threshold)

    nest = NestBuilder()
    kept, counts = nest.output((*groups, room), "int64"), nest.output(groups, "int64")
    batch, kind = unflatten(nest.tasks(sizes.product(groups), 50 * length), groups)
    candidates = Ranking(nest, length, scores.dtype)
    with nest.loop(length) as position:
        score = scores[batch, kind, position]
        passes = score.astype(compared) > score_threshold[()].astype(compared)
        with nest.if_(passes if use_score_threshold else 1):
            candidates.append(sort_key(score, ascending=False), position)
    candidates.sort()

    max_overlap = nest.let(maximum(iou_threshold[()].astype(real), 0))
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
            covers = nest.let((count > at) & (overlap(box, other) > max_overlap))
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


_NO_LIMIT = np.int64(2**63 - 1)


@composite(
    "vision.select_boxes",
    reference=lambda boxes, scores, limit, iou, min_score, **attrs: _list_boxes_reference(
        _keep_boxes_reference(boxes, scores, iou, min_score, int(limit), **attrs)[0]
    ),
    samples=[
        case("f32[b, n, 4]", "f32[b, c, n]", "i64[] in 2..9", np.float32(0.1), np.float32(0)),
        case(
            *("f32[1, n, 4] in 0..3", "f32[1, 2, n]", _NO_LIMIT, "f32[] in 0..1", "f32[]"),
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


def _require_columns(data: Tensor, id_index: int, *columns: int) -> None:
    require_rank(data, 3, "data")
    for column in (max(id_index, 0), *columns):
        message = f"has no column {column} in rows of {{}}"
        require((column >= 0) & (data.shape[2] > column), message, data.shape[2])


def _only(tensor: Tensor, what: str) -> Scalar:
    same_size(tensor.size, 1, f"numbers of {what}")
    return tensor[(0,) * tensor.rank]


def _blank(nest: NestBuilder, output: Buffer, batch: Size) -> None:
    with nest.loops(output.shape[1:]) as index:
        nest.store(output, (batch, *index), -1)


def _copy_row(
    nest: NestBuilder, data: Tensor, output: Buffer, batch: Size, row: Size, to: Size
) -> None:
    with nest.loop(data.shape[2]) as column:
        nest.store(output, (batch, to, column), data[batch, row, column])


def _valid_counts_reference(
    data: Array, score_threshold: Array, id_index: int, score_index: int
) -> list[Array]:
    is_valid = data[..., score_index] > score_threshold.astype(data.dtype).item()
    if id_index >= 0:
        is_valid &= data[..., id_index] >= 0
    order = np.argsort(~is_valid, stable=True)
    is_valid = np.take_along_axis(is_valid, order, 1)
    rows = np.take_along_axis(data, order[..., None], 1)
    return [is_valid.sum(1), np.where(is_valid[..., None], rows, -1), np.where(is_valid, order, -1)]


@op(
    "vision.get_valid_counts",
    reference=_valid_counts_reference,
    samples=[
        case("f32[b, n, 6]", "f32[] in -1..0"),
        case("f32[2, n, 5]", np.float32(0), id_index=-1, score_index=0),
    ],
)
def get_valid_counts(
    data: Floats, score_threshold: Floats, *, id_index: int = 0, score_index: int = 1
) -> list[Tensor]:
    """The number of valid rows in each batch, those rows, and their indices, padded with -1.

    A row is valid if its score is above the threshold and its class, if any, is not negative.
    """
    _require_columns(data, id_index, score_index)
    threshold = _only(score_threshold, "thresholds").astype(data.dtype)
    nest = NestBuilder()
    counts, rows = nest.output(data.shape[:1], "int32"), nest.output(data.shape, data.dtype)
    indices = nest.output(data.shape[:2], "int32")
    batch = nest.tasks(data.shape[0], cost=2 * sizes.product(data.shape[1:]))
    _blank(nest, rows, batch)
    _blank(nest, indices, batch)
    count = nest.variable(0)
    with nest.loop(data.shape[1]) as row:
        has_class = data[batch, row, id_index] >= 0 if id_index >= 0 else True
        with nest.if_((data[batch, row, score_index] > threshold) & has_class):
            _copy_row(nest, data, rows, batch, row, nest.index(count))
            nest.store(indices, (batch, nest.index(count)), row)
            nest.assign(count, count + 1)
    nest.store(counts, batch, count.astype("int32"))
    return [nest.result(output) for output in (counts, rows, indices)]


def _survivors(rows: Array, max_kept: int, threshold: float, **attrs: Any) -> list[tuple[int, int]]:
    """The rank and the index of each row of one batch that is kept."""
    if not threshold > 0:
        return list(enumerate(range(len(rows))))
    scores, corners = rows[:, attrs["score_index"]], rows[:, attrs["coord_start"] :][:, :4]
    classes = rows[:, attrs["id_index"]] if attrs["id_index"] >= 0 else np.zeros(len(rows))
    order = np.lexsort((-scores, ~np.isnan(scores))).tolist()
    kept: list[tuple[int, int]] = []
    for rank, row in enumerate(order[: attrs["top_k"]] if attrs["top_k"] > 0 else order):
        scored = [other for _, other in kept if scores[other] > 0]
        rivals = [r for r in scored if attrs["force_suppress"] or classes[r] == classes[row]]
        overlaps = [overlap_reference(corners[row], corners[r]) for r in rivals if classes[r] >= 0]
        if len(scored) != max_kept and not (
            scores[row] > 0 and any(x >= threshold for x in overlaps)
        ):
            kept.append((rank, row))
    return kept


def _suppression_reference(
    data: Array, valid_count: Array, indices: Array, max_kept: Array, threshold: Array, **attrs: Any
) -> Any:
    rows, found = np.full_like(data, -1), np.full(indices.shape, -1)
    counts = np.zeros((len(data), 1))
    for batch, count in enumerate(np.maximum(valid_count, 0)):
        kept = _survivors(data[batch, :count], max_kept.item(), threshold.item(), **attrs)
        for place, (rank, row) in enumerate(kept):
            rows[batch, place if attrs["invalid_to_bottom"] else rank] = data[batch, row]
            found[batch, place] = indices[batch, row]
        counts[batch] = len(kept)
    return (found, counts) if attrs["return_indices"] else rows


_DETECTIONS = ("f32[b, n, 6] in -1..3", "i32[b] in 5..25", "i32[b, n] in 0..99")


@op(
    "vision.non_max_suppression",
    reference=_suppression_reference,
    samples=[
        case(*_DETECTIONS, np.int32(-1), np.float32(0.1), force_suppress=True),
        case(*_DETECTIONS, "i32[] in 2..5", np.float32(0.1), id_index=-1, return_indices=False),
        case(*_DETECTIONS, np.int32(-1), "f32[] in -1..0"),
        case(
            *(*_DETECTIONS, np.int32(-1), np.float32(0.05)),
            top_k=6,
            id_index=-1,
            return_indices=False,
            invalid_to_bottom=True,
        ),
        case(
            np.array([[[0, 0.5, 0, 0, 2, 2], [1, 0.7, 0, 0, 2, 2], [0, 0.9, 0, 0, 2, 1]]], "f4"),
            *(np.array([3]), "i32[1, 3] in 0..99", np.int32(-1), np.float32(0.5)),
        ),
    ],
)
def non_max_suppression(
    data: Floats,
    valid_count: Integers,
    indices: Integers,
    max_output_size: Integers,
    iou_threshold: Floats,
    *,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Tensor | list[Tensor]:
    """Sorts the valid rows by score, and drops each that a kept row of its class overlaps.

    A row is dropped at an overlap of `iou_threshold` or more, by any class with `force_suppress`.
    One whose score is not positive takes no part, and a threshold that is not positive keeps all
    rows in their order. The result is the kept `indices` and their number, or else the rows. What
    was dropped is -1.
    """
    _require_columns(data, id_index, score_index, coord_start, coord_start + 3)
    batches, length, _ = data.shape
    require_shape(valid_count, [batches], "counts")
    require_shape(indices, [batches, length], "indices")
    real = working_dtype(data)
    threshold = _only(iou_threshold, "thresholds").astype(real)
    max_kept = select(threshold > 0, _only(max_output_size, "limits").astype("int64"), -1)

    nest = NestBuilder()
    batch = nest.tasks(batches, cost=200 * length)
    shape, dtype = (indices.shape, "int32") if return_indices else (data.shape, data.dtype)
    result = nest.output(shape, dtype)
    _blank(nest, result, batch)

    def box_at(row: Size) -> Box:
        return read_box(nest, [data[batch, row, coord_start + c].astype(real) for c in range(4)])

    def class_at(row: Size) -> Scalar:
        return data[batch, row, id_index] if id_index >= 0 else scalar.as_scalar(0, data.dtype)

    order = Ranking(nest, length, data.dtype)
    with nest.loop(nest.index(scalar.minimum(valid_count[batch].astype("int64"), length))) as row:
        key = sort_key(data[batch, row, score_index], ascending=False)
        order.append(select(threshold > 0, key, 0), row)
    order.sort()
    if top_k > 0:
        best = scalar.minimum(order.count, top_k)
        nest.assign(order.count, select(threshold > 0, best, order.count))

    rivals = nest.scratch([length], "int64")
    rank, scored, count = (nest.variable(0) for _ in range(3))
    with nest.while_((rank < order.count) & ~scalar.equal(scored, max_kept)):
        chosen = order.position(rank)
        box, is_covered = box_at(chosen), nest.variable(0, "bool")
        takes_part = nest.let((threshold > 0) & (data[batch, chosen, score_index] > 0))
        with nest.if_(takes_part), nest.loop(nest.index(scored)) as k:
            rival = nest.index(rivals[k])
            is_alike = scalar.equal(class_at(rival), class_at(chosen)) | force_suppress
            with nest.if_((class_at(rival) >= 0) & is_alike & ~is_covered):
                nest.assign(is_covered, overlap(box, box_at(rival)) >= threshold)
        with nest.if_(~is_covered):
            if return_indices:
                nest.store(result, (batch, nest.index(count)), indices[batch, chosen].astype(dtype))
            else:
                place = nest.index(count if invalid_to_bottom else rank)
                _copy_row(nest, data, result, batch, chosen, place)
            nest.store(rivals, nest.index(scored), chosen)
            nest.assign(scored, scored + takes_part.astype("int64"))
            nest.assign(count, count + 1)
        nest.assign(rank, rank + 1)

    if not return_indices:
        return nest.result(result)
    counts = nest.output((batches, 1), "int32")
    nest.store(counts, (batch, 0), count.astype("int32"))
    return [nest.result(result), nest.result(counts)]


def _all_class_reference(
    boxes: Array, scores: Array, max_kept: Array, iou: Array, min_score: Array, output_format: str
) -> Sequence[Any]:
    batches, classes, length = scores.shape
    limit = length if max_kept.item() < 0 else max_kept.item()
    iou = np.asarray(np.inf if iou.item() < 0 else iou.item())
    kept, counts = keep_boxes.reference(boxes, scores, iou, min_score.item(), limit, False, True)
    rows = list_boxes.reference(kept)
    if output_format == "onnx":
        return np.pad(rows, [(0, scores.size - len(rows)), (0, 0)]), [len(rows)]
    pairs, values = np.zeros((batches, classes * length, 2)), np.zeros((batches, classes * length))
    for batch, count in enumerate(counts.sum(1)):
        own = rows[rows[:, 0] == batch]
        pairs[batch, :count], values[batch, :count] = own[:, 1:], scores[tuple(own.T)]
    return pairs, values, counts.sum(1)


def _by_batch(block: BlockBuilder, kept: Expr, scores: Expr) -> list[Expr]:
    """Each batch's kept (class, box) pairs and their scores, moved to the front."""
    batches, classes, length = scores.shape
    flat = [batches, classes * length]
    padded = pad(kept, -1, [(0, 0), (0, 0), (0, length - kept.shape[2])])
    slots = block.emit(reshape(padded, flat, allowzero=True))
    order = block.emit(argsort(slots < 0, dtype="int64"))
    moved = block.emit(gather(slots, order, axis=1))
    kinds = where(moved < 0, 0, floor_divide(order, from_sizes([length])))
    found = where(moved < 0, 0, moved)
    values = gather(reshape(scores, flat, True), kinds * from_sizes([length]) + found, axis=1)
    return [stack([kinds, found], -1), where(moved < 0, 0, values)]


_CLASSES = ("f32[b, n, 4]", "f32[b, c, n]")


@composite(
    "vision.all_class_non_max_suppression",
    reference=_all_class_reference,
    samples=[
        case(*_CLASSES, "i32[] in 1..4", np.float32(0.1), np.float32(0)),
        case(*_CLASSES, np.int32(-1), np.float32(-1), np.float32(-1)),
        case(*_CLASSES, np.int32(3), "f32[] in 0..1", np.float32(0), output_format="tensorflow"),
    ],
)
def all_class_non_max_suppression(
    block: BlockBuilder,
    /,
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Expr,
    iou_threshold: Expr,
    score_threshold: Expr,
    *,
    output_format: str = "onnx",
) -> list[Expr]:
    """`vision.select_boxes`, padded with 0. A negative limit or `iou_threshold` means none.

    Format "onnx" gives rows (batch, class, box) and their number. Format "tensorflow" gives each
    batch's rows (class, box), their scores, and their number.
    """
    require_choice(output_format, ("onnx", "tensorflow"), "format")
    require_rank(scores, 3, "scores")
    max_kept = read_size(block, max_output_boxes_per_class, "limit")
    iou, min_score = reshape(iou_threshold, ()), reshape(score_threshold, ())
    limit = sizes.select(max_kept < 0, scores.shape[2], max_kept)
    found = block.emit(keep_boxes(boxes, scores, where(iou < 0, np.inf, iou), min_score, limit))
    kept, counts = (block.emit(TupleGetItem(found, field)) for field in range(2))
    if output_format == "tensorflow":
        return [*_by_batch(block, kept, scores), sum_(counts, 1)]
    rows = block.emit(list_boxes(kept))
    unused = sizes.product(scores.shape) - rows.shape[0]
    padded = reshape(pad(rows, 0, [(0, unused), (0, 0)]), [sizes.product(scores.shape), 3], True)
    return [padded, expand_dims(sum_(counts), 0)]
