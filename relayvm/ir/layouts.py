"""Layouts, such as "NCHW" and "NCHW8c", and the operators that name them in attributes.

Definitions and passes know only plain layouts. A call in a blocked one is built as the plain call
between `layout_transform`s, and one with TVM's other form of depthwise filters reshapes them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Call, Expr, Span
from relayvm.ir.op import Op, get_op
from relayvm.ir.types import TensorType

LAYOUT_KEYS = ("layout", "data_layout", "kernel_layout", "out_layout")
_DEPTHWISE = ("nn.conv2d", "nn.conv3d", "qnn.conv2d")


def parse_layout(layout: str) -> dict[str, int]:
    """The letters of a layout in order, each with its block's size, or 0 if it is a capital."""
    parts = re.findall(r"([1-9]\d*(?=[a-z]))?([A-Za-z])", layout)
    letters = {letter: int(block or 0) for block, letter in parts}
    is_valid = all(c.isupper() or (n and c.upper() in letters) for c, n in letters.items())
    if not is_valid or "".join(f"{n or ''}{c}" for c, n in letters.items()) != layout:
        raise TypeCheckError(f'needs a layout such as "NCHW" or "NCHW8c", but got "{layout}"')
    return letters


def transformed(data: Expr, source: str, target: str) -> Expr:
    return data if source == target else get_op("layout_transform")(data, source, target)


def operand_layouts(op: Expr, attrs: Mapping[str, Any]) -> list[str]:
    """The layouts of a call's first operands: its images, and then its filters."""
    images = [attrs.get("layout") or attrs["data_layout"]]
    images *= 2 if op is get_op("nn.deformable_conv2d") else 1
    return [*images, attrs["kernel_layout"]] if "kernel_layout" in attrs else images


def result_layout(attrs: Mapping[str, Any]) -> str:
    layout: str = attrs.get("out_layout") or attrs.get("layout") or attrs["data_layout"]
    return layout


def in_plain_layouts(
    op: Op, args: Sequence[Expr], attrs: Mapping[str, Any], span: Span | None = None
) -> Expr:
    """A call of `op` in any layouts."""
    attrs = op.complete(attrs)
    if not any(re.search(r"\d[a-z]", str(attrs.get(key))) for key in LAYOUT_KEYS):
        operands = _with_plain_filters(op, args, attrs)
        return Call(op, operands, attrs, span=span) if span else op(*operands, **attrs)

    def plain(layout: str) -> str:
        return "".join(filter(str.isupper, parse_layout(layout)))

    pairs = zip(args, operand_layouts(op, attrs), strict=False)
    changed = [transformed(operand, layout, plain(layout)) for operand, layout in pairs]
    settings = {key: plain(value) if key in LAYOUT_KEYS else value for key, value in attrs.items()}
    result = in_plain_layouts(op, [*changed, *args[len(changed) :]], settings, span)
    return transformed(result, result_layout(settings), result_layout(attrs))


def _with_plain_filters(op: Op, args: Sequence[Expr], attrs: Mapping[str, Any]) -> Sequence[Expr]:
    """TVM's depthwise filters may have a channel for each `O`, and its outputs along `I`."""
    if op.name not in _DEPTHWISE or len(args) < 2 or attrs["groups"] == 1:
        return args
    data, weight = (getattr(x, "known_type", None) for x in args[:2])
    if not (isinstance(data, TensorType) and isinstance(weight, TensorType)):
        return args
    layout, groups = attrs["kernel_layout"], attrs["groups"]
    extents = dict(zip(layout, weight.shape, strict=False))
    channels = dict(zip(attrs["data_layout"], data.shape, strict=False)).get("C")
    if not (channels == extents.get("O") == groups and extents.get("I", 1) != 1):
        return args
    first = "OI" + re.sub("[OI]", "", layout)
    merged = get_op("reshape")(transformed(args[1], layout, first), [-3, -2])
    plain = transformed(get_op("expand_dims")(merged, 1), first, layout)

    def for_each_filter(values: Expr) -> Expr:
        is_by_channel = getattr(values.known_type, "shape", None) == (groups,)
        return get_op("repeat")(values, extents["I"], 0) if is_by_channel else values

    # In `qnn.conv2d`, the fourth operand holds the filters' zero points.
    return [args[0], plain, *args[2:3], *map(for_each_filter, args[3:4]), *args[4:]]
