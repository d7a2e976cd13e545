"""Tiles of a matrix product on tensor cores. `tensor_cores.cuh` gives the stages' layout."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from relayvm import dtypes
from relayvm.compiler.cuda.schedule.grid import THREADS, WIDEST_ACCESS, Grid
from relayvm.compiler.cuda.schedule.staging import Operand, Stage, staged
from relayvm.kernel.scalar import Buffer, Load, Scalar, as_index, as_scalar, reinterpret, select
from relayvm.sizes import Size

SHAPE = (128, 128)
_SLOTS, _LINES, _LINE_BYTES = 3, 128, 128
_PITCH = SHAPE[1] + 8  # The spare sums move each row to other banks.


def multiply(grid: Grid, left: Operand, right: Operand, depth: Size) -> Buffer:
    """The tile's float32 sums in shared memory, as one slice."""
    call, dtype = partial(grid.intrinsic, header="tensor_cores.cuh"), left.value.dtype
    sums = grid.scratch([count := SHAPE[0] * SHAPE[1] // THREADS], "float32")
    with grid.unrolled(count) as number:
        grid.store(sums, number, 0)
    with grid.borrowing():
        stages = [_stage(grid, left), _stage(grid, right)]
        form = ", ".join([dtype, *(str(stage.is_depth_last).lower() for stage in stages)])
        step, publish = _LINE_BYTES // dtypes.itemsize(dtype), partial(call, "show_tensor_cores")
        with staged(grid, stages, (0, depth), step, _SLOTS, publish) as part:
            call(f"multiply_stages<{form}>", sums[0], *(each.place(part, 0, 0) for each in stages))
    tile = grid.shared([1, SHAPE[0], _PITCH], "float32")
    call(f"store_sums<{_PITCH}>", tile[0, 0, 0], sums[0])
    grid.barrier()
    return tile


def _stage(grid: Grid, source: Operand) -> Stage:
    dtype = source.value.dtype
    is_depth_last = source.is_depth_last or dtype == "float32"
    length, piece = (size // dtypes.itemsize(dtype) for size in (_LINE_BYTES, WIDEST_ACCESS))
    buffer = grid.shared([_SLOTS, _LINES, length], dtype)

    def place(part: Size, position: Size, k: Size) -> Load:
        line, offset = position, k
        if not is_depth_last:
            line, offset = position // length * length + k, position % length
        moved = as_index(as_scalar(offset // piece, "int64") ^ line % 8)
        return Load(buffer, buffer.offset((part % _SLOTS, line, moved * piece + offset % piece)))

    if dtype == "float32":
        source = replace(source, value=_in_tf32(source.value))
    return Stage(source, place, _LINES, is_depth_last)


def _in_tf32(value: Scalar) -> Scalar:
    """Left alone, tensor cores would cut the last bits off, and make every product too small."""
    bits = (reinterpret(value, "uint32") + 0x1000) & 0xFFFFE000
    return select(abs(value) < float("inf"), reinterpret(bits, "float32"), value)
