"""Loss functions."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Scalar, as_index, guard
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import Floats, Integers, composite, op
from relayvm.ops.core.requirements import require_choice, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import (
    Array,
    checked_below,
    looked_up,
    replaced,
    require_rank,
    require_shape,
)
from relayvm.ops.elementwise import log
from relayvm.ops.helpers import checked_shape, in_dtype, size_value, widened
from relayvm.ops.reduction import sum_


def _weighted_reference(
    predictions: Array, targets: Array, weights: Array, ignore_index: int | None
) -> Any:
    if predictions.ndim == 1:
        pair = _weighted_reference(predictions[None], targets[None], weights, ignore_index)
        return tuple(x[0] for x in pair)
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
    require_shape(targets, replaced(predictions.shape, axis), "targets")

    def element(is_loss: bool, i: Index) -> Scalar:
        target = targets[i].astype("int64")
        at = as_index(checked_below(target, classes, "has no class {} among {}"))
        weight = looked_up(weights, (at,))
        value = -weight * predictions[(*i[:axis], at, *i[axis:])] if is_loss else weight
        is_counted = ignore_index is None or ~scalar.equal(target, ignore_index)
        return guard(is_counted, value, 0)

    losses = compute(targets.shape, partial(element, True))
    return losses, compute(targets.shape, partial(element, False))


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


def _cross_entropy_reference(logs: Array, targets: Array) -> Any:
    return -(logs.astype(float) * targets).sum() / len(targets)


@composite(
    "nn.cross_entropy_with_logits",
    reference=_cross_entropy_reference,
    samples=[case("f32[n, m]", "f32[n, m] in 0..1")],
)
def cross_entropy_with_logits(predictions: Expr, targets: Expr) -> Expr:
    """The mean over the rows of `-sum(predictions * targets)`, for log-probabilities."""
    require_rank(predictions, 2, "predictions")
    targets = checked_shape(targets, predictions.shape, "targets")
    total = sum_(widened(predictions) * widened(targets))
    return in_dtype(-total / size_value(predictions.shape[0], total.dtype), predictions.dtype)


@composite(
    "nn.cross_entropy",
    reference=lambda x, targets: _cross_entropy_reference(np.log(x.astype(float)), targets),
    samples=[case("f32[n, m] in 0.1..1", "f32[n, m] in 0..1")],
)
def cross_entropy(predictions: Expr, targets: Expr) -> Expr:
    """The mean over the rows of `-sum(log(predictions) * targets)`."""
    return cross_entropy_with_logits(log(predictions), targets)
