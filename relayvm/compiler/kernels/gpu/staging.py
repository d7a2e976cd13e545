"""Staging: a block brings a product's operands to shared memory, a part of their depth at a time.

Later parts are on their way while one is multiplied. A plain load travels in the background.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.space import at_row, stride_of, volume
from relayvm.compiler.kernels.gpu.grid import THREAD, THREADS, WIDEST_ACCESS, Grid
from relayvm.compiler.kernels.gpu.runs import is_run
from relayvm.kernel import traversal
from relayvm.kernel.scalar import (
    Guard,
    Literal,
    Load,
    Scalar,
    SizeValue,
    as_scalar,
    extent_of,
    guard,
)
from relayvm.sizes import Size, Symbol

_MAX_STRIDE = 3


@dataclass(frozen=True)
class Operand:
    """One side of a tile's product, which starts at position `first` of `axes`."""

    value: Scalar
    axes: Sequence[Symbol]
    first: Size
    summed: Sequence[Symbol]

    @property
    def is_depth_last(self) -> bool:
        """Unless neighbouring positions are close in memory, as those of a strided window are."""
        if not self.axes:
            return True
        strides = [stride_of(load.offset, self.axes[-1]) for load in traversal.loads(self.value)]
        return not any(x not in (None, 0) and sizes.prove(x <= _MAX_STRIDE) for x in strides)

    @property
    def width(self) -> int:
        """How many neighbours one access can bring."""
        axis = (self.summed if self.is_depth_last else self.axes)[-1]
        width = WIDEST_ACCESS // dtypes.itemsize(self.value.dtype)
        if not isinstance(self.value, Load) or not _is_direct(self.value):
            return 1
        return width if is_run(self.value, axis, width) and extent_of(axis) % width == 0 else 1


@dataclass(frozen=True)
class Stage:
    """An operand in shared memory. Without `source`, all of it is there already."""

    source: Operand | None
    place: Callable[[Size, Size, Size], Load]  # Of a part, a position and a depth in the part.
    positions: int
    is_depth_last: bool


@dataclass(frozen=True)
class Pipeline:
    """The stages have room for `slots` parts, each `step` deep."""

    grid: Grid
    stages: Sequence[Stage]
    step: int
    slots: int

    def run(
        self,
        start: Size,
        stop: Size,
        multiply: Callable[[Size], None],
        begin: Callable[[Size], None] = lambda part: None,
        publish: Callable[[], None] = lambda: None,
    ) -> None:
        """Multiply the parts from one depth up to another. Past that they hold zeros.

        Work that goes on in the background can `begin` before the threads fetch a later part. Each
        thread calls `publish` once its own share of a part has arrived.
        """
        grid, ahead = self.grid, self.slots - 1
        parts = sizes.ceil_divide(stop - start, self.step)
        limit = None if (stop - start) % self.step == 0 else stop

        def fetch(part: Size) -> None:
            with grid.if_(part < parts):
                for stage in self.stages:
                    _fill(grid, stage, part, start + part * self.step, self.step, limit)
            grid.intrinsic("end_group")

        with grid.loop(ahead) as part:
            fetch(part)
        with grid.loop(parts) as part:
            grid.intrinsic(f"await_groups<{ahead - 1}>")
            publish()
            grid.barrier()
            begin(part)
            fetch(part + ahead)
            multiply(part)
        grid.barrier()


def _fill(grid: Grid, stage: Stage, part: Size, start: Size, step: int, limit: Size | None) -> None:
    if (source := stage.source) is None:
        return
    is_depth_last = source.is_depth_last
    width = source.width if is_depth_last == stage.is_depth_last else 1
    # Neighbouring threads go the way that memory does.
    lines, length = (stage.positions, step) if is_depth_last else (step, stage.positions)
    across = length // width
    count = -(-lines * across // THREADS)
    with (
        grid.loop(count, unroll=min(count, 8)) as number,
        grid.within(THREAD // across + number * (THREADS // across), lines) as line,
    ):
        offset = THREAD % across * width
        position, k = (line, offset) if is_depth_last else (offset, line)
        # Past the end of its axes, an operand repeats.
        unit = 1 if is_depth_last else width
        whole = grid.clamped((source.first + position) // unit, volume(source.axes) // unit) * unit
        at = at_row(source.axes, whole, source.value)
        at |= at_row(source.summed, start + k, source.value)
        value = traversal.substitute(source.value, at)
        is_inside = as_scalar(limit is None or start + k < limit, "bool")
        _bring(grid, stage.place(part, position, k), value, is_inside, width)


def _bring(grid: Grid, place: Load, value: Scalar, is_inside: Scalar, width: int) -> None:
    load, is_present = value, is_inside
    while isinstance(load, Guard) and _is_padding(load):
        is_present &= load.condition
        load = load.then
    is_wide = width * dtypes.itemsize(value.dtype) >= 4
    if isinstance(load, Load) and load.buffer.shape and is_wide and _is_direct(load):
        grid.intrinsic(f"fetch<{width}>", place, load, is_present)
    else:
        assert width == 1
        grid.store_flat(
            place.buffer, place.offset, *grid.serial.evaluate([guard(is_inside, value, 0)])
        )


def _is_padding(node: Guard) -> bool:
    is_zero = isinstance(node.otherwise, Literal) and not any(node.otherwise.bits)
    return is_zero and isinstance(node.condition, SizeValue) and _is_direct(node.condition)


def _is_direct(node: Scalar) -> bool:
    """Whether its indices need nothing that is read from memory, which could fail."""
    return not traversal.children(node)
