"""Loss functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.kernel import scalar
from relayvm.ops.core import (
    Array,
    Floats,
    Index,
    Integers,
    Scalar,
    Tensor,
    as_index,
    case,
    checked,
    composite,
    compute,
    guard,
    op,
    require_choice,
    require_rank,
    same_size,
)
from relayvm.ops.elementwise import log
from relayvm.ops.helpers import checked_shape, in_dtype, size_value, widened
from relayvm.ops.reduction import sum_


def _weighted_reference(
    predictions: Array, targets: Array, weights: Array, ignore_index: int | None
) -> Any:
    if predictions.ndim == 1:
        return tuple(
            x[0]
            for x in _weighted_reference(predictions[None], targets[None], weights, ignore_index)
        )
    losses, used = np.zeros((2, *targets.shape))
    for at, target in np.ndenumerate(targets):
        if target != ignore_index:
            if target < 0:
                raise IndexError(f"there is no class {target}")
            used[at] = weights[target]
            losses[at] = -used[at] * predictions[at[0], target, *at[1:]]
    return losses, used


@op(
    "nn.weighted_losses",
    reference=_weighted_reference,
    samples=[
        case("f32[n, 4, m]", "i64[n, m] in -1..4", "f32[4]", ignore_index=-1),
        case("f32[3, 2]", "i32[3] in 2..4", "f32[2]"),
    ],
)
def weighted_losses(
    predictions: Floats, targets: Integers, weights: Floats, *, ignore_index: int | None = None
) -> tuple[Tensor, Tensor]:
    """For each target, minus its weighted prediction, and that weight. Ignored ones give zeros."""
    require_rank(predictions, targets.rank + 1, "predictions")
    require_rank(weights, 1, "weights")
    axis = min(1, targets.rank)
    classes = same_size(predictions.shape[axis], weights.shape[0], "numbers of classes")
    for a, b in zip(
        predictions.shape[:axis] + predictions.shape[axis + 1 :], targets.shape, strict=True
    ):
        same_size(a, b, "sizes for predictions and targets")

    def element(i: Index, is_loss: bool) -> Scalar:
        target = targets[i].astype("int64")
        exists = (target >= 0) & (target < classes)
        at = as_index(checked(target, exists, "has no class {} among {}", target, classes))
        value = -weights[at] * predictions[(*i[:axis], at, *i[axis:])] if is_loss else weights[at]
        return (
            value if ignore_index is None else guard(~scalar.equal(target, ignore_index), value, 0)
        )

    return compute(targets.shape, lambda i: element(i, True)), compute(
        targets.shape, lambda i: element(i, False)
    )


def _nll_reference(
    predictions: Array, targets: Array, weights: Array, reduction: str, ignore_index: int | None
) -> Any:
    losses, used = _weighted_reference(predictions, targets, weights, ignore_index)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / used.sum()}[reduction]


@composite(
    "nn.nll_loss",
    reference=_nll_reference,
    samples=[
        case("f32[n, 4]", "i64[n] in 0..4", "f32[4] in 1..2", ignore_index=2),
        case("f32[n, 3, m]", "i32[n, m] in 0..3", "f32[3]", reduction="none"),
        case("f32[5]", "i64[] in 0..5", "f32[5]", reduction="sum"),
    ],
)
def nll_loss(
    block: BlockBuilder,
    /,
    predictions: Expr,
    targets: Expr,
    weights: Expr,
    *,
    reduction: str = "mean",
    ignore_index: int | None = -100,
) -> Expr:
    """Minus the weighted prediction for each target's class, which is on axis 1."""
    require_choice(reduction, ("mean", "sum", "none"), "reduction")
    pair = weighted_losses(widened(predictions), targets, widened(weights), ignore_index)
    result: Expr = TupleGetItem(pair, 0)
    if reduction != "none":
        result = sum_(result)
    if reduction == "mean":
        result = result / sum_(TupleGetItem(pair, 1))
    return in_dtype(result, predictions.dtype)


@composite(
    "nn.cross_entropy_with_logits",
    reference=lambda predictions, targets: (
        -(predictions.astype(float) * targets).sum() / len(targets)
    ),
    samples=[case("f32[n, m]", "f32[n, m] in 0..1")],
)
def cross_entropy_with_logits(block: BlockBuilder, /, predictions: Expr, targets: Expr) -> Expr:
    """The mean over the rows of `-sum(predictions * targets)`, for log-probabilities."""
    require_rank(predictions, 2, "predictions")
    total = sum_(
        widened(predictions) * widened(checked_shape(targets, predictions.shape, "targets"))
    )
    return in_dtype(-total / size_value(predictions.shape[0], total.dtype), predictions.dtype)


@composite(
    "nn.cross_entropy",
    reference=lambda predictions, targets: (
        -(np.log(predictions.astype(float)) * targets).sum() / len(targets)
    ),
    samples=[case("f32[n, m] in 0.1..1", "f32[n, m] in 0..1")],
)
def cross_entropy(block: BlockBuilder, /, predictions: Expr, targets: Expr) -> Expr:
    """The mean over the rows of `-sum(log(predictions) * targets)`."""
    return cross_entropy_with_logits(log(predictions), targets)
