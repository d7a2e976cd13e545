"""Giving a tensor a shape that a model states."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import in_shape
from relayvm.ops.shape import broadcast_to, size_left, transpose
from relayvm.sizes import Compound, Size


def reshape(
    block: Builder, data: Expr, shape: Sequence[Size], *, zero_copies: bool = False
) -> Expr:
    """An entry of -1 stands for what is left, even if it is known only at run time."""
    entries = list(shape)
    from_data = [axis for axis, entry in enumerate(entries) if _may_be_a_code(entry)]
    for axis, entry in enumerate(entries):
        if isinstance(entry, int) and entry < -1:
            raise TypeCheckError(f"{entry} is not a size")
        if zero_copies and (entry == 0 or (axis in from_data and axis < data.rank)):
            entries[axis] = sizes.select(sizes.equal(entry, 0), data.shape[axis], entry)
    if entries.count(-1) > 1:
        raise TypeCheckError(f"only one size can be -1, but got {list(shape)}")

    is_rest = [
        sizes.equal(entry, -1) if axis in from_data else int(entry == -1)
        for axis, entry in enumerate(entries)
    ]
    pairs = list(zip(is_rest, entries, strict=True))
    left = size_left(data.shape, [sizes.select(rest, 1, entry) for rest, entry in pairs])
    left = sizes.select(sum(is_rest) > 1, -1, left)
    resolved = [sizes.select(rest, left, entry) for rest, entry in pairs]
    return in_shape(data, list(map(block.name_size, resolved)) if from_data else resolved)


def _may_be_a_code(entry: Size) -> bool:
    """Whether an entry could stand for "copy" or "the rest". One made of sizes is a size."""
    if isinstance(entry, int) or sizes.prove(entry >= 0):
        return False
    choices = [a for a in sizes.atoms(entry) if isinstance(a, Compound) and a.operation == "select"]
    return any(s.signed for s in entry.symbols) or any(-1 in atom.args for atom in choices)


def squeeze_all(block: Builder, data: Expr) -> Expr:
    """`data` without its axes of size 1. A run fails if a size that was not known to be 1 is."""
    kept = []
    for axis, size in enumerate(data.shape):
        is_one = sizes.equal(size, 1)
        answer = block.answer(is_one)
        if answer is None:
            message = (
                f"squeezing without axes would drop axis {axis} of {data.checked_type} and change "
                "the rank; name the axes in the model, or fix that size to 1 with shape="
            )
            data = block.checked(data, 1 - is_one, message)
        if not answer:
            kept.append(size)
    return in_shape(data, kept)


def merge_axes(data: Expr, start: int, stop: int) -> Expr:
    """`data` with one axis in place of those from `start` up to `stop`."""
    shape = data.shape
    return in_shape(data, [*shape[:start], sizes.product(shape[start:stop]), *shape[stop:]])


def flat(data: Expr) -> Expr:
    return merge_axes(data, 0, data.rank)


def permuted(data: Expr, order: Sequence[int]) -> Expr:
    return data if list(order) == list(range(data.rank)) else transpose(data, order)


def inverse(order: Sequence[int]) -> list[int]:
    """The order of axes that undoes another."""
    return [order.index(axis) for axis in range(len(order))]


def expanded(data: Expr, shape: Sequence[Size]) -> Expr:
    return data if data.shape == tuple(shape) else broadcast_to(data, shape)


def common_shape(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    """What the shapes broadcast to. Whether they do is for the caller to check."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(sizes.broadcast(*dims) for dims in zip(*padded, strict=True))
