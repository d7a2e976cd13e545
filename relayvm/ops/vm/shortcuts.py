"""Operands that let a product take one of the ways in `kernel.shortcuts`.

The panels have one group. Their `scales` and `terms` are (1, panels, width), and `by_depth` has the
shape of the weight's inputs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.kernel import shortcuts
from relayvm.kernel.scalar import Scalar, equal, flat_index, select
from relayvm.kernel.shortcuts import PAIRED, ROUNDED, Shortcut
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import Floats, Integers, Numbers, op
from relayvm.ops.core.requirements import require
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank, require_shape


@op("vm.roundable", reference=lambda data, bits: data, samples=[case("f32[n, 19]")])
def roundable(data: Floats, *, bits: int = 16) -> Tensor:
    """`data`. A float32 product that has it on the left may round both operands to `bits`."""
    return compute(data.shape, lambda i: shortcuts.roundable(data[i]))


def _by_column(scales: Array, rank: int) -> Array:
    return np.expand_dims(scales, tuple(range(2, rank - 1)))


def _paired_reference(panels: Array, scales: Array, *_: Array, is_scaled: bool) -> Any:
    return panels * _by_column(scales, panels.ndim) if is_scaled else panels


@op(
    "vm.paired_panels",
    reference=_paired_reference,
    samples=[
        case("f32[1, 2, k, 16]", "f32[1, 2, 16]", "f32[1, 2, 16]", "f32[k]", is_scaled=True),
        case("f32[1, n, 2, 3, 4]", "f32[1, n, 4]", "f32[1, n, 4]", "f32[2, 3]", is_scaled=False),
    ],
)
def paired_panels(
    panels: Floats, scales: Floats, terms: Floats, by_depth: Floats, *, is_scaled: bool
) -> Tensor:
    """Panels whose columns have a norm near 1 once they are divided by `scales`.

    With `is_scaled`, those that are given have been.
    """
    operands = panels, scales, terms, by_depth
    require(all(x.dtype == "float32" for x in operands), "needs float32")
    require_rank(panels, 4, "panels", or_more=True)
    _, count, *inputs, width = panels.shape
    require_shape(panels, (1, count, *inputs, width), "panels")
    require_shape(scales, (1, count, width), "scales")
    require_shape(terms, (1, count, width), "terms")
    require_shape(by_depth, inputs, "shares")

    def element(i: Index) -> Scalar:
        column = (0, i[1], i[-1])
        given, scale = panels[i], scales[column]
        inverse = select(equal(scale, 0), 0, 1 / scale)
        both = (given * scale, given) if is_scaled else (given, given * inverse)
        return Shortcut(PAIRED, *both, scale, terms[column], by_depth[i[2:-1]]).mark()

    return compute(panels.shape, element)


def _rounded_reference(words: Array, scales: Array, terms: Array, by_depth: Array) -> Any:
    codes = np.concatenate([words << 16 >> 16, words >> 16], 2)[:, :, : by_depth.size]
    codes = codes.reshape(*words.shape[:2], *by_depth.shape, words.shape[-1]).astype("float32")
    return codes * _by_column(scales, codes.ndim) * by_depth[..., None]


@op(
    "vm.rounded_panels",
    reference=_rounded_reference,
    samples=[
        case(
            *("i32[1, n, 3, 16] in -999999..999999", "f32[1, n, 16]", "i32[1, n, 16]"),
            by_depth,
        )
        for by_depth in ("f32[5]", "f32[2, 3]")
    ],
)
def rounded_panels(words: Integers, scales: Floats, terms: Numbers, by_depth: Floats) -> Tensor:
    """Panels of int16, times their columns' `scales` and their depths' units.

    A product with them may round its other operand to 16 bits.
    """
    operands = words, scales, terms, by_depth
    require([x.dtype for x in operands] == ["int32", "float32"] * 2, "needs int32 and float32")
    require_rank(words, 4, "words")
    require_rank(by_depth, 1, "units", or_more=True)
    (_, count, _, width), half = words.shape, sizes.ceil_divide(by_depth.size, 2)
    require_shape(words, (1, count, half, width), "words")
    require_shape(scales, (1, count, width), "scales")
    require_shape(terms, (1, count, width), "terms")

    def element(i: Index) -> Scalar:
        column, step = (0, i[1], i[-1]), flat_index(i[2:-1], by_depth.shape)
        is_low = sizes.less(step, half)
        word = words[0, i[1], step - (1 - is_low) * half, i[-1]]
        scale, unit = scales[column], by_depth[i[2:-1]]
        weight = (select(is_low, word << 16, word) >> 16).astype("float32") * scale * unit
        return Shortcut(ROUNDED, weight, word, scale, terms[column], unit).mark()

    return compute((1, count, *by_depth.shape, width), element)
