"""Tiles of a matrix product on tensor cores. `tensor_cores.cuh` gives the stages' layout."""

from __future__ import annotations

from functools import partial

from relayvm import dtypes
from relayvm.compiler.kernels.gpu.grid import THREADS, WIDEST_ACCESS, Grid
from relayvm.compiler.kernels.gpu.staging import Operand, Pipeline, Stage
from relayvm.kernel.nest import Intrinsic
from relayvm.kernel.scalar import Buffer, Load, as_index, as_scalar
from relayvm.sizes import Size

SHAPE = (128, 128)
_ROUTINE = "multiply_stages"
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

        def begin(part: Size) -> None:
            call(f"{_ROUTINE}<{form}>", sums[0], *(each.place(part, 0, 0) for each in stages))

        Pipeline(grid, stages, _LINE_BYTES // dtypes.itemsize(dtype), _SLOTS).run(
            0,
            depth,
            begin=begin,
            multiply=lambda part: call("await_sums", sums[0]),
            publish=partial(call, "show_tensor_cores"),
        )
    tile = grid.shared([1, SHAPE[0], _PITCH], "float32")
    call(f"store_sums<{_PITCH}>", tile[0, 0, 0], sums[0])
    grid.barrier()
    return tile


def operands_of(statement: Intrinsic) -> str | None:
    """What it multiplies, if it is a step of `multiply`. Of a float32, 10 bits are kept."""
    routine, _, form = statement.name.partition("<")
    return form.partition(",")[0].replace("float32", "tf32") if routine == _ROUTINE else None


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

    return Stage(source, place, _LINES, is_depth_last)
