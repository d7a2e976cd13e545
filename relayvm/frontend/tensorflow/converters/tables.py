"""Lookup tables from integers, whose entries are known while importing."""

from __future__ import annotations

import numpy as np

from relayvm.errors import UnsupportedError
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes.reshaping import expanded, flat
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import Table
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_shape
from relayvm.ops.indexing import take
from relayvm.ops.shape import expand_dims
from relayvm.ops.sorting import searchsorted


def _entries(table: Expr) -> Table:
    if not isinstance(table, Table) or table.keys.ndim != 1:
        raise UnsupportedError("needs a hash table of single keys, which no branch or loop chooses")
    if "O" in (table.keys.dtype.kind, table.values.dtype.kind):
        raise UnsupportedError("tables of strings are not supported")
    return table


@converts("LookupTableFindV2")
def find(table: Expr, keys: Expr, default: Expr) -> Expr:
    entries = _entries(table)
    row = entries.values.shape[1:]
    if not len(entries.keys):
        return expanded(default, (*keys.shape, *row))
    known, first = np.unique(entries.keys, return_index=True)
    places = in_shape(searchsorted(Constant(known), flat(keys), dtype="int64"), keys.shape)
    is_known = ops.equal(take(Constant(known), places, 0, mode="clip"), keys)
    found = take(Constant(entries.values[first]), places, 0, mode="clip")
    return ops.where(expand_dims(is_known, keys.rank, len(row)), found, default)


@converts("LookupTableSizeV2")
def size(table: Expr) -> Expr:
    return constant(len(np.unique(_entries(table).keys)), "int64")
