"""Non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.operands import constant, take_one
from relayvm.frontend.recipes.slicing import lengthened
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr, Tuple
from relayvm.ops import elementwise as ops
from relayvm.ops.core import require_rank
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.detection import keep_boxes
from relayvm.ops.helpers import checked_shape, in_dtype, in_shape, size_value, widened
from relayvm.ops.indexing import gather, take
from relayvm.ops.nn.padding import padded
from relayvm.ops.reduction import any_, argmax, prod, sum_
from relayvm.ops.shape import broadcast_to, expand_dims, transpose
from relayvm.ops.slices import split, strided_slice
from relayvm.ops.sorting import argsort
from relayvm.sizes import Size


def _limit(block: Builder, max_boxes: Expr) -> Size:
    return block.read_size(max_boxes, "limit", signed=False)


def _hard(
    block: Builder, boxes: Expr, scores: Expr, limit: Size, iou: Expr, min_score: Expr
) -> Expr:
    """The boxes that no better one overlaps by more than `iou`."""
    one_class = expand_dims(boxes, 0), expand_dims(scores, 0, 2)
    kept, count = block.fields(keep_boxes(*one_class, iou, min_score, limit))
    end = block.read_size(count, "kept", signed=False)
    found = strided_slice(in_shape(kept, kept.shape[2:]), [0], [end])
    return in_shape(found, [end]).astype("int32")


def _greedy(
    block: Builder,
    scores: Expr,
    limit: Size,
    min_score: Expr,
    decayed: Callable[[Expr, Expr], Expr],
) -> list[Expr]:
    """The boxes and their scores, where `decayed(scores, box)` follows each choice of a box."""

    def iterate(_: Size, state: Sequence[Expr]) -> Iteration:
        (left,) = state
        best = argmax(left)
        is_out = ops.logical_or(ops.equal(iota(left.shape[0], "int32"), best), left <= min_score)
        rest = ops.where(is_out, -math.inf, decayed(left, best))
        return Iteration([rest], [best, take(left, best)], any_(rest > min_score))

    start = ops.where(scores > min_score, scores, -math.inf)
    return loop(block, limit, [start], iterate, any_(start > min_score))[1]


def _soft(
    block: Builder, boxes: Expr, scores: Expr, limit: Size, min_score: Expr, sigma: Expr
) -> list[Expr]:
    corners = block.fields(split(checked_shape(boxes, (*scores.shape, 4), "the boxes"), 2, 1))
    low, high = block.emit(ops.minimum(*corners)), block.emit(ops.maximum(*corners))
    areas = block.emit(prod(high - low, 1))

    def decayed(left: Expr, best: Expr) -> Expr:
        sides = ops.minimum(high, take(high, best, 0)) - ops.maximum(low, take(low, best, 0))
        common = prod(ops.maximum(sides, 0), 1)
        iou = ops.where(common > 0, common / (areas + take(areas, best) - common), 0)
        return left * ops.exp(-0.5 / sigma * iou * iou)

    return _greedy(block, scores, limit, min_score, decayed)


def _checked_overlap(block: Builder, iou: Expr) -> Expr:
    fits = ops.logical_and(iou >= 0, iou <= 1)
    return block.checked(iou, fits, "iou_threshold must be between 0 and 1")


@converts("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
def suppress(
    block: Builder,
    /,
    boxes: Expr,
    scores: Expr,
    max_boxes: Expr,
    iou: Expr,
    min_score: Expr | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Expr]:
    min_score = constant(-math.inf, scores.dtype) if min_score is None else min_score
    limit = _limit(block, max_boxes)
    found = _hard(block, boxes, scores, limit, _checked_overlap(block, iou), min_score)
    count = from_sizes(found.shape, (), "int32")
    return [lengthened(found, limit) if pad_to_max_output_size else found, count]


@converts("NonMaxSuppression")
def suppress_v1(
    block: Builder, /, boxes: Expr, scores: Expr, max_boxes: Expr, *, iou_threshold: float
) -> Expr:
    return suppress(block, boxes, scores, max_boxes, constant(iou_threshold, "float32"))[0]


@converts("NonMaxSuppressionV5")
def suppress_v5(
    block: Builder,
    /,
    boxes: Expr,
    scores: Expr,
    max_boxes: Expr,
    iou: Expr,
    min_score: Expr,
    sigma: Expr,
    *,
    pad_to_max_output_size: bool,
) -> list[Expr]:
    """With a positive `sigma`, an overlap lowers a score instead, and `iou` plays no part."""
    limit, iou = _limit(block, max_boxes), _checked_overlap(block, iou)

    def hard() -> Expr:
        found = _hard(block, boxes, scores, limit, iou, min_score)
        return Tuple([found, take(scores, found, 0)])

    def soft() -> Expr:
        found, left = _soft(
            block, widened(boxes), widened(scores), limit, *map(widened, (min_score, sigma))
        )
        return Tuple([found, in_dtype(left, scores.dtype)])

    results = block.fields(block.branch(sigma > 0, soft, hard))
    count = from_sizes(results[0].shape, (), "int32")
    return [*(lengthened(x, limit) if pad_to_max_output_size else x for x in results), count]


@converts("NonMaxSuppressionWithOverlaps")
def suppress_by_table(
    block: Builder,
    /,
    overlaps: Expr,
    scores: Expr,
    max_boxes: Expr,
    threshold: Expr,
    min_score: Expr,
) -> Expr:
    overlaps = block.expect(overlaps, scores.shape * 2)

    def decayed(left: Expr, best: Expr) -> Expr:
        return ops.where(take(overlaps, best, 1) > threshold, -math.inf, left)

    return _greedy(block, scores, _limit(block, max_boxes), min_score, decayed)[0]


@converts("CombinedNonMaxSuppression")
def suppress_combined(
    block: Builder,
    /,
    boxes: Expr,
    scores: Expr,
    max_per_class: Expr,
    max_boxes: Expr,
    iou: Expr,
    min_score: Expr,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Expr]:
    """`boxes` is (batch, box, class or 1, 4), and `scores` is (batch, box, class)."""
    require_rank(boxes, 4, "boxes")
    require_rank(scores, 3, "scores")
    batch, count, classes = scores.shape
    limit, total = _limit(block, max_per_class), _limit(block, max_boxes)
    total = sizes.minimum(total, limit * classes) if pad_per_class else total
    rows = transpose(scores, [0, 2, 1])
    own = broadcast_to(transpose(boxes, [0, 2, 1, 3]), (batch, classes, count, 4))
    if boxes.shape[2] == 1:
        groups = take_one(boxes, 0, 2), rows
    else:
        each = batch * classes
        groups = in_shape(own, (each, count, 4)), in_shape(rows, (each, 1, count))
    kept, _ = block.fields(keep_boxes(*groups, _checked_overlap(block, iou), min_score, limit))
    kept = in_shape(kept, (batch, classes, kept.shape[2]))

    # Each kept box is numbered through all the classes, and -1 stands for none.
    first = expand_dims(iota(classes), 1) * size_value(count, "int64")
    numbers = in_shape(ops.where(kept < 0, -1, kept + first), (batch, classes * kept.shape[2]))
    numbers = padded(numbers, [(0, 0), (0, total)], -1)

    def looked_up(table: Expr, wanted: Expr, missing: float) -> Expr:
        """The missing value follows the others, where -1 finds it."""
        flat = in_shape(table, (batch, classes * count, *table.shape[3:]))
        widths = [(0, int(axis == 1)) for axis in range(flat.rank)]
        return take(padded(flat, widths, missing), wanted, 1, batch_dims=1, mode="raise")

    order = argsort(looked_up(rows, numbers, -math.inf), 1, is_ascend=False)
    best = in_shape(
        gather(numbers, strided_slice(order, [0], [total], axes=[1]), 1), (batch, total)
    )
    corners = looked_up(own, best, 0)
    kinds = ops.floor_divide(ops.maximum(best, 0), size_value(sizes.maximum(count, 1), "int64"))
    return [
        ops.clip(corners, 0, 1) if clip_boxes else corners,
        looked_up(rows, best, 0),
        kinds.astype("float32"),
        sum_((best >= 0).astype("int32"), 1),
    ]
