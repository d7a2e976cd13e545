"""A stable sort for nests to use."""

from __future__ import annotations

from relayvm import dtypes
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Operand, Scalar, select
from relayvm.sizes import Size


def sort_key(value: Scalar, *, ascending: bool = True) -> Scalar:
    """An integer that sorts as `value` does. Both zeros are equal, and NaN is the greatest."""
    key = value.astype("uint8") if value.dtype == "bool" else value
    if value.dtype in dtypes.FLOATS:
        real, whole = ("float64", "int64") if value.dtype == "float64" else ("float32", "int32")
        bits = scalar.reinterpret(value.astype(real), whole)
        greatest = dtypes.limits(whole)[1]
        key = select(scalar.is_nan(value), greatest, select(bits < 0, -(bits & greatest), bits))
    return key if ascending else ~key


class Ranking:
    """A list in scratch memory, of positions and their keys, which its methods add steps on."""

    def __init__(self, nest: NestBuilder, room: Size, dtype: str) -> None:
        """An empty list with room for that many keys, made from values of `dtype`."""
        self._nest = nest
        # Merging goes back and forth between two sides.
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
        """Order the list by rising key, in O(n log n) steps. Equal keys keep their order."""
        nest = self._nest
        width = nest.variable(1)
        with nest.while_(width < self.count):
            start = nest.variable(0)
            with nest.while_(start < self.count):
                middle = nest.index(scalar.minimum(start + width, self.count))
                end = nest.index(scalar.minimum(start + 2 * width, self.count))
                self._merge(nest.index(start), middle, end)
                nest.assign(start, end)
            nest.assign(self._side, 1 - self._side)
            nest.assign(width, 2 * width)

    def _merge(self, start: Size, middle: Size, end: Size) -> None:
        """Merge two sorted runs into the other side, with no branch for the data to mispredict."""
        nest, keys, positions = self._nest, self._keys, self._positions
        side = nest.index(self._side)
        left, right = nest.variable(start), nest.variable(middle)
        with nest.loop(end, start=start) as target:
            right_key = keys[side, nest.index(scalar.minimum(right, end - 1))]
            left_key = keys[side, nest.index(scalar.minimum(left, end - 1))]
            takes_right = nest.let((left >= middle) | ((right < end) & (right_key < left_key)))
            source = nest.index(select(takes_right, right, left))
            nest.store(keys, (1 - side, target), select(takes_right, right_key, left_key))
            nest.store(positions, (1 - side, target), positions[side, source])
            nest.assign(left, left + (~takes_right).astype("int64"))
            nest.assign(right, right + takes_right.astype("int64"))
