"""What irregular nests compute. A nest is written for the CPU, and a GPU schedules its pattern."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Scalar
from relayvm.kernel.tensor import Index, Tensor
from relayvm.sizes import Size


class Elements(NamedTuple):
    """Tasks that are so small that one thread runs each. They have no scratch and no vectors."""

    number: Size
    emit: Callable[[NestBuilder, Size], None]


class Sort(NamedTuple):
    """The `kept` least integer keys of each row, in order. Equal keys keep theirs."""

    rows: Size
    length: Size
    kept: Size
    key: Callable[[Size, Size], Scalar]  # At a row and a position.
    store: Callable[[NestBuilder, Size, Size, Size], None]  # For a row, a rank and its position.


class Scatter(NamedTuple):
    """Slices of `updates` that are combined, in row-major order, with slices of `result`."""

    result: Buffer
    updates: Tensor
    slice_rank: int
    place: Callable[[Index], Index]  # From and to the axes before the slices'.
    ordered: slice  # Only updates that differ on just these axes can have the same place.
    combine: Callable[[Scalar, Scalar], Scalar]
