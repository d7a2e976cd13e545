"""Sequences of tensors, of one dtype and rank.

Most sequences in exported models are made and taken apart at once. Those stay deferred, and leave
no trace in the program. The rest are trees at run time: see `sequences.rly`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from relayvm import sizes
from relayvm.errors import TypeCheckError, UnsupportedError
from relayvm.frontend import library
from relayvm.frontend.builder import Builder, Deferred, can_join
from relayvm.frontend.library import SEQUENCE
from relayvm.frontend.loops import Iteration, loop
from relayvm.ir.expr import Call, Expr
from relayvm.ir.relations import join
from relayvm.ir.types import TensorType, Type, without_values
from relayvm.ops.creation import from_sizes, zeros
from relayvm.ops.vm.sequences import extend
from relayvm.sizes import Size


class Listed(Deferred):
    """A sequence whose items are known one by one. `element` is a type that all of them have."""

    def __init__(self, items: Sequence[Expr], element: Type) -> None:
        self.items, self.known_type = tuple(items), SEQUENCE(without_values(element))
        self.is_open = not items

    def like(self, type_: Type) -> Expr:
        if self.is_open and library.is_of(type_, SEQUENCE):
            return Listed((), library.content(type_, SEQUENCE))
        return self

    def build(self, block: Builder) -> Expr:
        result: Expr = Call(library.constructor("Nil"), [], type_args=[element_type(self)])
        for item in reversed(self.items):
            result = block.emit(Call(library.constructor("Cons"), [item, result]))
        return library.call("sequence_of_list", result)


class Computed(Deferred):
    """A sequence whose items are a function of their position."""

    def __init__(self, length: Size, item: Callable[[Size], Expr], element: Type) -> None:
        self.length, self.item, self.known_type = length, item, SEQUENCE(element)

    def build(self, block: Builder) -> Expr:
        def iterate(count: Size, state: Sequence[Expr]) -> Iteration:
            return Iteration([insert(block, state[0], self.item(count))])

        return loop(block, self.length, [Listed((), element_type(self))], iterate)[0][0]


def element_type(sequence: Expr) -> TensorType:
    element = library.content(sequence.checked_type, SEQUENCE)
    assert isinstance(element, TensorType)
    return element


def length_of(block: Builder, sequence: Expr) -> Size:
    if isinstance(sequence, Listed | Computed):
        return len(sequence.items) if isinstance(sequence, Listed) else sequence.length
    element_type(sequence)
    return block.read_size(library.call("sequence_length", sequence), "length", signed=False)


def _position(block: Builder, given: Size, length: Size, last: Size) -> Size:
    """A position that may count from the end, as one from the start."""
    position = from_sizes([sizes.select(given < 0, given + length, given)])
    is_outside = sizes.less(last, given) | sizes.less(given, -length)
    message = "the position is out of range for the sequence"
    return block.read_size(block.checked(position, 1 - is_outside, message))


def item_at(block: Builder, sequence: Expr, given: Size) -> Expr:
    length = length_of(block, sequence)
    return _item(block, sequence, _position(block, given, length, length - 1))


def _item(block: Builder, sequence: Expr, position: Size) -> Expr:
    if isinstance(sequence, Computed):
        return block.emit(sequence.item(position))
    if not isinstance(sequence, Listed):
        return block.emit(library.call("sequence_at", sequence, from_sizes([position])))

    def search(items: Sequence[Expr], offset: Size) -> Expr:
        if not items:
            raise TypeCheckError("the sequence is empty")
        half = len(items) // 2
        if half == 0:
            return items[0]
        return block.branch(
            sizes.less(offset, half),
            lambda: search(items[:half], offset),
            lambda: search(items[half:], offset - half),
        )

    return search(sequence.items, position)


def insert(block: Builder, sequence: Expr, item: Expr, given: Size | None = None) -> Expr:
    """`sequence` with one more item, by default at the end."""
    item = block.emit(item)
    sequence = block.fitted(sequence, SEQUENCE(item.tensor_type))
    element = element_type(sequence)
    if not can_join(element, item.checked_type):
        error = UnsupportedError if element.dtype == item.dtype else TypeCheckError
        raise error(f"a sequence of {element} cannot hold {item.checked_type} too")
    position: Size | None = None
    if given is not None:
        length = length_of(block, sequence)
        position = _position(block, given, length, length)
    if isinstance(sequence, Listed) and isinstance(position, int | None):
        items = list(sequence.items)
        items.insert(len(items) if position is None else position, item)
        return Listed(items, join(element, item.checked_type))
    if position is None:
        return library.call("sequence_append", sequence, item)
    return library.call("sequence_insert", sequence, from_sizes([position]), item)


def erase(block: Builder, sequence: Expr, given: Size) -> Expr:
    length = length_of(block, sequence)
    position = _position(block, given, length, length - 1)
    if isinstance(sequence, Listed) and isinstance(position, int):
        items = sequence.items[:position] + sequence.items[position + 1 :]
        return Listed(items, element_type(sequence))
    return library.call("sequence_erase", sequence, from_sizes([position]))


def joined(
    block: Builder, count: Size, item: Callable[[Size], Expr], others: Sequence[Size], dtype: str
) -> Expr:
    """Items joined along their first axis."""

    def add_item(position: Size, state: Sequence[Expr]) -> Iteration:
        part = block.emit(item(position))
        part = block.expect(part, (part.shape[0], *others))
        return Iteration([extend(state[0], part, state[0].shape[0])])

    return loop(block, count, [zeros((0, *others), dtype)], add_item)[0][0]
