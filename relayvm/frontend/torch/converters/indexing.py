"""Operators that read or write at indices, or find them.

Only subscripts, `take`, `put` and `index_fill` count from the end. A subscript holds PyTorch's
advanced indices: integer tensors and masks, with None for an axis that is kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar, move_axis, take_one
from relayvm.frontend.recipes.indexing import from_start, look_up, positions, scatter_with
from relayvm.frontend.recipes.reshaping import common_shape, expanded, flat, inverse, permuted
from relayvm.frontend.recipes.slicing import narrow
from relayvm.frontend.torch.converters.elementwise import scaled
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import Number, as_tensor, at_least_1d, cast
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import indexing
from relayvm.ops.creation import full, iota
from relayvm.ops.cumulative import cumsum
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.indexing import argwhere, scatter_elements, scatter_nd
from relayvm.ops.nn.padding import pad
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import expand_dims, repeat, stack
from relayvm.ops.sorting import searchsorted
from relayvm.sizes import Size

_REDUCTIONS = {
    "add": "add",
    "sum": "add",
    "multiply": "mul",
    "prod": "mul",
    "mean": "mean",
    "amin": "min",
    "amax": "max",
}


@dataclass(frozen=True)
class Subscript:
    data: Expr  # With a new axis for each mask of rank 0.
    indices: dict[int, Expr]  # Integers, by the axis that they index.

    @property
    def outer(self) -> tuple[Size, ...]:
        """The shape that the indices broadcast to."""
        return common_shape(*(index.shape for index in self.indices.values()))

    @property
    def order(self) -> list[int]:
        """The data's axes, with those that have an index first."""
        return [*self.indices, *(a for a in range(self.data.rank) if a not in self.indices)]

    @property
    def result_order(self) -> list[int]:
        """How to arrange a result that has the indices' axes first.

        They take the place of the indexed axes if those are neighbours, and else stay in front.
        """
        first, count, width = min(self.indices), len(self.indices), len(self.outer)
        place = first if max(self.indices) - first < count else 0
        rest = range(width, width + self.data.rank - count)
        return [*rest[:place], *range(width), *rest[place:]]


def is_mask(index: Expr) -> bool:
    return index.dtype in ("bool", "uint8")


def read_subscript(block: Builder, data: Expr, indices: Sequence[Expr | None]) -> Subscript:
    found: dict[int, Expr] = {}
    axis = 0
    for index in indices:
        if index is not None and is_mask(index):
            if index.rank == 0:
                data, index = expand_dims(data, axis), expand_dims(index, 0)
            mask = block.expect(index, data.shape[axis : axis + index.rank])
            rows = block.emit(argwhere(mask, "int64"))
            found |= {axis + column: take_one(rows, column, 1) for column in range(mask.rank)}
            axis += mask.rank
        else:
            found |= {} if index is None else {axis: index}
            axis += 1
    return Subscript(data, found)


