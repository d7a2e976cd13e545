"""Ensembles of decision trees, as walks through a table.

A walk does not branch. A leaf leads to itself, so a group of trees can take as many steps as the
deepest of them needs, and the processor overlaps their loads. Vector gathers are slower.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Scalar, as_index, identity_of, select
from relayvm.kernel.tensor import Tensor, unflatten
from relayvm.ops.core.operator import Floats, Integers, op
from relayvm.ops.core.ranking import sort_key
from relayvm.ops.core.requirements import require, require_choice
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import OUT_OF_RANGE, Array, checked_below, require_rank
from relayvm.sizes import Size

# The words of a node.
COLUMN, BOUND, LOW, HIGH = range(4)
NODE_WORDS = 4
MAX_GROUP = 16
CACHED_NODES = 1 << 17  # In a larger table, walks mostly wait for memory.

# Each way to combine leaves, and what it makes of none.
COMBINATIONS: dict[str, tuple[np.ufunc, float]] = {
    "add": (np.add, 0.0),
    "minimum": (np.minimum, np.inf),
    "maximum": (np.maximum, -np.inf),
}

# A task takes its rows through one group of trees after another, while that group is cached.
_MIN_ROWS, _MAX_ROWS, _MAX_KEYS, _TASKS = 8, 1024, 1 << 16, 16
# Walks rarely all end early, so only deep trees stop to look whether they have.
_FIRST_STEPS, _LATER_STEPS = 16, 4


def sort_keys(values: Array) -> Array:
    """`sort_key` of float32 or float64 values, which is the form that a node's bound has."""
    bits = values.view(f"int{8 * values.itemsize}")
    greatest = np.iinfo(bits.dtype).max
    return np.where(np.isnan(values), greatest, np.where(bits < 0, -(bits & greatest), bits))


def power_of_two(count: int) -> int:
    """The least that is not below `count`. A table of that length is the quickest to index."""
    return 1 << (count - 1).bit_length()


