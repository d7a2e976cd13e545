"""Decision trees, from the form that models give them in to the tables of `tree_ensemble`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import reduction, trees
from relayvm.ops.core import Array
from relayvm.ops.elementwise import equal, where
from relayvm.ops.shape import squeeze
from relayvm.ops.trees import BOUND, COLUMN, HIGH, LOW, NODE_WORDS, sort_keys

_PARTS = 8  # Of a large forest, so that threads can share even one row.
_REDUCTIONS = {"add": reduction.sum_, "minimum": reduction.min_, "maximum": reduction.max_}


class Test(IntEnum):
    """What a node asks of a feature. The numbers are ONNX's."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER, LEAF = range(8)


class Votes(NamedTuple):
    """The weights that leaves give to targets. A leaf may have any number of them."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Forest:
    """The arrays from `tests` on have an entry for each node, and nodes go by their positions."""

    roots: Array
    votes: Votes
    tests: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    members: Mapping[int, Array] = field(default_factory=dict)  # For each node that tests a set.


def predict(block: Builder, x: Expr, forest: Forest, targets: int, combine: str = "add") -> Expr:
    """The votes of the leaves that each row reaches, combined in float64. No votes give 0."""
    is_leaf = forest.tests == Test.LEAF
    _validate(forest, is_leaf, targets)
    needed = int(forest.features[~is_leaf].max(initial=0))
    x = block.checked(
        x, x.shape[1] > needed, f"the trees test feature {needed}, but there are fewer"
    )

    # The leaves go first, and the very first is a new one without votes, to fill up groups.
    place = np.argsort(np.argsort(~is_leaf, kind="stable")) + 1
    leaf_count, roots = int(is_leaf.sum()) + 1, place[forest.roots]
    nodes = _nodes(forest, place, x.dtype)
    votes = forest.votes._replace(leaves=place[forest.votes.leaves])
    depths, least, greatest = (each[roots] for each in _below(nodes, leaf_count, votes))

    # Boosting grows a tree for each class, but a random forest's leaves vote for all of them.
    operation, nothing = trees.COMBINATIONS[combine]
    is_narrow = bool((least >= greatest).all())
    width = 1 if is_narrow else int(greatest.max()) + 1
    leaves = np.full((leaf_count, width), nothing, votes.weights.dtype)
    operation.at(leaves.reshape(-1), votes.leaves * width + votes.targets % width, votes.weights)
    groups = _groups(roots, depths, np.maximum(greatest, 0) * is_narrow)
    parts = 1 if len(nodes) <= trees.CACHED_NODES else min(_PARTS, len(groups[0]))
    roots, depths, starts = (_dealt(each, parts) for each in groups)

    columns, nodes[:, COLUMN] = np.unique(nodes[:, COLUMN], return_inverse=True)
    nodes[:, [LOW, HIGH]] *= NODE_WORDS
    roots = (roots * NODE_WORDS).astype(nodes.dtype)
    tables = *map(_padded, (columns, nodes, leaves)), roots, depths, starts
    totals = trees.tree_ensemble(x, *map(Constant, tables), targets=targets, combine=combine)
    totals = squeeze(totals, [0]) if parts == 1 else _REDUCTIONS[combine](totals, [0])
    return totals if combine == "add" else where(equal(totals, nothing), 0.0, totals)


def _padded(table: Array) -> Array:
    """At the length that is quickest to index, unless it is so large that memory sets the pace."""
    length = trees.power_of_two(len(table)) if len(table) <= trees.CACHED_NODES else len(table)
    return np.resize(table, (length, *table.shape[1:]))


def _validate(forest: Forest, is_leaf: Array, targets: int) -> None:
    count, branches = len(is_leaf), ~is_leaf
    children = np.concatenate([forest.if_true[branches], forest.if_false[branches]])
    for what, values, limit in [
        ("test", forest.tests, len(Test)),
        ("feature", forest.features[branches], 2**31),
        ("node", np.concatenate([forest.roots, children, forest.votes.leaves]), count),
        ("target", forest.votes.targets, targets),
    ]:
        if len(wrong := values[(values < 0) | (values >= limit)]):
            raise ParseError(f"the trees name the {what} {wrong[0]}, which does not exist")
    if not len(forest.roots):
        raise ParseError("there are no trees")
    if not is_leaf[forest.votes.leaves].all():
        raise ParseError("a weight belongs to a node that is not a leaf")


def _nodes(forest: Forest, place: Array, dtype: str) -> Array:
    """The table of nodes, in which each only compares a feature with a bound."""
    tests, thresholds = forest.tests, forest.thresholds.astype(dtype)
    is_leaf, keys = tests == Test.LEAF, sort_keys(thresholds)
    limits = np.iinfo(keys.dtype)
    if_true, if_false = (place[np.where(is_leaf, 0, x)] for x in (forest.if_true, forest.if_false))
    is_high_true = np.isin(tests, [Test.GTE, Test.GT])
    nothing_passes = np.where(is_high_true, limits.max - 1, limits.min)
    bounds = keys - np.isin(tests, [Test.LT, Test.GTE])

    nodes = np.zeros((len(tests) + 1, NODE_WORDS), keys.dtype)
    features = np.where(forest.missing_is_true != is_high_true, ~forest.features, forest.features)
    nodes[place, COLUMN] = np.where(is_leaf, 0, features)
    nodes[place, BOUND] = np.where(np.isnan(thresholds), nothing_passes, bounds)
    nodes[place, LOW] = np.where(is_leaf, place, np.where(is_high_true, if_false, if_true))
    nodes[place, HIGH] = np.where(is_leaf, place, np.where(is_high_true, if_true, if_false))

    added: list[Sequence[int]] = []

    def search(feature: int, bounds: Sequence[int], outcomes: Sequence[int]) -> int:
        """A node that finds which of the stretches between `bounds` a feature lies in."""
        if not bounds:
            return outcomes[0]
        half = len(bounds) // 2
        low = search(feature, bounds[:half], outcomes[: half + 1])
        high = search(feature, bounds[half + 1 :], outcomes[half + 1 :])
        added.append((feature, bounds[half], low, high))
        return len(nodes) + len(added) - 1

    for at in np.flatnonzero(np.isin(tests, [Test.EQ, Test.NEQ, Test.MEMBER])).tolist():
        members = forest.members.get(at)
        found = (
            {int(keys[at])} if members is None else set(sort_keys(members.astype(dtype)).tolist())
        )
        found.discard(limits.max)  # NaN equals nothing.
        edges = sorted({key - 1 for key in found} ^ found)
        sides = [if_true[at], if_false[at]][:: 1 if tests[at] == Test.NEQ else -1]
        outcomes = [sides[stretch % 2] for stretch in range(len(edges) + 1)]
        if not edges or (forest.missing_is_true[at] and tests[at] != Test.NEQ):
            edges.append(limits.max - 1)
            outcomes.append(if_true[at] if forest.missing_is_true[at] else outcomes[-1])
        search(forest.features[at], edges, outcomes)
        nodes[place[at]] = added.pop()
    return np.concatenate([nodes, np.array(added, nodes.dtype).reshape(-1, NODE_WORDS)])


def _below(nodes: Array, leaf_count: int, votes: Votes) -> tuple[Array, Array, Array]:
    """For each node, the longest walk to a leaf, and the least and greatest target below it."""
    children = nodes[:, [LOW, HIGH]]
    parents = np.bincount(children[leaf_count:].ravel(), minlength=len(nodes))
    levels = [leaf_count + np.flatnonzero(parents[leaf_count:] == 0)]
    while len(reached := children[levels[-1]].ravel()):
        np.subtract.at(parents, reached, 1)
        levels.append(np.unique(reached[(parents[reached] == 0) & (reached >= leaf_count)]))
    if parents.any():
        raise ParseError("a tree has a cycle")

    depth, greatest = np.zeros(len(nodes), np.int64), np.full(len(nodes), -1)
    least = np.full(len(nodes), np.iinfo(np.int64).max)
    np.minimum.at(least, votes.leaves, votes.targets)
    np.maximum.at(greatest, votes.leaves, votes.targets)
    for level in reversed(levels):
        low, high = children[level].T
        depth[level] = 1 + np.maximum(depth[low], depth[high])
        least[level] = np.minimum(least[low], least[high])
        greatest[level] = np.maximum(greatest[low], greatest[high])
    return depth, least, greatest


def _groups(roots: Array, depths: Array, starts: Array) -> tuple[Array, Array, Array]:
    """The roots, depth and start of each group. Its trees are of about the same depth."""
    order = np.lexsort((-depths, starts))
    counts = np.unique(starts, return_counts=True)[1]
    size = -(-counts.max() // -(-counts.max() // trees.MAX_GROUP))
    runs = np.split(order, np.cumsum(counts)[:-1])
    groups = [run[at : at + size] for run in runs for at in range(0, len(run), size)]
    deepest = [group[0] for group in groups]
    filled = [np.pad(roots[group], (0, size - len(group))) for group in groups]
    return np.array(filled), depths[deepest], starts[deepest]


def _dealt(by_group: Array, parts: int) -> Array:
    """The groups, dealt out in turn. Empty ones make the parts equal."""
    filled = np.pad(by_group, [(0, -len(by_group) % parts), *[(0, 0)] * (by_group.ndim - 1)])
    return np.stack([filled[part::parts] for part in range(parts)])
