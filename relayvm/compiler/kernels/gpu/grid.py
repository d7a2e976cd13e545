"""What GPU schedules are written with: threads, shared memory, barriers and shuffles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from relayvm import dtypes, sizes
from relayvm.compiler.kernels.evaluate import Evaluator
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Apply, Buffer, Scalar, apply, as_scalar
from relayvm.kernel.tensor import unflatten
from relayvm.serialize.program import THREADS_PER_BLOCK
from relayvm.sizes import Size, Symbol

THREADS, WARP = THREADS_PER_BLOCK, 32
THREAD = Symbol("thread", extent=THREADS)
WIDEST_ACCESS = 16  # In bytes.


@dataclass(frozen=True, eq=False)
class Shared(Buffer):
    """Scratch that all threads of a block see. Other scratch is each thread's own."""

    start: int = 0  # In bytes.

    @property
    def end(self) -> int:
        assert isinstance(self.size, int)
        return self.start + self.size * dtypes.itemsize(self.dtype)


class Plan(NamedTuple):
    """One kernel."""

    blocks: Size
    emit: Callable[[Grid, Size], None]  # Adds the statements for the block of this number.
    fills: tuple[Buffer, ...] = ()  # For a later kernel. If there are none, it gives the results.


def either(
    condition: Size, then: Callable[[], list[Plan]], otherwise: Callable[[], list[Plan]]
) -> list[Plan]:
    """If sizes decide it only at run time, both are compiled, and the loser has no blocks."""
    if (holds := sizes.prove(condition)) is not None:
        return then() if holds else otherwise()
    return [
        *(plan._replace(blocks=sizes.select(condition, plan.blocks, 0)) for plan in then()),
        *(plan._replace(blocks=sizes.select(condition, 0, plan.blocks)) for plan in otherwise()),
    ]


class Grid(NestBuilder):
    """Every thread of a block must reach each barrier, and every lane of a warp each shuffle."""

    def __init__(self, outputs: Sequence[Buffer]) -> None:
        super().__init__()
        self._outputs, self._shared_bytes = list(outputs), 0
        self.serial = Evaluator(self, None)  # For what one thread computes alone.

    def shared(self, shape: Sequence[int], dtype: str) -> Buffer:
        buffer = Shared(
            f"shared{len(self._scratch)}", tuple(shape), dtype, True, self._shared_bytes
        )
        self._scratch.append(buffer)
        self._shared_bytes = -(-buffer.end // WIDEST_ACCESS) * WIDEST_ACCESS
        return buffer

    @contextmanager
    def borrowing(self) -> Iterator[None]:
        """Shared memory that is taken in here is given out again. Put a barrier between uses."""
        before = self._shared_bytes
        yield
        self._shared_bytes = before

    def barrier(self) -> None:
        self.intrinsic("barrier")

    def shuffle(self, value: Scalar, lane: Scalar | Size) -> Scalar:
        """What `value` is in another lane of the warp."""
        return self.let(Apply("shuffle", (self.let(value), as_scalar(lane, "int64")), value.dtype))

    def across_lanes(self, operation: str, value: Scalar, count: int) -> Scalar:
        """`value` combined over each run of `count` lanes. All of them get the result."""
        while (count := count // 2) > 0:
            partner = as_scalar(THREAD % WARP, "int64") ^ count
            value = self.let(apply(operation, value, self.shuffle(value, partner)))
        return value

    @contextmanager
    def unrolled(self, count: int, index: Symbol | None = None) -> Iterator[Symbol]:
        """A loop that is written out, so that scratch which it indexes can stay in registers."""
        with self.loop(count, unroll=count, index=index) as position:
            yield position

    @contextmanager
    def within(self, position: Size, extent: Size) -> Iterator[Size]:
        """Only the threads whose position is below `extent` go on."""
        if sizes.prove(position < extent):
            yield self.define(position, extent)
            return
        position = self.define(position)
        with self.if_(position < extent):
            yield self.define(position, extent)

    def clamped(self, position: Size, extent: Size) -> Size:
        """Threads past the end repeat the last position, so that they can keep in step."""
        return self.define(sizes.minimum(position, extent - 1), extent)


def per_thread(shape: Sequence[Size], emit: Callable[..., None]) -> Plan:
    """A thread for each index of `shape`. `emit` takes the grid, and then the index's parts."""
    count = sizes.product(shape)

    def in_block(grid: Grid, block: Size) -> None:
        with grid.within(block * THREADS + THREAD, count) as position:
            emit(grid, *map(grid.define, unflatten(position, shape), shape))

    return Plan(sizes.ceil_divide(count, THREADS), in_block)


def wide(dtype: str) -> str:
    """The dtype that keeps a partial result unrounded in memory."""
    return "float32" if dtype in dtypes.HALVES else dtype
