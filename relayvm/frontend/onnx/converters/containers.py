"""Sequences of tensors, and values that may be absent, which are the prelude's `Option`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import onnx

from relayvm import sizes
from relayvm.errors import ParseError, TypeCheckError
from relayvm.frontend import library, sequences
from relayvm.frontend.builder import Builder, Deferred
from relayvm.frontend.library import OPTION, constructor, content, is_of
from relayvm.frontend.loops import Iteration, loop
from relayvm.frontend.onnx.registry import Subgraph, converts
from relayvm.frontend.onnx.tensors import dtype_of, hinted_type
from relayvm.frontend.operands import constant, move_axis, take_one
from relayvm.frontend.recipes.slicing import narrow
from relayvm.frontend.sequences import Computed, Listed, element_type, item_at, length_of
from relayvm.ir.adt import Clause, Match, PatternConstructor, PatternVar, PatternWildcard
from relayvm.ir.expr import Call, Constant, Expr, Fatal, Var
from relayvm.ir.types import Dim, TensorType, Type, scalar_type
from relayvm.ops.core import normalize_axis
from relayvm.ops.creation import from_sizes, full
from relayvm.ops.helpers import in_shape
from relayvm.ops.shape import concatenate, expand_dims
from relayvm.ops.slices import strided_slice
from relayvm.sizes import Size


@converts("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Expr:
    return Listed((), scalar_type(dtype_of(dtype)))


@converts("SequenceConstruct")
def sequence_construct(block: Builder, /, *items: Expr) -> Expr:
    result: Expr = Listed((), items[0].tensor_type)
    for item in items:
        result = sequences.insert(block, result, item)
    return result


@converts("SequenceLength")
def sequence_length(block: Builder, /, sequence: Expr) -> Expr:
    return from_sizes([length_of(block, sequence)])


@converts("SequenceAt")
def sequence_at(block: Builder, /, sequence: Expr, position: Expr) -> Expr:
    return item_at(block, sequence, block.read_size(position, "position"))


@converts("SequenceInsert")
def sequence_insert(
    block: Builder, /, sequence: Expr, item: Expr, position: Expr | None = None
) -> Expr:
    given = None if position is None else block.read_size(position, "position")
    return sequences.insert(block, sequence, item, given)


@converts("SequenceErase")
def sequence_erase(block: Builder, /, sequence: Expr, position: Expr | None = None) -> Expr:
    given = -1 if position is None else block.read_size(position, "position")
    return sequences.erase(block, sequence, given)


@converts("SequenceMap")
def sequence_map(block: Builder, /, *inputs: Expr, body: Subgraph) -> list[Expr]:
    """An input that is a tensor goes whole to every call of the body."""
    length = length_of(block, inputs[0])
    mapped = [library.is_of(x.checked_type, library.SEQUENCE) for x in inputs]
    others = [length_of(block, x) for x in itertools.compress(inputs[1:], mapped[1:])]
    agree = sizes.product(sizes.equal(other, length) for other in others)
    trip_count = block.read_size(
        block.checked(from_sizes([length]), agree, "the sequences differ in length")
    )

    def iterate(count: Size, done: Sequence[Expr]) -> Iteration:
        pairs = zip(inputs, mapped, strict=True)
        results = body.run([item_at(block, x, count) if is_mapped else x for x, is_mapped in pairs])
        return Iteration(
            [sequences.insert(block, *pair) for pair in zip(done, results, strict=True)]
        )

    empty = Listed((), element_type(inputs[0]))
    return loop(block, trip_count, [empty] * len(body.graph.outputs), iterate)[0]


@converts("SplitToSequence")
def split_to_sequence(
    block: Builder, /, data: Expr, split: Expr | None = None, *, axis: int, keepdims: bool
) -> Expr:
    axis = normalize_axis(axis, data.rank)
    length = data.shape[axis]

    def element(*size: Dim) -> TensorType:
        return TensorType((*data.shape[:axis], *size, *data.shape[axis + 1 :]), data.dtype)

    def part(start: Size, size: Size) -> Expr:
        return strided_slice(data, [start], [start + size], axes=[axis])

    if split is None or split.rank == 0:
        size = 1 if split is None else block.read_size(split, "n", signed=False)
        if not keepdims:
            # The standard ignores `keepdims` beside a size, but PyTorch's `unbind` relies on it.
            data = block.checked(data, sizes.equal(size, 1), "only parts of size 1 lose their axis")
            return Computed(length, lambda i: take_one(data, i, axis), element())
        if size == 1:
            return Computed(
                length, lambda i: expand_dims(take_one(data, i, axis), axis), element(1)
            )
        data = block.checked(data, size > 0, "the size of the parts must be positive")
        count = sizes.ceil_divide(length, sizes.maximum(size, 1))
        return Computed(count, lambda i: part(i * size, size), element(None))

    mismatch = "the sizes of the parts must add up to the axis, and none may be negative"
    if isinstance(split.shape[0], int):
        each = block.read_sizes(split, "n", signed=False)
        *starts, total = itertools.accumulate(each, initial=0)
        is_valid = sizes.equal(total, length) * sizes.product(size >= 0 for size in each)
        data = block.checked(data, is_valid, mismatch)
        parts = [block.emit(part(*pair)) for pair in zip(starts, each, strict=True)]
        return Listed(parts, element(each[0] if len(set(each)) == 1 else None))

    match block.definition(split):
        # PyTorch's `repeat_interleave` cuts this way, and then needs to know the parts' shapes.
        case Call(op=op, args=[Constant(data=fill)]) if op is full and fill.item() > 0:
            step = int(fill.item())
            data = block.checked(data, sizes.equal(split.shape[0] * step, length), mismatch)
            return Computed(
                split.shape[0], lambda i: narrow(data, axis, i * step, step), element(step)
            )

    def iterate(count: Size, state: Sequence[Expr]) -> Iteration:
        size = block.read_size(take_one(split, count), "n", signed=False)
        start = block.read_size(state[1], "start", signed=False)
        grown = sequences.insert(block, state[0], part(start, size))
        return Iteration([grown, from_sizes([start + size])])

    (made, end), _ = loop(
        block, split.shape[0], [Listed((), element(None)), from_sizes([0])], iterate
    )
    return block.checked(made, sizes.equal(block.read_size(end), length), mismatch)


@converts("ConcatFromSequence")
def concat_from_sequence(block: Builder, /, sequence: Expr, *, axis: int, new_axis: bool) -> Expr:
    if isinstance(sequence, Listed):
        if not sequence.items:
            raise TypeCheckError("the sequence is empty")
        return concatenate([expand_dims(x, axis) if new_axis else x for x in sequence.items], axis)

    element, length = element_type(sequence), length_of(block, sequence)
    axis = normalize_axis(axis, element.rank + new_axis)
    first = item_at(block, sequence, 0)
    if not new_axis and element.shape[axis] is None:
        others = move_axis(first, axis, 0).shape[1:]
        joined = sequences.joined(
            block,
            length,
            lambda i: move_axis(item_at(block, sequence, i), axis, 0),
            others,
            first.dtype,
        )
        return move_axis(joined, 0, axis)

    def iterate(count: Size, _: Sequence[Expr]) -> Iteration:
        return Iteration([], [block.expect(item_at(block, sequence, count), first.shape)])

    stacked = move_axis(loop(block, length, [], iterate)[1][0], 0, axis)
    if new_axis:
        return stacked
    shape = first.shape
    return in_shape(stacked, (*shape[:axis], length * shape[axis], *shape[axis + 1 :]))


class _Absent(Deferred):
    """An absent value. Its declared type is a hint, and gives way to that of what it stands for."""

    is_open = True

    def __init__(self, type_: Type) -> None:
        self.known_type = type_

    def like(self, type_: Type) -> Expr:
        return _Absent(type_) if is_of(type_, OPTION) else self

    def build(self, block: Builder) -> Expr:
        return Call(constructor("None"), [], type_args=[content(self.checked_type, OPTION)])


@converts("Optional")
def optional(value: Expr | None = None, *, type: onnx.TypeProto | None = None) -> Expr:
    if value is not None:
        return Call(constructor("Some"), [value])
    if type is None:
        raise ParseError("it needs an input or a type")
    return _Absent(OPTION(hinted_type(type)))


@converts("OptionalHasElement")
def optional_has_element(value: Expr | None = None) -> Expr:
    if value is None or isinstance(value, _Absent):
        return constant(False, "bool")
    if not is_of(value.checked_type, OPTION):
        return constant(True, "bool")
    present = Clause(
        PatternConstructor(constructor("Some"), [PatternWildcard()]), constant(1, "bool")
    )
    return Match(value, [present, Clause(PatternWildcard(), constant(0, "bool"))])


@converts("OptionalGetElement")
def optional_get_element(block: Builder, /, value: Expr) -> Expr:
    if not is_of(value.checked_type, OPTION):
        return value
    element = Var("element", content(value.checked_type, OPTION))
    present = Clause(PatternConstructor(constructor("Some"), [PatternVar(element)]), element)
    failure = Fatal("the optional value is absent", element.checked_type, block.span)
    return Match(value, [present, Clause(PatternWildcard(), failure)], span=block.span)
