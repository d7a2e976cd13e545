"""TensorFlow's lists: sequences of slots, each of which holds a tensor or reads as zeros.

A list that is only reserved, that only views a tensor's rows, or that a loop fills in order leaves
no trace in the program.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from relayvm import sizes
from relayvm.errors import TypeCheckError, UnsupportedError
from relayvm.frontend import library
from relayvm.frontend.builder import Builder, Deferred, can_join
from relayvm.frontend.library import OPTION, SEQUENCE
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes.slicing import lengthened
from relayvm.ir.expr import Call, Expr
from relayvm.ir.types import Dim, TensorType, Type, without_values
from relayvm.ops.creation import from_sizes, zeros
from relayvm.sizes import Size, Symbol

_OUTSIDE = "the index is outside the list"


class Reserved(Deferred):
    """Empty slots. Their type is a guess until something is written to one."""

    is_open = True

    def __init__(self, length: Size, shape: Sequence[Dim] | None, dtype: str) -> None:
        self.length, self.has_rank = length, shape is not None
        self.known_type = SEQUENCE(OPTION(TensorType(shape or (), dtype)))

    def like(self, type_: Type) -> Expr:
        if not library.is_of(type_, SEQUENCE):
            return self
        element = _element_of(type_)
        return Reserved(self.length, element.shape, element.dtype)

    def build(self, block: Builder) -> Expr:
        return library.call("sequence_repeated", from_sizes([self.length]), _empty_slot(self))


class Rows(Deferred):
    """A tensor's rows, and then empty slots up to `length`."""

    def __init__(self, tensor: Expr, length: Size | None = None) -> None:
        if tensor.rank == 0:
            raise TypeCheckError("a scalar has no rows to make a list of")
        self.tensor, self.length = tensor, tensor.shape[0] if length is None else length
        self.spare = self.length - tensor.shape[0]
        self.known_type = SEQUENCE(OPTION(TensorType(tensor.shape[1:], tensor.dtype)))

    def build(self, block: Builder) -> Expr:
        items = built_from(block, self.tensor.shape[0], lambda i: take_one(self.tensor, i), self)
        return items if self.spare == 0 else resized(block, items, self.length)

    def whole(self) -> Expr:
        return lengthened(self.tensor, self.length)


@dataclass(eq=False)
class Filler:
    """A guess that iteration `i` of a loop writes slot `i` of a list, always with the same shape.

    Such a list needs no slots: its items are the rows that the loop stacks.
    """

    start: Reserved
    has_room: bool = False  # Whether the loop is known to end before the list does.
    may_grow: bool = False
    shape: tuple[Size, ...] | None = None

    def row(self, items: Expr, fixed: set[Symbol]) -> Expr:
        """What an iteration has written. `fixed` are the sizes that no iteration changes."""
        if not isinstance(items, Filling) or items.filler is not self:
            raise WrongGuess(self)
        row = items.written
        if row is None or row.dtype != element_type(self.start).dtype:
            raise WrongGuess(self)
        is_fixed = all(sizes.symbols(size) <= fixed for size in row.shape)
        if not is_fixed or self.shape not in (None, row.shape):
            raise WrongGuess(self)
        self.shape = row.shape
        return row

    def filled(self, stack: Expr) -> Rows:
        return Rows(stack, sizes.maximum(self.start.length, stack.shape[0] * self.may_grow))


class WrongGuess(Exception):
    def __init__(self, filler: Filler) -> None:
        self.filler = filler


class Filling(Deferred):
    """A `Filler`'s list of `count` items. `written` is the last, if this iteration added it."""

    def __init__(self, filler: Filler, count: Size, written: Expr | None = None) -> None:
        self.filler, self.count, self.written = filler, count, written
        self.length = sizes.maximum(filler.start.length, count)
        self.known_type = filler.start.checked_type

    def build(self, block: Builder) -> Expr:
        raise WrongGuess(self.filler)

    def put(self, block: Builder, index: Size, item: Expr, *, may_grow: bool) -> Filling:
        filler = self.filler
        if self.written is not None or index != self.count or isinstance(item, Deferred):
            raise WrongGuess(filler)
        filler.may_grow = may_grow
        if not (may_grow or filler.has_room):
            item = block.failing_unless(item, sizes.less(index, filler.start.length), _OUTSIDE)
        return Filling(filler, index + 1, item)


def built_from(block: Builder, length: Size, item: Callable[[Size], Expr], like: Expr) -> Expr:
    def iterate(count: Size, state: Sequence[Expr]) -> Iteration:
        return Iteration([push(block, state[0], block.emit(item(count)))])

    element = element_type(like)
    return loop(block, length, [Reserved(0, element.shape, element.dtype)], iterate)[0][0]


def _element_of(type_: Type) -> TensorType:
    element = library.content(library.content(type_, SEQUENCE), OPTION)
    assert isinstance(element, TensorType)
    return element


def element_type(items: Expr) -> TensorType:
    if isinstance(items, Filling):  # Its type is still open.
        raise WrongGuess(items.filler)
    return _element_of(items.checked_type)


def _empty_slot(items: Expr) -> Expr:
    return Call(library.constructor("None"), [], type_args=[element_type(items)])


