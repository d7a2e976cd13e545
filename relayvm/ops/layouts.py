"""Changing the layout of a tensor, with or without blocks."""

from __future__ import annotations

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Expr
from relayvm.ir.layouts import parse_layout
from relayvm.ops.core.operator import composite
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank
from relayvm.ops.helpers import checked_shape, in_layout, in_shape
from relayvm.ops.nn.padding import padded


def _layout_transform_reference(data: Array, src_layout: str, dst_layout: str) -> Array:
    source, target = parse_layout(src_layout), parse_layout(dst_layout)
    capitals = [letter for letter in source if letter.isupper()]
    paired = [c for capital in capitals for c in (capital, capital.lower())]
    lengths = dict(zip(source, data.shape, strict=True))
    plain = data.transpose([list(source).index(c) for c in paired if c in source])
    plain = plain.reshape([lengths[c] * lengths.get(c.lower(), 1) for c in capitals])
    blocks = [target.get(c.lower(), 1) for c in capitals]
    plain = np.pad(plain, [(0, -n % block) for n, block in zip(plain.shape, blocks, strict=True)])
    lengths = {c: n // block for c, n, block in zip(capitals, plain.shape, blocks, strict=True)}
    order = [c for c in paired if c in target]
    blocked = plain.reshape([target[c] or lengths[c] for c in order])
    return blocked.transpose([order.index(c) for c in target])


@composite(
    reference=_layout_transform_reference,
    samples=[
        case("f32[n, 3, m, 2]", src_layout="NCHW", dst_layout="NHWC"),
        case("f32[2, n, 3]", src_layout="NCW", dst_layout="NCW4c"),
        case("i8[n, m, 4]", src_layout="CW4c", dst_layout="W2cC"),
    ],
)
def layout_transform(data: Expr, *, src_layout: str, dst_layout: str) -> Expr:
    """`data` in another layout. In "NCHW8c", `8c` is a block of 8 from axis C, padded with 0."""
    source, target = parse_layout(src_layout), parse_layout(dst_layout)
    require_rank(data, len(source), f"{src_layout} data")
    capitals = list(filter(str.isupper, source))
    if sorted(capitals) != sorted(filter(str.isupper, target)):
        raise TypeCheckError(f"needs the same axes in {src_layout} and {dst_layout}")

    def paired(layout: dict[str, int]) -> str:
        return "".join(c for capital in capitals for c in (capital, capital.lower()) if c in layout)

    lengths = {c: block or n for (c, block), n in zip(source.items(), data.shape, strict=True)}
    data = checked_shape(data, list(lengths.values()), f"{src_layout} data")
    totals = [lengths[c] * source.get(c.lower(), 1) for c in capitals]
    plain = in_shape(in_layout(data, "".join(source), paired(source)), totals)
    blocks = [target.get(c.lower(), 1) for c in capitals]
    counts = dict(zip(capitals, map(sizes.ceil_divide, totals, blocks), strict=True))
    extras = [
        n * block - total for n, block, total in zip(counts.values(), blocks, totals, strict=True)
    ]
    whole = padded(plain, [(0, extra) for extra in extras])
    blocked = in_shape(whole, [target[c] or counts[c] for c in paired(target)])
    return in_layout(blocked, paired(target), "".join(target))
