"""Linear models, and support vector machines, which are linear in their kernels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.onnx.converters.ml import DOMAIN, scores
from relayvm.frontend.onnx.converters.ml.scores import as_rows, matrix
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant, take_one
from relayvm.frontend.recipes.reshaping import flat
from relayvm.frontend.recipes.slicing import concatenate, narrow
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import reduction
from relayvm.ops.core import Array, require_choice
from relayvm.ops.creation import full
from relayvm.ops.helpers import checked_shape
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import dense
from relayvm.ops.shape import expand_dims, transpose
from relayvm.sizes import Size


def _affine(x: Expr, weights: Array, offsets: Sequence[float]) -> Expr:
    if len(offsets) not in (0, 1, len(weights)):
        raise ParseError(f"it has {len(offsets)} intercepts for {len(weights)} scores")
    product = dense(as_rows(x), Constant(np.ascontiguousarray(weights)))
    return product + constant(offsets, "float32") if offsets else product


@converts("LinearRegressor", domain=DOMAIN)
def linear_regressor(
    x: Expr,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int,
    post_transform: str,
) -> Expr:
    if len(intercepts) not in (0, targets):  # ONNX Runtime would leave them out.
        raise ParseError(f"it has {len(intercepts)} intercepts for {targets} targets")
    weights = matrix(coefficients, targets, "coefficients")
    return scores.transformed(_affine(x, weights, intercepts), post_transform)


@converts("LinearClassifier", domain=DOMAIN)
def linear_classifier(
    x: Expr,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int],
    multi_class: bool,
    post_transform: str,
) -> list[Expr]:
    """`multi_class` only tells how the model was trained."""
    count, labels = len(intercepts or classlabels_ints), classlabels_ints
    found = _affine(x, matrix(coefficients, count, "coefficients"), intercepts)
    final = scores.transformed(found, post_transform)
    if count > 1:
        return [scores.label_of(scores.best_class(found), labels), final]
    if len(labels) == 2:
        final = scores.for_both_classes(found, post_transform, is_probability=True)
    return [scores.label_of(flat(found) > 0, labels if len(labels) == 2 else [0, 1]), final]


@dataclass(frozen=True)
class _Kernel(AttributeGroup):
    kernel_type: str
    kernel_params: Sequence[float] = (0, 0, 0)
    support_vectors: Sequence[float] = ()

    def __call__(self, x: Expr, count: int) -> Expr:
        """The likeness of each row to each of `count` support vectors."""
        require_choice(self.kernel_type, ["LINEAR", "POLY", "RBF", "SIGMOID"], "kernel")
        vectors = matrix(self.support_vectors, count, "elements of support vectors")
        gamma, offset, degree = self.kernel_params
        if self.kernel_type == "RBF":
            # Multiplying out the square would lose the digits of features that are far from 0.
            rows = as_rows(x)
            rows = checked_shape(rows, (rows.shape[0], vectors.shape[1]), "features")
            gaps = expand_dims(rows, 2) - Constant(np.ascontiguousarray(vectors.T))
            return ops.exp(reduction.sum_(gaps * gaps, [1]) * -gamma)
        products = _affine(x, vectors, ())
        if self.kernel_type == "LINEAR":
            return products
        shifted = products * gamma + offset
        return ops.power(shifted, degree) if self.kernel_type == "POLY" else ops.tanh(shifted)


@converts("SVMRegressor", domain=DOMAIN)
def svm_regressor(
    x: Expr,
    *,
    kernel: _Kernel,
    n_supports: int,
    coefficients: Sequence[float],
    rho: Sequence[float],
    one_class: bool,
    post_transform: str,
) -> Expr:
    """As in ONNX Runtime, `post_transform` does nothing."""
    weights = matrix(coefficients, 1, "coefficients")
    found = _affine(kernel(x, n_supports) if n_supports else x, weights, rho[:1])
    return ops.where(found > 0, 1.0, -1.0) if one_class else found


@converts("SVMClassifier", domain=DOMAIN)
def svm_classifier(
    block: Builder,
    /,
    x: Expr,
    *,
    kernel: _Kernel,
    classlabels_ints: Sequence[int],
    vectors_per_class: Sequence[int] = (),
    coefficients: Sequence[float],
    rho: Sequence[float],
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str,
) -> list[Expr]:
    """With support vectors, each pair of classes has a score, and the class that wins most wins."""
    labels, count = classlabels_ints, len(classlabels_ints)
    if not any(vectors_per_class):
        found = block.emit(_affine(x, matrix(coefficients, count, "coefficients"), rho[:1]))
        index = scores.best_class(found)
        if count == 2 and not prob_a:
            best = reduction.max_(found, [1])
            index = ops.where(best >= 0.5 if min(coefficients) >= 0 else best > 0, 1, index)
        return [scores.label_of(index, labels), scores.transformed(found, post_transform)]

    shares = matrix(coefficients, count - 1, "coefficients")
    pairs = count * (count - 1) // 2
    is_whole = len(vectors_per_class) == count and sum(vectors_per_class) == shares.shape[1]
    if not is_whole or {len(rho), len(prob_a) or pairs} != {pairs} or len(prob_a) != len(prob_b):
        raise ParseError(f"its support vectors, rho and probabilities do not fit {count} classes")
    margins = block.emit(
        _margins(block.emit(kernel(x, shares.shape[1])), shares, vectors_per_class)
    )
    margins = block.emit(margins + constant(rho, "float32"))
    wins = _by_classes(ops.where(margins > 0, 1.0, 0.0), count)
    label = scores.label_of(scores.best_class(reduction.sum_(wins, [2])), labels)
    if prob_a:
        odds = margins * constant(prob_a, "float32") + constant(prob_b, "float32")
        chances = _by_classes(ops.clip(ops.sigmoid(-odds), 1e-7, 1 - 1e-7), count)
        return [label, scores.transformed(_coupled(block, chances, count), post_transform)]
    if count == 2:
        is_probability = post_transform != "NONE"
        return [
            label,
            scores.for_both_classes(margins, post_transform, is_probability=is_probability),
        ]
    return [label, scores.transformed(margins, post_transform)]


def _margins(kernels: Expr, shares: Array, vectors_per_class: Sequence[int]) -> Expr:
    """A class's support vectors have a row of `shares` for its contest with each other class."""
    count, starts = len(vectors_per_class), [0, *itertools.accumulate(vectors_per_class)]
    parts = [
        _affine(narrow(kernels, 1, start, stop - start), shares[:, start:stop], ())
        for start, stop in itertools.pairwise(starts)
    ]
    first, second = np.triu_indices(count, 1)
    places = first * (count - 1) + second - 1, second * (count - 1) + first
    whole = concatenate(parts, 1)
    return take(whole, Constant(places[0]), axis=1) + take(whole, Constant(places[1]), axis=1)


