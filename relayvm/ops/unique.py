"""Finding the distinct elements or rows of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.kernel.scalar import Buffer, equal
from relayvm.ops.core import (
    Array,
    NestBuilder,
    Tensor,
    as_scalar,
    case,
    composite,
    op,
    require,
    require_rank,
)
from relayvm.ops.core.ranking import Ranking, sort_key
from relayvm.ops.indexing import take
from relayvm.ops.shape import expand_dims


def _sort_rows(nest: NestBuilder, rows: Tensor) -> Ranking:
    """Stable sorts from the last column to the first put rows in dictionary order."""
    count, width = rows.shape
    order = Ranking(nest, count, rows.dtype)
    with nest.loop(count) as row:
        order.append(sort_key(as_scalar(0, rows.dtype)), row)
    with nest.loop(width) as step:
        with nest.loop(count) as rank:
            order.set_key(rank, sort_key(rows[order.position(rank), width - 1 - step]))
        order.sort()
    return order


def _find_leaders(nest: NestBuilder, rows: Tensor, order: Ranking) -> Buffer:
    """For each row, the first row that equals it."""
    count, width = rows.shape
    leaders, leader = nest.scratch([count], "int64"), nest.variable(0)
    with nest.loop(count) as rank:
        row, previous = order.position(rank), order.position(sizes.maximum(rank - 1, 0))
        is_new = nest.variable(rank < 1, "bool")
        with nest.loop(width) as column:
            is_same = equal(sort_key(rows[row, column]), sort_key(rows[previous, column]))
            nest.assign(is_new, is_new | ~is_same)
        with nest.if_(is_new):
            nest.assign(leader, row)
        nest.store(leaders, row, leader)
    return leaders


def _group_rows_reference(rows: Array, sorted: bool, dtype: str = "") -> list[Any]:
    # Ranks stand in for the values, so that NaN equals NaN. A column of 0 serves rows of none.
    ranks = np.unique(rows if rows.dtype.kind in "iu" else rows.astype(float), return_inverse=True)
    keys = np.pad(ranks[1].reshape(rows.shape), [(0, 0), (0, 1)])
    _, first, inverse, counts = np.unique(keys, True, True, True, axis=0)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    first, counts = (np.pad(x[order], (0, len(rows) - len(x))) for x in (first, counts))
    return [first, np.argsort(order)[inverse.ravel()], np.array([len(order)]), counts]


@op(
    reference=_group_rows_reference,
    samples=[
        case("i32[n, 3] in 0..2"),
        case("u8[40, n] in 0..2", sorted=False, dtype="int64"),
        case(np.array([[np.nan], [0], [1], [-0.0], [np.nan]])),
    ],
)
def group_rows(rows: Tensor, *, sorted: bool = True, dtype: str = "int32") -> list[Tensor]:
    """Numbers the distinct rows of a matrix, in sorted order or else as they first appear.

    It gives each group's first row, each row's group, the number of groups, and each group's size.
    The first and last are padded with 0 to the number of rows. All NaNs are equal.
    """
    require_rank(rows, 2, "rows")
    count = rows.shape[0]
    require(dtype in dtypes.SIGNED, f"cannot number rows in {dtype}")
    require(count <= int(dtypes.limits(dtype)[1]), f"cannot number {{}} rows in {dtype}", count)
    nest = NestBuilder()
    first, groups, total, members = (nest.output([n], dtype) for n in (count, count, 1, count))
    order = _sort_rows(nest, rows)
    leaders = _find_leaders(nest, rows, order)
    found = nest.variable(0, dtype)
    with nest.loop(count) as step:
        nest.store(first, step, 0)
        nest.store(members, step, 0)
        row = order.position(step) if sorted else step
        with nest.if_(equal(leaders[row], row)):
            nest.store(groups, row, found)
            nest.store(first, nest.index(found.astype("int64")), row)
            nest.assign(found, found + 1)
        group = nest.index(groups[nest.index(leaders[row])])
        nest.store(groups, row, group)
        nest.store(members, group, members[group] + 1)
    nest.store(total, 0, found)
    return [nest.result(output) for output in (first, groups, total, members)]


def _unique_reference(data: Array, sorted: bool, return_counts: bool) -> list[Array]:
    found = _group_rows_reference(data[:, None], sorted)
    return [data[found[0]], *found[: 3 + return_counts]]


@composite(
    reference=_unique_reference,
    samples=[case("i64[n] in 0..9"), case("f32[n]", sorted=False, return_counts=True)],
)
def unique(
    block: BlockBuilder, /, data: Expr, *, sorted: bool = True, return_counts: bool = False
) -> list[Expr]:
    """A vector's distinct values, their first indices, the inverse, their number, and their counts.

    All but the number are as long as `data`. What lies past the number of values means nothing.
    """
    require(data.rank == 1, f"needs a vector, but got rank {data.rank}")
    grouped = block.emit(group_rows(expand_dims(data, 1), sorted))
    found: list[Expr] = [TupleGetItem(grouped, field) for field in range(3 + return_counts)]
    return [take(data, found[0], axis=0), *found]
