"""TensorFlow 2's TensorList, and TensorFlow 1's TensorArray, whose flow stands for its items."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend import sequences
from relayvm.frontend.builder import Builder
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.operands import take_one
from relayvm.frontend.tensorflow import lists
from relayvm.frontend.tensorflow.lists import Reserved, Rows, length_of
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import Opaque, supported
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ir.types import Dim
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.cumulative import cumsum
from relayvm.ops.helpers import in_dtype
from relayvm.ops.reduction import sum_
from relayvm.ops.slices import strided_slice
from relayvm.sizes import Size

_Hint = Sequence[Dim] | None


def _hint(block: Builder, element_shape: Expr) -> _Hint:
    """A scalar leaves the rank open, and -1 a size."""
    if element_shape.rank == 0:
        return None
    return [dim if sizes.prove(dim >= 0) else None for dim in block.read_sizes(element_shape)]


def _count(block: Builder, value: Expr) -> Size:
    count = block.read_size(value, "length")
    checked = block.checked(from_sizes([count]), count >= 0, "a list's length must not be negative")
    return count if sizes.prove(count >= 0) else block.read_size(checked, "length", signed=False)


@converts("TensorListReserve")
def reserve(block: Builder, /, shape: Expr, length: Expr, *, element_dtype: str) -> Expr:
    return Reserved(_count(block, length), _hint(block, shape), supported(element_dtype))


@converts("EmptyTensorList")
def empty(block: Builder, /, shape: Expr, limit: Expr, *, element_dtype: str) -> Expr:
    return Reserved(0, _hint(block, shape), supported(element_dtype))


@converts("TensorListFromTensor")
def from_tensor(tensor: Expr, shape: Expr) -> Expr:
    return Rows(tensor)


@converts("TensorListLength")
def length(block: Builder, /, items: Expr) -> Expr:
    return from_sizes([length_of(block, items)], (), "int32")


@converts("TensorListElementShape")
def element_shape(items: Expr, *, shape_type: str) -> Expr:
    if isinstance(items, Reserved) and not items.has_rank:
        return from_sizes([-1], (), shape_type)
    shape = [-1 if dim is None else dim for dim in lists.element_type(items).shape]
    return from_sizes(shape, [len(shape)], shape_type)


@converts("TensorListGetItem")
def get_item(
    block: Builder, /, items: Expr, index: Expr, shape: Expr, *, element_dtype: str
) -> Expr:
    return lists.get(block, items, block.read_size(index, "index"), _hint(block, shape))


@converts("TensorListSetItem")
def set_item(
    block: Builder, /, items: Expr, index: Expr, item: Expr, *, resize_if_index_out_of_bounds: bool
) -> Expr:
    position = block.read_size(index, "index")
    return lists.put(block, items, position, item, may_grow=resize_if_index_out_of_bounds)


@converts("TensorListPushBack")
def push_back(block: Builder, /, items: Expr, item: Expr) -> Expr:
    return lists.push(block, items, item)


@converts("TensorListPopBack")
def pop_back(block: Builder, /, items: Expr, shape: Expr, *, element_dtype: str) -> list[Expr]:
    last = length_of(block, items) - 1
    item = lists.get(block, items, last, _hint(block, shape))
    return [lists.resized(block, items, last), item]


@converts("TensorListResize")
def resize(block: Builder, /, items: Expr, length: Expr) -> Expr:
    return lists.resized(block, items, _count(block, length))


@converts("TensorListStack")
def stack(
    block: Builder, /, items: Expr, shape: Expr, *, element_dtype: str, num_elements: int
) -> Expr:
    if isinstance(items, Rows):
        whole = block.emit(items.whole())
    else:
        count = length_of(block, items)
        whole = lists.stacked(block, items, count, lambda i: i, _hint(block, shape))
    return whole if num_elements < 0 else block.expect(whole, (num_elements, *whole.shape[1:]))


def _gathered(block: Builder, items: Expr, indices: Expr, hint: _Hint) -> Expr:
    def index(position: Size) -> Size:
        return block.read_size(take_one(indices, position), "index")

    is_in_order = _counts_from_zero(block, indices)
    if isinstance(items, Rows) and is_in_order and indices.shape == (items.length,):
        return items.whole()
    return lists.stacked(block, items, indices.shape[0], index, hint)


@converts("TensorListGather")
def gather(
    block: Builder, /, items: Expr, indices: Expr, shape: Expr, *, element_dtype: str
) -> Expr:
    return _gathered(block, items, indices, _hint(block, shape))


def _counts_from_zero(block: Builder, indices: Expr) -> bool:
    if isinstance(indices, Constant):
        return np.array_equal(indices.data, np.arange(indices.data.size))
    made = block.definition(indices)
    return isinstance(made, Call) and made.op is iota


def _scattered(block: Builder, items: Expr, rows: Expr, indices: Expr, *, may_grow: bool) -> Expr:
    rows = block.expect(rows, (indices.shape[0], *rows.shape[1:]))
    lengths = (rows.shape[0], 0) if may_grow else (rows.shape[0],)
    if (
        isinstance(items, Reserved)
        and items.length in lengths
        and _counts_from_zero(block, indices)
    ):
        return Rows(rows)

    def iterate(count: Size, state: Sequence[Expr]) -> Iteration:
        index, row = block.read_size(take_one(indices, count)), block.emit(take_one(rows, count))
        return Iteration([lists.put(block, state[0], index, row, may_grow=may_grow)])

    return loop(block, rows.shape[0], [items], iterate)[0][0]


@converts("TensorListScatter", "TensorListScatterV2")
def scatter(
    block: Builder, /, rows: Expr, indices: Expr, shape: Expr, length: Expr | None = None
) -> Expr:
    min_length = 0 if length is None else sizes.maximum(block.read_size(length, "length"), 0)
    items = Reserved(min_length, rows.shape[1:], rows.dtype)
    return _scattered(block, items, rows, indices, may_grow=True)


@converts("TensorListScatterIntoExistingList")
def scatter_into(block: Builder, /, items: Expr, rows: Expr, indices: Expr) -> Expr:
    return _scattered(block, items, rows, indices, may_grow=True)


def _concatenated(block: Builder, items: Expr, hint: _Hint) -> list[Expr]:
    """The items joined along their first axis, and the length of each."""
    count = length_of(block, items)
    example = block.emit(lists.blank(block, items, hint and [0, *hint[1:]]))

    def item(position: Size) -> Expr:
        return lists.get(block, items, position, hint)

    def measure(position: Size, _: Sequence[Expr]) -> Iteration:
        return Iteration([], [from_sizes(item(position).shape[:1])])

    joined = sequences.joined(block, count, item, example.shape[1:], example.dtype)
    return [joined, loop(block, count, [], measure)[1][0]]


@converts("TensorListConcat")
def concat(
    block: Builder, /, items: Expr, *, element_dtype: str, element_shape: _Hint
) -> list[Expr]:
    return _concatenated(block, items, element_shape)


@converts("TensorListConcatV2")
def concat_v2(
    block: Builder, /, items: Expr, shape: Expr, leading: Expr, *, element_dtype: str
) -> list[Expr]:
    if leading.shape != (0,):
        raise UnsupportedError("leading_dims must be empty")
    return _concatenated(block, items, _hint(block, shape))


def _split(block: Builder, tensor: Expr, lengths: Expr) -> Expr:
    lengths = block.emit(in_dtype(lengths, "int64"))
    is_whole = sizes.equal(block.read_size(sum_(lengths)), tensor.shape[0])
    tensor = block.checked(tensor, is_whole, "the lengths must add up to the first size")
    ends = block.emit(cumsum(lengths))

    def part(position: Size) -> Expr:
        size, end = (block.read_size(take_one(x, position), signed=False) for x in (lengths, ends))
        return strided_slice(tensor, [end - size], [end])

    like = Reserved(0, (None, *tensor.shape[1:]), tensor.dtype)
    return lists.built_from(block, lengths.shape[0], part, like)


@converts("TensorListSplit")
def split(block: Builder, /, tensor: Expr, shape: Expr, lengths: Expr) -> Expr:
    return _split(block, tensor, lengths)


@converts("TensorArrayV3")
def array(
    block: Builder,
    /,
    size: Expr,
    *,
    dtype: str,
    element_shape: _Hint,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool,
    tensor_array_name: str,
) -> list[Expr]:
    handle = Opaque("resource", dynamic_size)
    return [handle, Reserved(_count(block, size), element_shape, supported(dtype))]


def _may_grow(handle: Expr) -> bool:
    if not isinstance(handle, Opaque):
        raise UnsupportedError("which TensorArray it writes to must be known before the run")
    return bool(handle.content)


@converts("TensorArrayWriteV3")
def array_write(block: Builder, /, handle: Expr, index: Expr, item: Expr, flow: Expr) -> Expr:
    return lists.put(block, flow, block.read_size(index, "index"), item, may_grow=_may_grow(handle))


@converts("TensorArrayReadV3")
def array_read(block: Builder, /, handle: Expr, index: Expr, flow: Expr, *, dtype: str) -> Expr:
    return lists.get(block, flow, block.read_size(index, "index"), None)


@converts("TensorArraySizeV3")
def array_size(block: Builder, /, handle: Expr, flow: Expr) -> Expr:
    return length(block, flow)


@converts("TensorArrayGatherV3")
def array_gather(
    block: Builder, /, handle: Expr, indices: Expr, flow: Expr, *, dtype: str, element_shape: _Hint
) -> Expr:
    return _gathered(block, flow, indices, element_shape)


@converts("TensorArrayScatterV3")
def array_scatter(block: Builder, /, handle: Expr, indices: Expr, rows: Expr, flow: Expr) -> Expr:
    return _scattered(block, flow, rows, indices, may_grow=_may_grow(handle))


@converts("TensorArrayConcatV3")
def array_concat(
    block: Builder, /, handle: Expr, flow: Expr, *, dtype: str, element_shape_except0: _Hint
) -> list[Expr]:
    hint = None if element_shape_except0 is None else [None, *element_shape_except0]
    return _concatenated(block, flow, hint)


@converts("TensorArraySplitV3")
def array_split(block: Builder, /, handle: Expr, tensor: Expr, lengths: Expr, flow: Expr) -> Expr:
    return _split(block, tensor, lengths)