def _by_classes(by_pair: Expr, count: int) -> Expr:
    """From the chance that each pair's first class wins, that of each class against each other."""
    places = np.zeros((count, count), np.int64)
    places[np.triu_indices(count, 1)] = range(count * (count - 1) // 2)
    chance = take(by_pair, Constant(places + places.T), axis=1)
    is_first = np.triu(np.ones((count, count), bool), 1)
    return ops.where(is_first, chance, ops.where(is_first.T.copy(), 1 - chance, 0.0))


def _coupled(block: Builder, chances: Expr, count: int) -> Expr:
    """Each class's probability, by the second method of Wu, Lin and Weng (2004).

    It minimises `p @ form @ p` one class at a time. A row stops where LIBSVM stops it, which is
    well short of the minimum.
    """
    losses, eye = transpose(chances, [0, 2, 1]), constant(np.eye(count), "float32")
    diagonal = block.emit(reduction.sum_(losses * losses, [2], True))
    form = block.emit(eye * diagonal - chances * losses)

    def excess(p: Expr, slopes: Expr) -> Expr:
        return slopes - reduction.sum_(p * slopes, [1], True)

    def sweep(_: Size, state: Sequence[Expr]) -> Iteration:
        slopes = block.emit(reduction.sum_(form * expand_dims(state[0], 1), [2]))
        error = reduction.max_(ops.abs_(excess(state[0], slopes)), [1], True)
        is_open = block.emit(error >= 0.005 / count)

        def improve(at: Size, state: Sequence[Expr]) -> Iteration:
            p, slopes = state
            step = -narrow(excess(p, slopes), 1, at, 1) / take_one(diagonal, at, 1)
            step = block.emit(ops.where(is_open, step, 0.0))
            moved = p + step * take_one(eye, at), slopes + step * take_one(form, at, 1)
            return Iteration([x / (1 + step) for x in moved])

        p, _slopes = loop(block, count, [state[0], slopes], improve)[0]
        return Iteration([p], proceed=reduction.any_(is_open))

    return loop(block, 100, [full(constant(1 / count, "float32"), chances.shape[:2])], sweep)[0][0]