def length_of(block: Builder, items: Expr) -> Size:
    if isinstance(items, Reserved | Rows | Filling):
        return items.length
    element_type(items)
    return block.read_size(library.call("sequence_length", items), "length", signed=False)


def _position(block: Builder, index: Size, length: Size) -> Expr:
    is_inside = (1 - sizes.less(index, 0)) & sizes.less(index, length)
    # Even a constant index may be in a branch that is never taken.
    return block.failing_unless(from_sizes([index]), is_inside, _OUTSIDE)


def get(block: Builder, items: Expr, index: Size, hint: Sequence[Dim] | None) -> Expr:
    """`hint` is what the reader states of the items' shape."""
    if isinstance(items, Rows) and items.spare == 0 and sizes.prove(index >= 0):
        return block.emit(take_one(items.tensor, index))
    position = _position(block, index, length_of(block, items))
    if isinstance(items, Rows):
        rows, index = items.tensor, block.read_size(position)
        is_written = 1 if items.spare == 0 else sizes.less(index, rows.shape[0])
        return block.branch(
            is_written, lambda: take_one(rows, index), lambda: blank(block, items, hint)
        )
    if isinstance(items, Reserved):
        return block.emit(blank(block, items, hint))
    slot = block.emit(library.call("sequence_at", items, position))
    return _or_else(block, slot, lambda value: value, lambda: blank(block, items, hint))


def _or_else(
    block: Builder, slot: Expr, present: Callable[[Expr], Expr], absent: Callable[[], Expr]
) -> Expr:
    return block.branch(
        library.call("option_is_present", slot),
        lambda: present(block.emit(library.call("option_value", slot))),
        absent,
    )


def blank(block: Builder, items: Expr, hint: Sequence[Dim] | None) -> Expr:
    """What an empty slot reads as. A size that nothing states is that of the other items."""
    element = element_type(items)
    shape = list(element.shape)
    if isinstance(items, Reserved) and not items.has_rank:
        if hint is None:
            raise UnsupportedError("it reads a list of unknown rank; give it an element_shape")
        shape = list(hint)
    if hint is not None and len(hint) == len(shape):
        shape = [stated if own is None else own for own, stated in zip(shape, hint, strict=True)]
    if None not in shape:
        return zeros(shape, element.dtype)

    def unknown() -> Expr:
        empty = zeros([0 if dim is None else dim for dim in shape], element.dtype)
        message = "the list has an empty slot whose shape is not known; give it an element_shape"
        return block.failing_unless(empty, sizes.equal(length_of(block, items), 0), message)

    if isinstance(items, Reserved):
        return unknown()
    first = block.emit(library.call("sequence_first_present", items, from_sizes([0])))
    return _or_else(block, first, lambda value: zeros(value.shape, element.dtype), unknown)


def _ready_for(block: Builder, items: Expr, item: Expr) -> tuple[Expr, Expr]:
    """The list with a type that suits the item, and the item in a slot."""
    type_ = without_values(item.tensor_type)
    if isinstance(items, Reserved) and element_type(items).dtype == item.dtype:
        items = items.like(SEQUENCE(OPTION(type_)))
    if not can_join(element := element_type(items), type_):
        raise UnsupportedError(f"a list of {element} cannot hold {type_} too")
    return items, Call(library.constructor("Some"), [item], type_args=[type_])


def push(block: Builder, items: Expr, item: Expr) -> Expr:
    if isinstance(items, Filling):
        return items.put(block, items.length, item, may_grow=True)
    return library.call("sequence_append", *_ready_for(block, items, item))


def put(block: Builder, items: Expr, index: Size, item: Expr, *, may_grow: bool) -> Expr:
    if isinstance(items, Filling):
        return items.put(block, index, item, may_grow=may_grow)
    items, slot = _ready_for(block, items, item)
    length = length_of(block, items)
    if may_grow:
        length = sizes.maximum(length, index + 1)
        items = resized(block, items, length)
    return library.call("sequence_set", items, _position(block, index, length), slot)


def resized(block: Builder, items: Expr, length: Size) -> Expr:
    if isinstance(items, Reserved):
        element = element_type(items)
        return Reserved(length, element.shape if items.has_rank else None, element.dtype)
    return library.call("sequence_resized", items, from_sizes([length]), _empty_slot(items))


def stacked(
    block: Builder,
    items: Expr,
    count: Size,
    index: Callable[[Size], Size],
    hint: Sequence[Dim] | None,
) -> Expr:
    """`count` of the items as one tensor."""

    def collect(shape: Sequence[Size]) -> Expr:
        def iterate(position: Size, _: Sequence[Expr]) -> Iteration:
            return Iteration([], [block.expect(get(block, items, index(position), hint), shape)])

        return loop(block, count, [], iterate)[1][0]

    element = element_type(items)
    if None not in element.shape and not isinstance(items, Reserved):
        return collect(element.sizes)
    # Only the items that are asked for need to agree in shape.
    example = block.branch(
        sizes.less(0, count),
        lambda: get(block, items, index(0), hint),
        lambda: blank(block, items, hint),
    )
    return collect(example.shape)
