"""Definitions: a tensor is a shape, and a function from index to value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.kernel.scalar import Buffer, Reduce, Scalar
from relayvm.sizes import Size, Symbol

Index: TypeAlias = tuple[Size, ...]

# A schedule that has no cheap way to add in parts may give one float32 total this many terms.
MAX_PLAIN_SUM = 1 << 15


class Tensor:
    def __init__(self, shape: Sequence[Size], element: Callable[[Index], Scalar]) -> None:
        self.shape: tuple[Size, ...] = tuple(shape)
        self._element = element
        self._elements: dict[Index, Scalar] = {}

    def __getitem__(self, index: Size | Sequence[Size]) -> Scalar:
        key = tuple(index) if isinstance(index, Sequence) else (index,)
        assert len(key) == self.rank, f"a tensor of rank {self.rank} has no element {key}"
        if key not in self._elements:
            self._elements[key] = self._element(key)
        return self._elements[key]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @cached_property
    def index(self) -> Index:
        """The index of a typical element."""
        return new_index(self.shape)

    @property
    def body(self) -> Scalar:
        return self[self.index]

    @property
    def dtype(self) -> str:
        return self.body.dtype


class Stored(Tensor):
    """A tensor that is already in memory."""

    def __init__(self, buffer: Buffer) -> None:
        super().__init__(buffer.shape, buffer.__getitem__)
        self.buffer = buffer

    @property
    def dtype(self) -> str:
        return self.buffer.dtype


def compute(shape: Sequence[Size], element: Callable[[Index], Scalar]) -> Tensor:
    """The tensor whose value at each index is `element(index)`."""
    return Tensor(shape, element)


def new_index(shape: Sequence[Size], name: str = "i") -> Index:
    return tuple(0 if extent == 1 else Symbol(name, extent=extent) for extent in shape)


def axes_of(index: Index) -> list[Symbol]:
    return [axis for axis in index if isinstance(axis, Symbol)]


def reduce_over(operation: str, shape: Sequence[Size], term: Callable[[Index], Scalar]) -> Scalar:
    """`term` at every index of `shape`, combined by add, multiply, minimum, maximum, and, or or."""
    index = new_index(shape, "k")
    body = term(index)
    if body.dtype in dtypes.NARROW:
        raise TypeCheckError(f"is not defined for {body.dtype}; cast it first")
    return Reduce(operation, tuple(axes_of(index)), body, body.dtype) if axes_of(index) else body


def sum_dtype(dtype: str, length: Size) -> str:
    """The dtype in which to add up so many terms one after another, and keep their digits."""
    if dtype not in dtypes.FLOATS or dtype == "float64":
        return dtype
    return "float32" if sizes.prove(length <= MAX_PLAIN_SUM) else "float64"


def unflatten(position: Size, shape: Sequence[Size]) -> Index:
    """The index of the element at a row-major position."""
    index: list[Size] = []
    for extent in reversed(shape[1:]):
        quotient = sizes.floor_divide(position, extent)
        index.append(position - quotient * extent)
        position = quotient
    return (position, *reversed(index)) if shape else ()
