"""Operators that write at indices. Only subscripts and `index_fill` count from the end."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar, move_axis
from relayvm.frontend.recipes import scattering
from relayvm.frontend.recipes.indexing import from_start, positions
from relayvm.frontend.recipes.reshaping import common_shape, expanded, flat, inverse, permuted
from relayvm.frontend.recipes.slicing import narrow
from relayvm.frontend.torch.axes import at_least_1d
from relayvm.frontend.torch.converters.elementwise import scaled
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.subscripts import is_mask, read_subscript
from relayvm.frontend.torch.values import Number, as_tensor, cast
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import full
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.indexing import scatter_elements, scatter_nd
from relayvm.ops.shape import expand_dims, stack

_REDUCTIONS = {
    "add": "add",
    "sum": "add",
    "multiply": "mul",
    "prod": "mul",
    "mean": "mean",
    "amin": "min",
    "amax": "max",
}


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
    written = scattering.scatter(write, at_least_1d(x), updates, how, with_data=include_self)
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

    written = scattering.scatter(write, data, updates, how, with_data=with_data)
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


@converts("masked_scatter")
def masked_scatter(block: Builder, /, x: Expr, mask: Expr, source: Expr) -> Expr:
    shape = common_shape(x.shape, mask.shape)
    places = positions(block, flat(expanded(mask, shape)))
    values = narrow(flat(source), 0, 0, places.shape[0])
    return in_shape(scatter_elements(flat(expanded(x, shape)), places, values), shape)
