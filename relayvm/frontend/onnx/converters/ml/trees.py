"""Ensembles of decision trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.onnx.converters.ml import DOMAIN, scores
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.recipes.forests import Forest, Test, Votes, predict
from relayvm.frontend.recipes.reshaping import flat
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.core import Array, require_choice
from relayvm.ops.helpers import in_dtype

# In the order that `TreeEnsemble` numbers them.
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "minimum", "MAX": "maximum"}
_TESTS = {("" if test is Test.LEAF else "BRANCH_") + test.name: int(test) for test in Test}
del _TESTS["BRANCH_MEMBER"]


@dataclass(frozen=True)
class _Nodes(AttributeGroup):
    """Nodes and leaves in one list, each known by its tree and its number in that tree."""

    nodes_treeids: Sequence[int]
    nodes_nodeids: Sequence[int]
    nodes_modes: Sequence[str]
    nodes_featureids: Sequence[int]
    nodes_truenodeids: Sequence[int]
    nodes_falsenodeids: Sequence[int]
    nodes_values: Sequence[float] = ()
    nodes_values_as_tensor: Array | None = None
    nodes_missing_value_tracks_true: Sequence[int] = ()
    nodes_hitrates: Sequence[float] = ()  # These are only hints.
    nodes_hitrates_as_tensor: Array | None = None

    def forest(self, votes: Sequence[Sequence[int]], weights: Array) -> Forest:
        """`votes` has the tree, the node and the target of each weight."""
        for mode in set(self.nodes_modes):
            require_choice(mode, _TESTS, "mode")
        trees, numbers, tests, features, if_true, if_false, missing = _columns(
            "nodes",
            self.nodes_treeids,
            self.nodes_nodeids,
            [_TESTS[mode] for mode in self.nodes_modes],
            self.nodes_featureids,
            self.nodes_truenodeids,
            self.nodes_falsenodeids,
            self.nodes_missing_value_tracks_true or [0] * len(self.nodes_modes),
            floats=(thresholds := _floats(self.nodes_values, self.nodes_values_as_tensor)),
        )
        voting_trees, voters, targets = _columns("weights", *votes, floats=weights)
        names, order = np.unique(_names(trees, numbers), return_index=True)
        if len(names) < len(trees):
            raise ParseError("two nodes of a tree have the same number")

        def find(trees: Array, numbers: Array) -> Array:
            wanted = _names(trees, numbers)
            at = np.searchsorted(names, wanted)
            if len(lost := np.flatnonzero(np.append(names, -1)[at] != wanted)):
                raise ParseError(f"tree {trees[lost[0]]} has no node {numbers[lost[0]]}")
            return order[at]

        if_true, if_false = [
            find(trees, np.where(tests == Test.LEAF, numbers, x)) for x in (if_true, if_false)
        ]
        roots = np.unique(trees, return_index=True)[1]
        found = Votes(find(voting_trees, voters), targets, weights)
        return Forest(roots, found, tests, features, thresholds, if_true, if_false, missing != 0)


def _names(trees: Array, numbers: Array) -> Array:
    if ((trees | numbers) >> 31).any():
        raise ParseError("trees and nodes must have numbers from 0 to 2**31 - 1")
    return np.asarray(trees << 32 | numbers)


def _columns(what: str, *lists: Sequence[int] | Array, floats: Array) -> list[Array]:
    if any(len(each) != len(floats) for each in lists):
        raise ParseError(f"the lists that describe its {what} differ in length")
    return [np.array(each, np.int64) for each in lists]


def _floats(listed: Sequence[float], tensor: Array | None) -> Array:
    if tensor is None:
        return np.array(listed, np.float32)
    return tensor.ravel().astype("float64" if tensor.dtype == "float64" else "float32")


def _aggregated(
    block: Builder,
    x: Expr,
    forest: Forest,
    targets: int,
    aggregate: str,
    base: Sequence[float] | Array = (),
) -> Expr:
    """In float64, with any `base` values added."""
    require_choice(aggregate, _AGGREGATES, "way to aggregate")
    if len(base) not in (0, targets):
        raise ParseError(f"it has {len(base)} base values for {targets} targets")
    is_wide = "float64" in (x.dtype, forest.thresholds.dtype.name)
    rows = scores.as_rows(x, "float64" if is_wide else "float32")
    totals = predict(block, rows, forest, targets, _AGGREGATES[aggregate])
    totals = totals / len(forest.roots) if aggregate == "AVERAGE" else totals
    return totals + Constant(np.array(base, np.float64)) if len(base) else totals


@converts("TreeEnsembleRegressor", domain=DOMAIN)
def tree_ensemble_regressor(
    block: Builder,
    /,
    x: Expr,
    *,
    nodes: _Nodes,
    n_targets: int,
    target_treeids: Sequence[int],
    target_nodeids: Sequence[int],
    target_ids: Sequence[int],
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Array | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    aggregate_function: str,
    post_transform: str,
) -> Expr:
    weights = _floats(target_weights, target_weights_as_tensor)
    forest = nodes.forest([target_treeids, target_nodeids, target_ids], weights)
    base = _floats(base_values, base_values_as_tensor)
    totals = _aggregated(block, x, forest, n_targets, aggregate_function, base)
    return scores.transformed(totals.astype("float32"), post_transform)


@converts("TreeEnsembleClassifier", domain=DOMAIN)
def tree_ensemble_classifier(
    block: Builder,
    /,
    x: Expr,
    *,
    nodes: _Nodes,
    classlabels_int64s: Sequence[int],
    class_treeids: Sequence[int],
    class_nodeids: Sequence[int],
    class_ids: Sequence[int],
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Array | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str,
) -> list[Expr]:
    """Of two classes, the leaves mostly score only one: its probability, or else its margin."""
    weights, count = _floats(class_weights, class_weights_as_tensor), len(classlabels_int64s)
    forest = nodes.forest([class_treeids, class_nodeids, class_ids], weights)
    base, scored = _floats(base_values, base_values_as_tensor), np.unique(forest.votes.targets)
    is_binary = count == 2 and len(scored) == 1
    is_lone = is_binary and scored[0] == 0 and len(base) < 2
    if count == 2 and len(base) == 1 and not is_lone:
        base = np.append(base, 0)
    totals = _aggregated(block, x, forest, 1 if is_lone else count, "SUM", base)
    totals = block.emit(totals.astype("float32"))

    is_probability = bool((weights >= 0).all())
    if is_binary:
        index = flat(narrow(totals, 1, int(scored[0]), 1)) > (0.5 if is_probability else 0)
    else:
        index = scores.best_class(totals)
    if is_lone:
        final = scores.for_both_classes(totals, post_transform, is_probability=is_probability)
    else:
        final = scores.transformed(totals, post_transform)
    return [scores.label_of(index, classlabels_int64s), final]


@converts("TreeEnsemble", domain=DOMAIN, since=5)
def tree_ensemble(
    block: Builder,
    /,
    x: Expr,
    *,
    tree_roots: Sequence[int],
    n_targets: int,
    nodes_modes: Array,
    nodes_featureids: Sequence[int],
    nodes_splits: Array,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Array | None = None,
    membership_values: Array | None = None,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    aggregate_function: int,
    post_transform: int,
) -> Expr:
    """Its leaves have a list of their own, which goes after that of the nodes."""
    splits, weights = _floats((), nodes_splits), _floats((), leaf_weights)
    tests, features, missing, if_true, true_is_leaf, if_false, false_is_leaf = _columns(
        "nodes",
        nodes_modes.ravel(),
        nodes_featureids,
        nodes_missing_value_tracks_true or [0] * len(splits),
        nodes_truenodeids,
        nodes_trueleafs,
        nodes_falsenodeids,
        nodes_falseleafs,
        floats=splits,
    )
    (targets,) = _columns("leaves", leaf_targetids, floats=weights)

    def positions(numbers: Array, is_leaf: Array | int) -> Array:
        is_lost = (numbers < 0) | (numbers >= np.where(is_leaf, len(weights), len(splits)))
        if is_lost.any():
            raise ParseError(
                f"the trees name a node or leaf {numbers[is_lost][0]}, which they lack"
            )
        return np.where(is_leaf, numbers + len(splits), numbers)

    def with_leaves(column: Array, fill: int = 0) -> Array:
        return np.pad(column, (0, len(weights)), constant_values=fill)

    values, testers = _floats((), membership_values), np.flatnonzero(tests == Test.MEMBER).tolist()
    sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
    if len(sets) < len(testers) or (tests >= Test.LEAF).any():
        raise ParseError("a node's mode is unknown, or it tests a set that is not listed")
    forest = Forest(
        positions(np.array(tree_roots, np.int64), 0),
        Votes(np.arange(len(weights)) + len(splits), targets, weights),
        with_leaves(tests, Test.LEAF),
        with_leaves(features),
        with_leaves(splits),
        with_leaves(positions(if_true, true_is_leaf)),
        with_leaves(positions(if_false, false_is_leaf)),
        with_leaves(missing) != 0,
        dict(zip(testers, sets, strict=False)),
    )
    aggregate = dict(enumerate(_AGGREGATES)).get(aggregate_function, str(aggregate_function))
    transform = dict(enumerate(scores.TRANSFORMS)).get(post_transform, str(post_transform))
    totals = _aggregated(block, x, forest, n_targets, aggregate)
    return in_dtype(scores.transformed(totals, transform), x.dtype)
