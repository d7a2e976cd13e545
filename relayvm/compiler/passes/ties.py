"""Finding the tables whose rows are gathered from the same weights that a product multiplies by."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.expr import Call, Constant, Expr, Function, Let
from relayvm.ir.folding import decodes, evaluate, is_large
from relayvm.ir.traversal import post_order
from relayvm.ops.helpers import in_shape
from relayvm.ops.indexing import take
from relayvm.ops.shape import transpose
from relayvm.ops.vm.packed import unpack_panels
from relayvm.ops.vm.words import unpack_words


def tied_tables(function: Function) -> dict[Expr, Expr]:
    """For each such table, or its codes or scales, the steps that read it from the product's."""
    nodes = list(post_order(function))
    made = {node.var: node.value for node in nodes if isinstance(node, Let)}
    tables: list[Expr] = []
    for node in nodes:
        if isinstance(node, Call) and node.op is take:
            source = made.get(node.args[0], node.args[0])  # type: ignore[call-overload]
            tables += source.args if decodes(source) else [source]
    large = [node for node in nodes if isinstance(node, Constant) and is_large(node)]
    others = [constant for constant in large if constant not in tables]
    found: dict[Expr, Expr] = {}
    for table in (constant for constant in large if constant in tables and constant.rank == 2):
        readings = (reading for other in others for reading in _readings(other, table))
        if same := next((each for each in readings if _is_equal(each, table)), None):
            found[table] = same
    return found


def _readings(weight: Constant, table: Constant) -> Iterator[Expr]:
    """The table that `weight` would be, if it is a matrix or panels of the right size."""
    rows, length = table.shape
    if (weight.shape, weight.dtype) == ((length, rows), table.dtype):
        yield transpose(weight)
    if weight.rank != 4 or weight.shape[:2] != (1, sizes.ceil_divide(rows, weight.shape[3])):
        return
    matrix, bits = unpack_panels(weight, rows), dtypes.bits(table.dtype)
    if (weight.dtype, bits) in (("int16", 8), ("int32", 8), ("int32", 4), ("int32", 2)):
        if weight.shape[2] != sizes.ceil_divide(length, dtypes.bits(weight.dtype) // bits):
            return
        matrix = unpack_words(matrix, 1, length, table.dtype)
    if (matrix.shape, matrix.dtype) == ((1, length, rows), table.dtype):
        yield in_shape(transpose(matrix, [0, 2, 1]), table.shape)


def _is_equal(reading: Expr, table: Constant) -> bool:
    def value(step: Expr) -> Expr:
        known = step.with_children(list(map(value, step.children()))) if step.children() else step
        return evaluate(known) or known

    found, bits = value(reading), f"u{table.data.itemsize}"
    return isinstance(found, Constant) and all(
        np.array_equal(found.data[part].view(bits), table.data[part].view(bits))
        for part in (slice(1), slice(None))
    )
