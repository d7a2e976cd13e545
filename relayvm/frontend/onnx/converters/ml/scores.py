"""What the classifiers and regressors share: their rows, labels and final transforms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from relayvm.errors import ParseError, TypeCheckError
from relayvm.frontend.onnx.converters.ml import DOMAIN
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes.special import rough_erfinv
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import reduction
from relayvm.ops.core import Array, require_choice
from relayvm.ops.helpers import checked_shape, in_dtype, in_shape
from relayvm.ops.indexing import take
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.shape import concatenate


def as_rows(x: Expr, dtype: str = "float32") -> Expr:
    """A matrix with a row for each sample. A vector is one sample."""
    if x.rank not in (1, 2):
        raise TypeCheckError(f"expected a row of features or a matrix, but got {x.checked_type}")
    return in_dtype(x if x.rank == 2 else in_shape(x, (1, *x.shape)), dtype)


def matrix(values: Sequence[float], rows: int, what: str) -> Array:
    if rows < 1 or not values or len(values) % rows:
        raise ParseError(f"its {len(values)} {what} do not make {rows} rows")
    return np.array(values, np.float32).reshape(rows, -1)


def label_of(index: Expr, labels: Sequence[int]) -> Expr:
    """The label of each class that `index` has, or of the second class where it is true."""
    return take(constant(labels, "int64"), in_dtype(index, "int64"), axis=0, mode="raise")


def best_class(scores: Expr) -> Expr:
    return reduction.argmax(scores, [1])


def _softmax_of_nonzero(scores: Expr) -> Expr:
    peak = reduction.max_(scores, [1], True)
    is_zero = ops.abs_(scores) <= 1e-7
    powers = ops.where(is_zero, scores * ops.exp(-peak), ops.exp(scores - peak))
    return powers / reduction.sum_(powers, [1], True)


def _probit(probability: Expr) -> Expr:
    """By Winitzki's formula for the inverse of erf, which ONNX's own results come from."""
    x = probability.astype("float64") * 2 - 1
    return in_dtype(math.sqrt(2) * rough_erfinv(x), probability.dtype)


# In the order that ONNX Runtime numbers them for `TreeEnsemble`. The standard swaps 1 and 2.
TRANSFORMS: dict[str, Callable[[Expr], Expr]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": ops.sigmoid,
    "SOFTMAX": softmax,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Expr, post_transform: str) -> Expr:
    """As in ONNX Runtime, only a probit changes a lone score."""
    require_choice(post_transform, TRANSFORMS, "post_transform")
    is_kept = scores.shape[1] == 1 and post_transform != "PROBIT"
    return scores if is_kept else TRANSFORMS[post_transform](scores)


def for_both_classes(score: Expr, post_transform: str, *, is_probability: bool) -> Expr:
    """The scores of two classes, from that of the second."""
    require_choice(post_transform, TRANSFORMS, "post_transform")
    if post_transform == "PROBIT":
        score, is_probability = _probit(score), False
    if post_transform == "LOGISTIC":
        return ops.sigmoid(concatenate([-score, score], 1))
    return concatenate([1 - score if is_probability else -score, score], 1)


@converts("ZipMap", domain=DOMAIN)
def zip_map(
    scores: Expr, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Expr:
    """Relay has no dictionaries, so this gives the values, in the order of the labels."""
    rows, count = as_rows(scores), len(classlabels_int64s or classlabels_strings)
    return checked_shape(rows, (rows.shape[0], count), "a score for each label")
