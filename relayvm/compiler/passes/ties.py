"""Finding the tables whose rows are gathered from the same weights that a product multiplies by."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import starmap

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

_ROWS_IN_PART = 512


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
        for weight in others:
            if (reading := _reading(weight, table)) and all(starmap(_holds, _parts(weight, table))):
                found[table] = reading
                break
    return found


def _reading(weight: Constant, table: Constant) -> Expr | None:
    """The table that `weight` would be, if it is a matrix or panels of the right size."""
    rows, length = table.shape
    if (weight.shape, weight.dtype) == ((length, rows), table.dtype):
        return transpose(weight)
    if weight.rank != 4 or weight.shape[:2] != (1, sizes.ceil_divide(rows, weight.shape[3])):
        return None
    matrix, bits = unpack_panels(weight, rows), dtypes.bits(table.dtype)
    if (weight.dtype, bits) in (("int16", 8), ("int32", 8), ("int32", 4), ("int32", 2)):
        if weight.shape[2] != sizes.ceil_divide(length, dtypes.bits(weight.dtype) // bits):
            return None
        matrix = unpack_words(matrix, 1, length, table.dtype)
    if (matrix.shape, matrix.dtype) != ((1, length, rows), table.dtype):
        return None
    return in_shape(transpose(matrix, [0, 2, 1]), table.shape)


def _parts(weight: Constant, table: Constant) -> Iterator[tuple[Constant, Constant]]:
    """A few rows of the table at a time, so that comparing them copies little."""
    width = 1 if weight.rank == 2 else weight.data.shape[3]
    step = max(_ROWS_IN_PART // width, 1)
    for first in range(0, weight.data.shape[1], step):
        rows = table.data[first * width : (first + step) * width]
        yield Constant(weight.data[:, first : first + step]), Constant(rows)


def _holds(weight: Constant, table: Constant) -> bool:
    def value(step: Expr) -> Expr:
        known = step.with_children(list(map(value, step.children()))) if step.children() else step
        return evaluate(known) or known

    reading, bits = _reading(weight, table), f"u{table.data.itemsize}"
    found = reading and value(reading)
    return isinstance(found, Constant) and np.array_equal(
        found.data.view(bits), table.data.view(bits)
    )
