"""A stable sort and a search for nests to use."""

from __future__ import annotations

from collections.abc import Callable

from relayvm import dtypes, sizes
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Lane, Operand, Scalar, as_scalar, guard, select
from relayvm.sizes import Size

# Up to this many keys for each byte of a key, comparing all pairs beats a radix sort.
_COMPARED_PER_BYTE = 32


def sort_key(value: Scalar, *, ascending: bool = True) -> Scalar:
    """An integer that sorts as `value` does. Both zeros are equal, and NaN is the greatest."""
    key = value.astype("uint8") if value.dtype == "bool" else value
    if value.dtype in dtypes.FLOATS:
        real, whole = ("float64", "int64") if value.dtype == "float64" else ("float32", "int32")
        bits = scalar.reinterpret(value.astype(real), whole)
        greatest = dtypes.limits(whole)[1]
        key = select(scalar.is_nan(value), greatest, select(bits < 0, -(bits & greatest), bits))
    return key if ascending else ~key


def count_leading(nest: NestBuilder, length: Size, holds: Callable[[Size], Scalar]) -> Scalar:
    """A binary search. `holds` is true for the first so many positions, and for no later one."""
    low, high = nest.variable(0), nest.variable(length)
    with nest.while_(low < high):
        middle = nest.index((low + high) >> 1)
        is_later = nest.let(holds(middle))
        nest.assign(low, select(is_later, middle + 1, low))
        nest.assign(high, select(is_later, high, middle))
    return nest.let(low)


class Ranking:
    """A list in scratch memory, of positions and their keys, which its methods add steps on."""

    def __init__(self, nest: NestBuilder, room: Size, dtype: str) -> None:
        """An empty list with room for that many keys, made from values of `dtype`."""
        self._nest = nest
        # Sorting goes back and forth between two sides.
        self._keys = nest.scratch((2, room), sort_key(scalar.as_scalar(0, dtype)).dtype)
        self._positions = nest.scratch((2, room), "int64")
        self._side = nest.variable(0)
        self.count = nest.variable(0)

    def key(self, rank: Scalar | Size) -> Scalar:
        return self._nest.let(self._keys[self._place(rank)])

    def position(self, rank: Scalar | Size) -> Size:
        return self._nest.index(self._positions[self._place(rank)])

    def _place(self, rank: Scalar | Size) -> tuple[Size, Size]:
        return self._nest.index(self._side), self._nest.index(rank)

    def append(self, key: Scalar, position: Operand) -> None:
        end = self._place(self.count)
        self._nest.store(self._keys, end, key)
        self._nest.store(self._positions, end, position)
        self._nest.assign(self.count, self.count + 1)

    def set_key(self, rank: Size, key: Scalar) -> None:
        self._nest.store(self._keys, self._place(rank), key)

    def sort(self) -> None:
        """Order the list by rising key, in linear time. Equal keys keep their order."""
        nest, width = self._nest, dtypes.itemsize(self._keys.dtype)
        with nest.if_(self.count <= _COMPARED_PER_BYTE * width):
            self._sort_by_comparing()
        with nest.else_():
            starts = nest.scratch([256], "int64")
            with nest.loop(width) as byte:
                self._sort_by_byte(byte, starts)

    def _sort_by_comparing(self) -> None:
        """Each key counts those that go before it, in vectors and with no branch to mispredict."""
        nest, keys, lane = self._nest, self._keys, Lane(16)
        side, count = nest.index(self._side), nest.index(self.count)
        ranks = nest.scratch([_COMPARED_PER_BYTE * dtypes.itemsize(keys.dtype)], "int32")
        with nest.loop(sizes.ceil_divide(count, lane.width)) as step:
            place = step * lane.width + lane
            own = nest.let(guard(place < count, keys[side, place], 0))
            at, rank = nest.let(as_scalar(place, "int32")), nest.variable(0, "int32", lane)
            with nest.loop(count) as other:
                key, is_earlier = nest.let(keys[side, other]), as_scalar(other, "int32") < at
                is_before = (key < own) | ((key <= own) & is_earlier)
                nest.assign(rank, select(is_before, rank + 1, rank))
            nest.store(ranks, place, rank)
        with nest.loop(count) as place:
            to = nest.index(ranks[place])
            for buffer in (keys, self._positions):
                nest.store(buffer, (1 - side, to), buffer[side, place])
        nest.assign(self._side, 1 - self._side)

    def _sort_by_byte(self, byte: Size, starts: Buffer) -> None:
        """One pass of a radix sort, which moves the list to the other side."""
        nest, keys, positions = self._nest, self._keys, self._positions
        side, count = nest.index(self._side), nest.index(self.count)

        def digit_at(rank: Size) -> Size:
            unsigned = keys[side, rank].astype("int64") - dtypes.limits(keys.dtype)[0]
            return nest.index((unsigned >> (8 * byte)) & 255)

        for digits in nest.vectors([256]):
            nest.store(starts, digits, 0)
        with nest.loop(count) as rank:
            found = digit_at(rank)
            nest.store(starts, found, starts[found] + 1)
        total = nest.variable(0)
        with nest.loop(256) as digit:
            members = nest.let(starts[digit])
            nest.store(starts, digit, total)
            nest.assign(total, total + members)
        with nest.loop(count) as rank:
            found = digit_at(rank)
            to = nest.index(starts[found])
            nest.store(starts, found, to + 1)
            nest.store(keys, (1 - side, to), keys[side, rank])
            nest.store(positions, (1 - side, to), positions[side, rank])
        nest.assign(self._side, 1 - self._side)
