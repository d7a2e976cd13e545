"""Transposing and adding matrices in compressed sparse row form."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from relayvm.kernel import scalar
from relayvm.ops.core import (
    Array,
    Integers,
    NestBuilder,
    Numbers,
    Tensor,
    as_index,
    case,
    op,
    require,
    require_rank,
    same_size,
)
from relayvm.sizes import Size

_INDICES, _INDPTR = np.array([2, 0, 1, 2, 2], "int32"), np.array([0, 2, 2, 5], "int32")


def _row_count(data: Tensor, indices: Tensor, indptr: Tensor) -> Size:
    require_rank(data, 1, "data")
    return row_count(data.shape[0], indices, indptr)


def row_count(values: Size, indices: Tensor, indptr: Tensor) -> Size:
    for vector in (indices, indptr):
        require_rank(vector, 1, "indices and indptr")
    same_size(values, indices.shape[0], "numbers of values and indices")
    require(indptr.shape[0] > 0, "needs at least one element in indptr")
    return indptr.shape[0] - 1


@contextmanager
def entries(
    nest: NestBuilder, indices: Tensor, indptr: Tensor, row: Size, columns: Size
) -> Iterator[tuple[Size, Size]]:
    """Visit the number and the column of each entry in a row, both of them checked."""
    start, stop = (nest.let(indptr[row + step].astype("int64")) for step in (0, 1))
    is_ordered = (start >= 0) & (start <= stop) & (stop <= indices.shape[0])
    nest.check(is_ordered, "has a row from entry {} to {} of {}", start, stop, indices.shape[0])
    with nest.loop(as_index(stop), start=as_index(start)) as entry:
        column = nest.let(indices[entry].astype("int64"))
        nest.check((column >= 0) & (column < columns), "has no column {} among {}", column, columns)
        yield entry, as_index(column)


def reference_rows(indices: Array, indptr: Array, columns: int) -> Array:
    """The row of each entry."""
    if indptr[0] != 0 or indptr[-1] != len(indices) or ((indices < 0) | (indices >= columns)).any():
        raise IndexError("the sparse matrix is malformed")
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def check_span(nest: NestBuilder, indices: Tensor, indptr: Tensor) -> None:
    first, last, count = (
        indptr[0].astype("int64"),
        indptr[indptr.shape[0] - 1].astype("int64"),
        indices.shape[0],
    )
    covers_all = scalar.equal(first, 0) & scalar.equal(last, count)
    nest.check(covers_all, "needs indptr to run from 0 to {}, but got {} to {}", count, first, last)


def _transpose_reference(data: Array, indices: Array, indptr: Array) -> tuple[Array, ...]:
    rows, order = (
        reference_rows(indices, indptr, len(indptr) - 1),
        np.argsort(indices, stable=True),
    )
    return data[order], rows[order], np.searchsorted(indices[order], np.arange(len(indptr)))


@op(
    "nn.sparse_transpose",
    reference=_transpose_reference,
    samples=[case("f32[5]", _INDICES, _INDPTR), case("f32[5]", "i32[5] in 3..9", _INDPTR)],
)
def sparse_transpose(data: Tensor, indices: Integers, indptr: Integers) -> list[Tensor]:
    """The transpose of a square matrix, as its data, indices and indptr."""
    count = _row_count(data, indices, indptr)
    nest = NestBuilder()
    values, rows, starts = (nest.output(x.shape, x.dtype) for x in (data, indices, indptr))
    cursors = nest.scratch([count], "int64")
    check_span(nest, indices, indptr)
    with nest.loop(count) as column:
        nest.store(cursors, column, 0)
    with nest.loop(count) as row, entries(nest, indices, indptr, row, count) as (_, at):
        nest.store(cursors, at, cursors[at] + 1)

    total = nest.variable(0)
    nest.store(starts, 0, 0)
    with nest.loop(count) as column:
        length = nest.let(cursors[column])
        nest.store(cursors, column, total)
        nest.assign(total, total + length)
        nest.store(starts, column + 1, total.astype(indptr.dtype))

    with nest.loop(count) as row, entries(nest, indices, indptr, row, count) as (entry, at):
        slot = nest.index(cursors[at])
        nest.store(values, slot, data[entry])
        nest.store(rows, slot, row)
        nest.store(cursors, at, slot + 1)
    return [nest.result(output) for output in (values, rows, starts)]


def _add_reference(dense: Array, data: Array, indices: Array, indptr: Array) -> Array:
    total = dense.copy()
    np.add.at(total, (reference_rows(indices, indptr, dense.shape[1]), indices), data)
    return total


@op(
    "nn.sparse_add",
    reference=_add_reference,
    samples=[case("f32[3, n]", "f32[5]", _INDICES, _INDPTR)],
)
def sparse_add(dense: Numbers, data: Numbers, indices: Integers, indptr: Integers) -> Tensor:
    """The sum of a dense and a sparse matrix."""
    require_rank(dense, 2, "a dense matrix")
    rows, columns = dense.shape
    same_size(rows, _row_count(data, indices, indptr), "numbers of rows")
    nest = NestBuilder()
    total = nest.output(dense.shape, dense.dtype)
    row = nest.tasks(rows, columns)
    check_span(nest, indices, indptr)
    with nest.loop(columns) as column:
        nest.store(total, (row, column), dense[row, column])
    with entries(nest, indices, indptr, row, columns) as (entry, at):
        nest.store(total, (row, at), total[row, at] + data[entry])
    return nest.result(total)
