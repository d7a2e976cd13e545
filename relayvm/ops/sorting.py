"""Operators that sort, search and find distinct elements.

Equal elements keep their order, and NaN counts as the greatest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Lane, Reduce, Scalar, Variable, as_scalar, equal, select
from relayvm.kernel.tensor import Index, Tensor, unflatten
from relayvm.ops.core.operator import composite, op
from relayvm.ops.core.patterns import Elements, Sort
from relayvm.ops.core.ranking import Ranking, count_leading, sort_key
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, normalize_axis, replaced, require_positions, require_rank
from relayvm.ops.indexing import take
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size, Symbol

_STRIDE = 32
_MAX_FEW = 8  # So many keys and their positions stay in registers.


class _Row(NamedTuple):
    key_at: Callable[[Size], Scalar]
    length: Size
    dtype: str
    can_skip: bool  # Whether it is contiguous, and may be long.

    def skip_losers(self, nest: NestBuilder, seen: Variable, cutoff: Scalar, may: Scalar) -> None:
        """Moves on to the next key below `cutoff`, by vectors, but never past the last one."""
        if not self.can_skip:
            return
        lane, goes_on = Lane(_STRIDE), nest.variable(may)
        with nest.while_(goes_on & (seen + _STRIDE < self.length)):
            with nest.if_(self.key_at(nest.index(seen) + lane) < cutoff):
                nest.assign(goes_on, False)
            with nest.if_(goes_on):
                nest.assign(seen, seen + _STRIDE)
        with nest.if_(may & ~goes_on):
            wins = self.key_at(nest.index(seen) + lane) < cutoff
            places = nest.let(select(wins, as_scalar(lane, "int32"), _STRIDE))
            nest.assign(seen, seen + Reduce("minimum", (lane,), places, "int32").astype("int64"))


def _few_least(nest: NestBuilder, row: _Row, count: Size) -> Iterator[tuple[Size, Size]]:
    """Yields each rank and its position. A key takes its place among the leaders with no branch."""
    assert isinstance(count, int)
    keys = [nest.variable(sort_key(as_scalar(0, row.dtype))) for _ in range(count)]
    positions, seen = [nest.variable(0) for _ in keys], nest.variable(0)
    early = 4 * count
    with nest.while_(seen < row.length):
        row.skip_losers(nest, seen, keys[-1], seen >= early)
        key = nest.let(row.key_at(nest.index(seen)))
        # Early keys win too often for a branch on that to be predicted.
        with nest.if_((key < keys[-1]) | (seen < early)):
            beats = [nest.let((key < other) | (seen <= rank)) for rank, other in enumerate(keys)]
            for held, new in ((keys, key), (positions, seen)):
                for rank in reversed(range(count)):
                    moved = select(beats[rank - 1], held[rank - 1], new) if rank else new
                    nest.assign(held[rank], select(beats[rank], moved, held[rank]))
        nest.assign(seen, seen + 1)
    yield from enumerate(map(nest.index, positions))


def _many_least(nest: NestBuilder, row: _Row, count: Size) -> Iterator[tuple[Size, Size]]:
    """Candidates collect until there is no room, and are then sorted and cut back to `count`.

    Only what beats the last survivor is a candidate after that, so most keys cost a comparison.
    """
    room = sizes.minimum(row.length, 3 * count + 16)
    best, seen = Ranking(nest, room, row.dtype), nest.variable(0)
    cutoff = nest.variable(sort_key(as_scalar(0, row.dtype)))
    with nest.while_((seen < row.length) & (count > 0)):
        is_first_round = nest.let(best.count < 1)
        with nest.while_((seen < row.length) & (best.count < room)):
            row.skip_losers(nest, seen, cutoff, ~is_first_round)
            key = row.key_at(nest.index(seen))
            with nest.if_(is_first_round | (key < cutoff)):
                best.append(key, seen)
            nest.assign(seen, seen + 1)
        best.sort()
        nest.assign(best.count, count)
        nest.assign(cutoff, best.key(count - 1))
    with nest.loop(count) as rank:
        yield rank, best.position(rank)


def _first_in_order(
    data: Tensor, axis: int, count: Size, ascending: bool, ret_type: str, dtype: str = ""
) -> Tensor | list[Tensor]:
    """The first `count` elements of each sorted row, or their indices, or both."""
    if ret_type not in ("both", "values", "indices"):
        raise TypeCheckError(f'takes ret_type "both", "values" or "indices", but got "{ret_type}"')
    length, shape = data.shape[axis], replaced(data.shape, axis, count)
    if ret_type != "values":
        require_positions(length, dtype)
    nest = NestBuilder()
    values = nest.output(shape, data.dtype) if ret_type != "indices" else None
    indices = nest.output(shape, dtype) if ret_type != "values" else None
    rows = replaced(data.shape, axis, 1)

    def at(row: Size, position: Size) -> Index:
        return replaced(unflatten(row, rows), axis, position)

    def key(row: Size, position: Size) -> Scalar:
        return sort_key(data[at(row, position)], ascending=ascending)

    def store(nest: NestBuilder, row: Size, rank: Size, position: Size) -> None:
        if values:
            nest.store(values, at(row, rank), data[at(row, position)])
        if indices:
            nest.store(indices, at(row, rank), position)

    pattern = Sort(sizes.product(rows), length, count, key, store)
    row = nest.tasks(pattern.rows, 3 * length + 60 * count)
    can_skip = axis == data.rank - 1 and not sizes.prove(length < 2 * _STRIDE)
    choose = _few_least if isinstance(count, int) and 0 < count <= _MAX_FEW else _many_least
    for rank, position in choose(
        nest, _Row(partial(key, row), length, data.dtype, can_skip), count
    ):
        store(nest, row, rank, position)
    results: list[Tensor] = [nest.result(x, pattern=pattern) for x in (values, indices) if x]
    return results if ret_type == "both" else results[0]


def _order(data: Array, axis: int, is_ascend: bool, dtype: str = "") -> Any:
    data = data.astype(float) if data.dtype.name in dtypes.HALVES else data
    if is_ascend:
        return np.argsort(data, axis, stable=True)
    # Reversing twice keeps equal elements in their order.
    return data.shape[axis] - 1 - np.flip(np.argsort(np.flip(data, axis), axis, stable=True), axis)


_SAMPLES = [
    case("f32[n, m]"),
    case("i32[n, 3] in 0..4", axis=0, is_ascend=False),
    case("u8[2, 70, n]", axis=1),
    case("f64[n, 150] in -9e99..9e99"),
    case("i64[150] in -2**63..2**63", is_ascend=False),
    case("f32[150]", is_ascend=False),
    case("f16[n]", is_ascend=False),
    case(np.array([1, np.nan, -0.0, -np.inf, 0, -np.nan, np.inf, -2, -0.0])),
]


@op(
    reference=lambda data, axis, is_ascend: np.take_along_axis(
        data, _order(data, axis, is_ascend), axis
    ),
    samples=_SAMPLES,
)
def sort(data: Tensor, *, axis: int = -1, is_ascend: bool = True) -> Any:
    """`data`, sorted along an axis."""
    axis = normalize_axis(axis, data.rank)
    return _first_in_order(data, axis, data.shape[axis], is_ascend, "values")


@op(reference=_order, samples=_SAMPLES)
def argsort(data: Tensor, *, axis: int = -1, is_ascend: bool = True, dtype: str = "int32") -> Any:
    """The indices that sort `data` along an axis. Equal elements keep their order."""
    axis = normalize_axis(axis, data.rank)
    return _first_in_order(data, axis, data.shape[axis], is_ascend, "indices", dtype)


def _topk_reference(
    data: Array, k: int, axis: int, ret_type: str, is_ascend: bool, dtype: str, allowzero: bool
) -> Any:
    indices = _order(data, axis, is_ascend)
    if k >= 1 or allowzero:
        indices = np.take(indices, np.arange(k), axis)
    values = np.take_along_axis(data, indices, axis)
    return {"both": (values, indices), "values": values, "indices": indices}[ret_type]


@op(
    reference=_topk_reference,
    samples=[
        case("f32[n, m]", k=3),
        case("i32[200, n] in 0..50", k=5, axis=0, is_ascend=True, dtype="int64"),
        case("i32[n, 300] in 0..40", k=8),
        case("f32[2, 150]", k=Symbol.named("n"), allowzero=True),
        case("f64[n]", k=0, ret_type="values"),
        case("i8[3, 40]", k=Symbol.named("n"), ret_type="indices"),
    ],
)
def topk(
    data: Tensor,
    *,
    k: Size = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
    allowzero: bool = False,
) -> Any:
    """The `k` greatest elements along an axis, or the least, in order, and their indices.

    `ret_type` is "both", "values" or "indices". A `k` below 1 means all, unless `allowzero` is set.
    """
    axis = normalize_axis(axis, data.rank)
    length = data.shape[axis]
    count = k if allowzero else sizes.select(k < 1, length, k)
    require((count >= 0) & (count <= length), "cannot choose {} of {} elements", count, length)
    return _first_in_order(data, axis, count, is_ascend, ret_type, dtype)


def _searchsorted_reference(rows: Array, values: Array, right: bool, dtype: str) -> Array:
    result = np.empty(values.shape, dtype)
    for row in np.ndindex(rows.shape[:-1]):
        result[row] = np.searchsorted(rows[row], values[row], "right" if right else "left")
    return result


@op(
    reference=_searchsorted_reference,
    samples=[
        case(np.array([-2, -1, -1, 0, 2.5, np.nan], "float32"), "f32[n, 2]"),
        case(np.array([[1, 3, 3, 7], [0, 0, 4, 5]]), "i64[2, n] in -1..9", right=True),
        case("i8[m] in 3..4", "i8[n] in 2..5", dtype="int64"),
    ],
)
def searchsorted(
    sorted_sequence: Tensor, values: Tensor, *, right: bool = False, dtype: str = "int32"
) -> Tensor:
    """Where each value belongs in its sorted row: before its equals, or with `right` after them."""
    require_rank(sorted_sequence, 1, "a sequence", or_more=True)
    require(sorted_sequence.dtype == values.dtype, "needs a sequence and values of one dtype")
    *rows, length = sorted_sequence.shape
    require_positions(length + 1, dtype)
    if rows:
        require_rank(values, sorted_sequence.rank, "values")
    for a, b in zip(rows, values.shape, strict=False):
        same_size(a, b, "numbers of rows")

    nest = NestBuilder()
    result = nest.output(values.shape, dtype)

    def search(nest: NestBuilder, number: Size) -> None:
        index = unflatten(number, values.shape)
        wanted = nest.let(sort_key(values[index]))

        def is_before(position: Size) -> Scalar:
            found = sort_key(sorted_sequence[(*index[: len(rows)], position)])
            return found <= wanted if right else found < wanted

        nest.store(result, index, count_leading(nest, length, is_before).astype(dtype))

    search(nest, nest.tasks(values.size, cost=100))
    return nest.result(result, pattern=Elements(values.size, search))


def _sort_rows(nest: NestBuilder, rows: Tensor) -> Ranking:
    """The rows in dictionary order, by stable sorts from the last column to the first."""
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