def _reference(
    data: Array,
    columns: Array,
    nodes: Array,
    leaves: Array,
    roots: Array,
    depths: Array,
    starts: Array,
    targets: int,
    combine: str,
) -> Array:
    def within(index: Any, count: int) -> Any:
        return np.minimum(index & power_of_two(count) - 1, count - 1)

    values = data[:, np.where(columns < 0, ~columns, columns)]
    values = values.astype("float64" if data.dtype == "float64" else "float32")
    is_least = np.isnan(values) & (columns < 0)
    keys = np.where(is_least, np.iinfo(nodes.dtype).min, sort_keys(values))
    operation, nothing = COMBINATIONS[combine]
    totals = np.full((len(roots), len(data), targets), nothing)
    for part, group in np.ndindex(depths.shape):
        at = np.broadcast_to(roots[part, group], (len(data), roots.shape[2]))
        for _ in range(depths[part, group]):
            node = nodes[within(at // NODE_WORDS, len(nodes))]
            key = np.take_along_axis(keys, within(node[..., COLUMN], len(columns)), axis=1)
            at = np.where(key <= node[..., BOUND], node[..., LOW], node[..., HIGH])
        found = leaves[within(at // NODE_WORDS, len(leaves))].astype("float64")
        first = int(within(starts[part, group], targets - leaves.shape[1] + 1))
        total = totals[part, :, first : first + leaves.shape[1]]
        total[...] = operation(total, operation.reduce(found, axis=1))
    return totals


def _sample(dtype: str, width: int, parts: int, **attrs: Any) -> Any:
    """Three leaves, a stump, and a node above that."""
    zero, one = sort_keys(np.array([0, 1], dtype))
    nodes = [[0, 0, 0, 0], [0, 0, 4, 4], [0, 0, 8, 8], [1, one, 0, 4], [0, zero, 12, 8]]
    groups = [np.array(x, zero.dtype) for x in ([[16, 12], [12, 8]], [2, 1], [1, 0])]
    groups = [x.reshape(parts, -1, *x.shape[1:]) for x in groups]
    tables = np.array([2, ~0]), np.array(nodes, zero.dtype), f"f32[3, {width}]", *groups
    return case(f"f{dtype[-2:]}[n, 3]", *tables, targets=width + 1, **attrs)


@op(
    reference=_reference,
    samples=[_sample("float32", 1, 1), _sample("float64", 2, 2, combine="maximum")],
)
def tree_ensemble(
    data: Floats,
    columns: Integers,
    nodes: Integers,
    leaves: Floats,
    roots: Integers,
    depths: Integers,
    starts: Integers,
    *,
    targets: int,
    combine: str = "add",
) -> Tensor:
    """The leaves that each row reaches in each part of a forest, combined into float64 `targets`.

    `columns` lists the features that are tested. NaN is the greatest value in feature `f`, and the
    least in `~f`. A node is four words: a position in `columns`, a bound as a sort key, where to go
    up to that bound, and where above it. A node goes by the position of its first word, and the
    first nodes are the `leaves`. `roots` is parts of groups of trees. Each group has a depth, and
    the target that its leaves' values start at.
    """
    require_choice(combine, COMBINATIONS, "way to combine")
    require_rank(data, 2, "data")
    rows, features = data.shape
    (column_count,), (node_count, words) = _fixed(columns, 1), _fixed(nodes, 2)
    (leaf_count, width), (parts, groups, trees) = _fixed(leaves, 2), _fixed(roots, 3)
    key_dtype = sort_key(data.body).dtype
    require(nodes.dtype == roots.dtype == key_dtype, f"needs nodes and roots of {key_dtype}")
    require(words == NODE_WORDS, f"needs nodes of {NODE_WORDS} words")
    require(depths.shape == starts.shape == (parts, groups), "needs each group's depth and start")
    require(trees <= MAX_GROUP, f"takes groups of at most {MAX_GROUP} trees")
    require(width <= targets, "has {} targets, but leaves of {} values", targets, width)

    nest = NestBuilder()
    totals = nest.output([parts, rows, targets], "float64")
    most = sizes.clamp(_MAX_KEYS // column_count, _MIN_ROWS, _MAX_ROWS)
    share = sizes.clamp(sizes.ceil_divide(rows, _TASKS), _MIN_ROWS, most)
    cycles = 20 if node_count <= CACHED_NODES else 200
    cost = sizes.minimum(share, rows) * groups * trees * (cycles + width)
    grid = (parts, sizes.ceil_divide(rows, share))
    part, block = unflatten(nest.tasks(sizes.product(grid), cost), grid)
    part, first = nest.define(part), nest.define(block * share)
    count = nest.define(sizes.minimum(share, rows - first))

    keys = nest.scratch([sizes.minimum(share, rows), column_count], key_dtype)
    with nest.loop(count) as row:
        with nest.loop(column_count) as column:
            given = columns[column]
            feature = checked_below(select(given < 0, ~given, given), features, OUT_OF_RANGE)
            value = nest.let(data[first + row, as_index(feature)])
            is_least = scalar.is_nan(value) & (given < 0)
            least = dtypes.limits(key_dtype)[0]
            nest.store(keys, (row, column), select(is_least, least, sort_key(value)))
        with nest.loop(targets) as target:
            nest.store(totals, (part, first + row, target), identity_of(combine, "float64"))

    def node_at(place: Scalar) -> list[Scalar]:
        return [nodes[0, _within(place, node_count, NODE_WORDS) + x] for x in range(NODE_WORDS)]

    with nest.loop(groups) as group, nest.loop(count) as row:
        places = [nest.variable(roots[part, group, tree]) for tree in range(trees)]
        steps_left = nest.variable(depths[part, group].astype("int64"))
        steps = nest.variable(_FIRST_STEPS)
        with nest.while_(steps_left > 0):
            with nest.loop(nest.index(scalar.minimum(steps, steps_left))):
                for place in places:
                    tested, bound, low, high = node_at(place)
                    key = keys[row, _within(tested, column_count)]
                    nest.assign(place, select(key <= bound, low, high))
            nest.assign(steps_left, steps_left - steps)
            nest.assign(steps, _LATER_STEPS)
            with nest.if_(steps_left > 0):
                stays = [scalar.equal(x, place) for place in places for x in node_at(place)[LOW:]]
                has_ended = reduce(operator.and_, stays)
                nest.assign(steps_left, select(has_ended, 0, steps_left))

        reached = [_within(place >> 2, leaf_count) for place in places]
        start = _within(starts[part, group].astype("int64"), targets - width + 1)
        with nest.loop(width) as at:
            values = [leaves[leaf, at].astype("float64") for leaf in reached]
            total = (part, first + row, start + at)
            nest.store(totals, total, _in_pairs(combine, [totals[total], *values]))
    return nest.result(totals)


def _fixed(table: Tensor, rank: int) -> list[int]:
    shape = [size for size in table.shape if isinstance(size, int) and size > 0]
    if not len(shape) == table.rank == rank:
        raise TypeCheckError(f"needs a table of {rank} fixed sizes above 0, but got {table.shape}")
    return shape


def _within(index: Scalar, count: int, step: int = 1) -> Size:
    """An index from a table, as a multiple of `step` below `count * step`, whatever its value."""
    masked = scalar.reinterpret(index, f"u{index.dtype}") & (power_of_two(count) - 1) * step
    is_enough = count == power_of_two(count)
    return as_index(masked if is_enough else scalar.minimum(masked, (count - 1) * step))


def _in_pairs(operation: str, values: Sequence[Scalar]) -> Scalar:
    if (half := len(values) // 2) == 0:
        return values[0]
    parts = (_in_pairs(operation, part) for part in (values[:half], values[half:]))
    return scalar.apply(operation, *parts)
