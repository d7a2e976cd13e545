"""The integer product of two operands that have a scale for each block of their depth."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.kernel import idioms
from relayvm.kernel.dots import DOT4_BYTES, DOT4_INT8
from relayvm.kernel.scalar import Scalar, apply
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.operator import Floats, Integers, Numbers, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank, require_shape
from relayvm.ops.vm.packed import from_panels_reference
from relayvm.ops.vm.words import unpack_reference
from relayvm.sizes import Size


def _reference(
    data: Array,
    row_scales: Array,
    row_sums: Array,
    panels: Array,
    scales: Array,
    zeros: Array,
    units: int,
    bits: int,
    signed: bool,
) -> Any:
    depth, blocks = data.shape[-1], scales.shape[2]
    codes = unpack_reference(panels, 2, depth, "int8" if signed and bits == 8 else f"uint{bits}")
    codes, scales, zeros = (
        from_panels_reference(x, units)[0].astype(float)
        for x in (codes, scales, np.broadcast_to(zeros, scales.shape))
    )
    total = np.zeros((*data.shape[:-1], units))
    for block, part in enumerate(np.split(np.arange(depth), blocks)):
        steps = data[..., part] @ codes[part] - row_sums[..., block, None] * zeros[block]
        total += steps * row_scales[..., block, None] * scales[block]
    return total


@op(
    "vm.block_matmul",
    reference=_reference,
    samples=[
        case(
            *("i8[n, 48]", "f32[n, 3] in 0.5..1", "f32[n, 3] in -9..0"),
            *(
                "i32[1, 2, 6, 16] in 0..2147483647",
                "f32[1, 2, 3, 16] in 0..0.01",
                "u8[1, 2, 3, 16]",
            ),
            units=19,
            bits=4,
        ),
        case(
            *("i8[2, n, 8]", "f32[2, n, 2] in 0.5..1", "f32[2, n, 2] in -9..0"),
            *("i32[1, 1, 2, 16] in 0..999", "f16[1, 1, 2, 16] in 0..0.01", "i32[] in 0..9"),
            units=16,
            bits=8,
            signed=True,
        ),
    ],
)
def block_matmul(
    data: Integers,
    row_scales: Floats,
    row_sums: Floats,
    panels: Integers,
    scales: Floats,
    zeros: Numbers,
    *,
    units: Size,
    bits: int,
    signed: bool = False,
) -> Tensor:
    """The sum over blocks of `(data @ codes - row_sums * zeros) * row_scales * scales`.

    The panels' words hold unsigned codes of 2, 4 or 8 `bits`. With `signed`, the dot product takes
    their bytes as signed. The scales are in panels too, and so are the zero points, unless single.
    """
    require(bits in (2, 4, 8), f"cannot take codes of {bits} bits")
    require((data.dtype, panels.dtype) == ("int8", "int32"), "needs int8 data and int32 words")
    require_rank(panels, 4, "panels")
    require_rank(data, 1, "data", or_more=True)
    (*rows, depth), (_, count, words, width) = data.shape, panels.shape
    require_rank(scales, 4, "scales")
    blocks = scales.shape[2]
    per_block = sizes.floor_divide(words, sizes.maximum(blocks, 1))
    same_size(depth, blocks * per_block * (32 // bits), "inner sizes")
    require(units <= count * width, "has too few panels for {} units", units)
    by_row, by_column = (*rows, blocks), (1, count, blocks, width)
    require_shape(row_scales, by_row, "the rows' scales")
    require_shape(row_sums, by_row, "the rows' sums")
    require_shape(scales, by_column, "scales")
    require_shape(panels, (1, count, blocks * per_block, width), "panels")
    require_shape(zeros, by_column if zeros.rank else (), "zero points")

    def block_term(row: Index, unit: Size, block: Size) -> Scalar:
        def term(k: Index) -> Scalar:
            word = block * per_block + k[0]
            codes = panels[0, unit // width, word, unit % width]
            if bits < 8:
                codes = codes >> k[1] * bits & 0x01010101 * ((1 << bits) - 1)
            start = word * (32 // bits) + k[1] * 4
            values = idioms.word([data[(*row, start + n)] for n in range(4)])
            return (DOT4_INT8 if signed else DOT4_BYTES)(codes, values)

        column = (0, unit // width, block, unit % width)
        total, row_sum, zero, row_scale, scale = (
            each.astype("float32")
            for each in (
                reduce_over("add", [per_block, 8 // bits], term),
                row_sums[(*row, block)],
                zeros[column if zeros.rank else ()],
                row_scales[(*row, block)],
                scales[column],
            )
        )
        return apply("multiply_add", row_sum, -zero, total) * (row_scale * scale)

    return compute(
        (*rows, units),
        lambda i: reduce_over("add", [blocks], lambda k: block_term(i[:-1], i[-1], k[0])),
    )
