"""Determinants."""

from __future__ import annotations

import numpy as np

from relayvm import sizes
from relayvm.kernel.scalar import equal, is_nan
from relayvm.ops.core import (
    Floats,
    NestBuilder,
    Tensor,
    case,
    op,
    require_rank,
    same_size,
    select,
    unflatten,
)


@op(
    reference=lambda data: np.linalg.det(data.astype(float)),
    samples=[case("f32[m, n, n]"), case("f64[3, 3]"), case(np.array([[0.0, 1], [0, 2]]))],
)
def det(data: Floats) -> Tensor:
    """The determinant of each matrix, by elimination with partial pivoting in float64."""
    require_rank(data, 2, "matrices", or_more=True)
    batch = data.shape[:-2]
    side = same_size(data.shape[-2], data.shape[-1], "numbers of rows and columns")
    nest = NestBuilder()
    result, matrix = nest.output(batch, data.dtype), nest.scratch((side, side), "float64")
    which = unflatten(nest.tasks(sizes.product(batch), cost=side * side * side), batch)
    with nest.loops((side, side)) as index:
        nest.store(matrix, index, data[which + index].astype("float64"))

    product = nest.variable(1, "float64")
    with nest.loop(side) as step:
        best = nest.variable(step)
        with nest.loop(side, start=step + 1) as row:
            is_larger = abs(matrix[row, step]) > abs(matrix[nest.index(best), step])
            nest.assign(best, select(is_larger | is_nan(matrix[row, step]), row, best))
        pivot_row = nest.index(best)
        with nest.loop(side, start=step) as column:
            moved = nest.let(matrix[pivot_row, column])
            nest.store(matrix, (pivot_row, column), matrix[step, column])
            nest.store(matrix, (step, column), moved)
        pivot = nest.let(matrix[step, step])
        nest.assign(product, product * select(equal(best, step), pivot, -pivot))
        with nest.if_(~equal(pivot, 0)), nest.loop(side, start=step + 1) as row:
            factor = nest.let(matrix[row, step] / pivot)
            with nest.loop(side, start=step + 1) as column:
                reduced = matrix[row, column] - factor * matrix[step, column]
                nest.store(matrix, (row, column), reduced)
    nest.store(result, which, product.astype(data.dtype))
    return nest.result(result)