@converts("embedding")
def embedding(
    weight: Expr, indices: Expr, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Expr:
    """The options are for gradients only."""
    return look_up(weight, indices)


@converts("index_select")
def index_select(x: Expr, dim: int, index: Expr) -> Expr:
    chosen = indexing.take(at_least_1d(x), from_start(at_least_1d(index)), dim, mode="raise")
    return chosen if x.rank else in_shape(chosen, ())


@converts("gather")
def gather(x: Expr, dim: int, index: Expr, *, sparse_grad: bool) -> Expr:
    chosen = indexing.gather(at_least_1d(x), from_start(at_least_1d(index)), axis=dim)
    return in_shape(chosen, index.shape)


@converts("take")
def take(x: Expr, index: Expr) -> Expr:
    return indexing.take(x, index, mode="raise")


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(block: Builder, /, x: Expr, indices: Sequence[Expr | None]) -> Expr:
    subscript = read_subscript(block, x, indices)
    if len(subscript.indices) == 1:
        ((axis, only),) = subscript.indices.items()
        return indexing.take(subscript.data, only, axis, mode="raise")
    data = permuted(subscript.data, subscript.order)
    return permuted(indexing.adv_index([data, *subscript.indices.values()]), subscript.result_order)


@converts("nonzero")
def nonzero(x: Expr) -> Expr:
    return indexing.argwhere(x, "int64")


@converts("nonzero_static")
def nonzero_static(block: Builder, /, x: Expr, *, size: Size, fill_value: int) -> Expr:
    rows = block.emit(nonzero(x))
    return pad(rows, as_tensor(fill_value, "int64"), [(0, size - rows.shape[0]), (0, 0)])


@converts("nonzero_numpy", "where")
def nonzero_by_axis(block: Builder, /, x: Expr) -> list[Expr]:
    rows = block.emit(nonzero(at_least_1d(x)))
    return [take_one(rows, axis, 1) for axis in range(max(x.rank, 1))]


@converts("masked_select")
def masked_select(block: Builder, /, x: Expr, mask: Expr) -> Expr:
    shape = common_shape(x.shape, mask.shape)
    return indexing.take(expanded(x, shape), positions(block, flat(expanded(mask, shape))))


@converts("repeat_interleave.Tensor")
def repeated_positions(block: Builder, /, repeats: Expr, *, output_size: Size | None) -> Expr:
    counts = in_dtype(from_start(repeats), "int64")
    total = block.read_size(sum_(counts), "n", signed=False)
    found = searchsorted(cumsum(counts, 0), iota(total), right=True, dtype="int64")
    return found if output_size is None else block.expect(found, [output_size])


@converts("repeat_interleave.self_int", "repeat_interleave.self_Tensor")
def repeat_interleave(
    block: Builder, /, x: Expr, repeats: Expr | Size, dim: int | None, *, output_size: Size | None
) -> Expr:
    if not isinstance(repeats, Expr):
        return repeat(x, repeats, dim)
    x, axis = (flat(x), 0) if dim is None else (x, dim)
    counts = expanded(repeats, [x.shape[axis]])
    return indexing.take(x, repeated_positions(block, counts, output_size=output_size), axis)


def _reduction(name: str | None) -> str:
    if name is not None and name not in _REDUCTIONS:
        raise UnsupportedError(f'the reduction "{name}" is not supported')
    return "update" if name is None else _REDUCTIONS[name]


@converts("index_put", "_unsafe_index_put")
def index_put(
    block: Builder, /, x: Expr, indices: Sequence[Expr | None], values: Expr, accumulate: bool
) -> Expr:
    values = cast(values, x.dtype)
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if len(given) == 1 and set(values.shape) <= {1} and not accumulate:
        ((axis, mask),) = given.items()
        if is_mask(mask):  # One value under one mask needs no search.
            mask = block.expect(in_dtype(mask, "bool"), x.shape[axis : axis + mask.rank])
            chosen = expand_dims(mask, mask.rank, x.rank - axis - mask.rank)
            return ops.where(chosen, as_scalar(values), x)

    subscript = read_subscript(block, x, indices)
    data, outer = permuted(subscript.data, subscript.order), subscript.outer
    shape, order = outer + data.shape[len(subscript.indices) :], subscript.result_order
    updates = expanded(values, [shape[axis] for axis in order])
    coordinates = [expanded(in_dtype(i, "int64"), outer) for i in subscript.indices.values()]
    how = "add" if accumulate else "update"
    written = scatter_nd(data, stack(coordinates), permuted(updates, inverse(order)), how)
    return in_shape(permuted(written, inverse(subscript.order)), x.shape)


@converts("scatter_reduce.two")
def scatter_reduce(
    x: Expr, dim: int, index: Expr, source: Expr, reduce: str | None, *, include_self: bool
) -> Expr:
    if 0 in index.shape:
        return x
    places, updates = from_start(at_least_1d(index)), at_least_1d(source)
    for axis, length in enumerate(places.shape):
        updates = narrow(updates, axis, 0, length)

    def write(data: Expr, values: Expr, how: str) -> Expr:
        return scatter_elements(data, places, values, dim, how)

    how = _reduction(reduce)
    written = scatter_with(write, at_least_1d(x), updates, how, with_data=include_self)
    return in_shape(written, x.shape)


@converts("scatter.src", "scatter.reduce")
def scatter(x: Expr, dim: int, index: Expr, source: Expr, *, reduce: str | None = None) -> Expr:
    return scatter_reduce(x, dim, index, source, reduce, include_self=True)


@converts("scatter.value", "scatter.value_reduce")
def scatter_value(
    x: Expr, dim: int, index: Expr, value: Number, *, reduce: str | None = None
) -> Expr:
    return scatter(x, dim, index, full(as_tensor(value, x.dtype), index.shape), reduce=reduce)


@converts("scatter_add")
def scatter_add(x: Expr, dim: int, index: Expr, source: Expr) -> Expr:
    return scatter(x, dim, index, source, reduce="add")


def _write_slices(
    x: Expr, dim: int, index: Expr, source: Expr, how: str, with_data: bool = True
) -> Expr:
    data, updates = (move_axis(at_least_1d(each), dim, 0) for each in (x, source))
    places = expand_dims(flat(index), 0)

    def write(data: Expr, values: Expr, how: str) -> Expr:
        return scatter_nd(data, places, values, how)

    written = scatter_with(write, data, updates, how, with_data=with_data)
    return in_shape(move_axis(written, 0, dim), x.shape)


@converts("index_copy")
def index_copy(x: Expr, dim: int, index: Expr, source: Expr) -> Expr:
    return _write_slices(x, dim, from_start(index), source, "update")


@converts("index_add")
def index_add(x: Expr, dim: int, index: Expr, source: Expr, *, alpha: Number) -> Expr:
    return _write_slices(x, dim, from_start(index), scaled(source, alpha), "add")


@converts("index_reduce")
def index_reduce(
    x: Expr, dim: int, index: Expr, source: Expr, reduce: str, *, include_self: bool
) -> Expr:
    return _write_slices(x, dim, from_start(index), source, _reduction(reduce), include_self)


@converts("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(x: Expr, dim: int, index: Expr, value: Number) -> Expr:
    shape = list(at_least_1d(x).shape)
    shape[dim] = flat(index).shape[0]
    return _write_slices(x, dim, index, full(as_tensor(value, x.dtype), shape), "update")


@converts("put")
def put(x: Expr, index: Expr, source: Expr, accumulate: bool) -> Expr:
    how = "add" if accumulate else "update"
    return in_shape(scatter_elements(flat(x), flat(index), flat(source), 0, how), x.shape)


@converts("masked_scatter")
def masked_scatter(block: Builder, /, x: Expr, mask: Expr, source: Expr) -> Expr:
    shape = common_shape(x.shape, mask.shape)
    places = positions(block, flat(expanded(mask, shape)))
    values = narrow(flat(source), 0, 0, places.shape[0])
    return in_shape(scatter_elements(flat(expanded(x, shape)), places, values), shape)
