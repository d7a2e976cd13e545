"""Tiles of a matrix product on tensor cores. Each warp of a block has 4 by 2 fragments of sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from relayvm import dtypes
from relayvm.compiler.cuda.schedule.grid import THREAD, THREADS, WARP, Grid
from relayvm.compiler.cuda.schedule.tiles import Operand, staged
from relayvm.kernel.scalar import Buffer, Load, Scalar, reinterpret, select
from relayvm.sizes import Size

SIDE = 128
_FRAGMENT, _WORDS = 16, 8  # A fragment's side, and how much of one a lane holds at most.
_COUNTS = (4, 2)


@contextmanager
def multiplied(
    grid: Grid, left: Operand, right: Operand, depth: Size, dtype: str
) -> Iterator[tuple[Size, Size, Scalar]]:
    """Visits the row, the column and the float32 sum of each of the tile's elements."""
    call = partial(grid.intrinsic, header="tensor_cores.cuh")
    deep = 32 // dtypes.itemsize(dtype)  # One instruction's depth.
    stride = 2 * deep + deep // 2  # The extra 16 bytes move each row to other banks.
    stages = [_depth_last(grid.shared([SIDE, stride], dtype)) for _ in range(2)]
    warp, lane = THREAD // WARP, THREAD % WARP
    firsts = warp // 4 * (_COUNTS[0] * _FRAGMENT), warp % 4 * (_COUNTS[1] * _FRAGMENT)
    fragments = [grid.scratch([count, _WORDS], "uint32") for count in _COUNTS]
    sums = grid.scratch([*_COUNTS, _WORDS], "float32")
    with grid.unrolled(_COUNTS[0] * _COUNTS[1] * _WORDS) as number:
        grid.store_flat(sums, number, 0)

    operands = [_in_tf32(x) if dtype == "float32" else x for x in (left, right)]
    with staged(grid, operands, stages, (SIDE, 2 * deep), depth), grid.unrolled(2) as half:
        sides = zip(("left", "right"), fragments, stages, firsts, _COUNTS, strict=True)
        for side, held, stage, first, count in sides:
            with grid.unrolled(count) as number:
                tile = stage(first + number * _FRAGMENT, half * deep)
                call(f"load_{side}_{dtype}", _start(held, number), tile, stride)
        with grid.unrolled(_COUNTS[0]) as i, grid.unrolled(_COUNTS[1]) as j:
            factors = map(_start, fragments, (i, j))
            call(f"multiply_{dtype}", _start(sums, i, j), *factors)

    # Which lane holds which sum is opaque, so they pass through memory, a row of fragments at once.
    area = _FRAGMENT * _FRAGMENT
    tiles = grid.shared([THREADS // WARP, _COUNTS[1], area], "float32")
    with grid.unrolled(_COUNTS[0]) as i:
        with grid.unrolled(_COUNTS[1]) as j:
            store = "store_shallow_sums" if dtype == "float32" else "store_sums"
            call(store, _start(tiles, warp, j), _start(sums, i, j))
        grid.barrier()
        with grid.loop(_FRAGMENT) as row:
            total = tiles[warp, lane // _FRAGMENT, row * _FRAGMENT + lane % _FRAGMENT]
            yield firsts[0] + i * _FRAGMENT + row, firsts[1] + lane, total
        grid.barrier()


def _start(buffer: Buffer, *index: Size) -> Load:
    return Load(buffer, buffer.offset((*index, 0)))


def _depth_last(stage: Buffer) -> Callable[[Size, Size], Load]:
    return lambda position, k: Load(stage, stage.offset((position, k)))


def _in_tf32(source: Operand) -> Operand:
    def rounded(position: Size, depth: Size) -> Scalar:
        value = source.element(position, depth)
        bits = (reinterpret(value, "uint32") + 0x1000) & 0xFFFFE000
        return select(abs(value) < float("inf"), reinterpret(bits, "float32"), value)

    return source._replace(element=rounded)
