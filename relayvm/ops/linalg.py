"""Linear algebra: Einstein summation, as transposes and matrix products, and determinants."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import equal, is_nan, select
from relayvm.kernel.tensor import Tensor, compute, unflatten
from relayvm.ops.core.operator import Floats, composite, op
from relayvm.ops.core.requirements import same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, exact, normalize_axes, require_rank
from relayvm.ops.nn.matmul import broadcast_matmul
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import broadcast_to, reshape, transpose
from relayvm.sizes import Size

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")


@op(reference=np.diagonal, samples=[case("f32[n, m, n]", axis1=0, axis2=-1)])
def diagonal(data: Tensor, *, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements whose positions on two axes of equal size agree, along a new last axis."""
    both = normalize_axes((axis1, axis2), data.rank)
    length = same_size(data.shape[both[0]], data.shape[both[1]], "sizes along a diagonal")
    others = [axis for axis in range(data.rank) if axis not in both]
    return compute(
        [*(data.shape[axis] for axis in others), length],
        lambda i: data[[i[-1 if a in both else others.index(a)] for a in range(data.rank)]],
    )


class _Operand(NamedTuple):
    value: Expr
    labels: list[str]

    def lengths(self, labels: Sequence[str]) -> list[Size]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[str]) -> Expr:
        if labels == self.labels:
            return self.value
        return transpose(self.value, [self.labels.index(label) for label in labels])


def _spelled_out(term: str, hidden: int) -> list[str]:
    """A term's labels. The axes behind "..." are numbered from the right, as they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(str(n) for n in range(hidden if dots else 0, 0, -1)), *after]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    text = equation.replace(" ", "")
    left, arrow, right = text.partition("->")
    terms = left.split(",")
    if not _EQUATION.fullmatch(text) or len(terms) != len(ranks):
        raise TypeCheckError(f'cannot read "{equation}" as an equation on {len(ranks)} operands')
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs = list(map(_spelled_out, terms, hidden))
    for term, labels, rank in zip(terms, inputs, ranks, strict=True):
        if len(labels) != rank:
            raise TypeCheckError(f'cannot label an operand of rank {rank} as "{term}"')
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = _spelled_out(right, max(hidden))
    if len(set(output)) < len(output) or not set(output) <= set().union(*inputs):
        raise TypeCheckError(f'needs each label of "{right}" once, and on some operand too')
    return inputs, output


def _simplified(operand: _Operand, needed: Collection[str]) -> _Operand:
    """An operand with each label once, and summed over those that nothing else needs."""
    value, labels = operand
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second, *_ = (axis for axis, label in enumerate(labels) if label == repeated[0])
        value = diagonal(value, first, second)
        labels = [x for axis, x in enumerate(labels) if axis not in (first, second)] + repeated[:1]
    if summed := [axis for axis, label in enumerate(labels) if label not in needed]:
        value = sum_(value, summed)
    return _Operand(value, [label for label in labels if label in needed])


def _contracted(a: _Operand, b: _Operand, needed: Collection[str]) -> _Operand:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    depths = dict(zip(inner, map(sizes.broadcast, a.lengths(inner), b.lengths(inner)), strict=True))

    def as_matrices(x: _Operand, down: list[str], across: list[str]) -> Expr:
        own = dict(zip(x.labels, x.value.shape, strict=True)) | depths
        labels = batch + down + across
        value, shape = x.arranged(labels), tuple(own[label] for label in labels)
        value = value if value.shape == shape else broadcast_to(value, shape)
        merged = [sizes.product(own[label] for label in group) for group in (down, across)]
        return reshape(value, [*x.lengths(batch), *merged], allowzero=True)

    product = broadcast_matmul(as_matrices(a, rows, inner), as_matrices(b, inner, columns))
    shape = [*product.shape[:-2], *a.lengths(rows), *b.lengths(columns)]
    return _Operand(reshape(product, shape, allowzero=True), batch + rows + columns)


def _einsum_reference(data: Sequence[Array], equation: str) -> Array:
    return np.asarray(np.einsum(equation, *map(exact, data)))


@composite(
    reference=_einsum_reference,
    samples=[
        case(["f32[b, n, k]", "f32[b, m, k]"], equation="bik, bjk -> bji"),
        case(["f32[2, 1, n, 3]", "f32[m, 3, 2]"], equation="...ij,...jk"),
        case(["f64[n, 2]", "f64[3, m]", "f64[2, 3]"], equation="ab,cd,bc->da"),
        case(["i32[n, m, n, n]"], equation="ijii->i"),
        case(["f32[n]", "f32[n]"], equation="i,i"),
        case(["f32[n]", "f32[]", "f32[m]"], equation="b,,A"),
    ],
)
def einsum(block: BlockBuilder, /, data: Sequence[Expr], *, equation: str) -> Expr:
    """NumPy's `einsum`. The operands are multiplied two at a time, as matrices."""
    inputs, output = _parse(equation, [x.rank for x in data])
    first, *waiting = (
        _simplified(_Operand(x, inputs[n]), set(output).union(*inputs[:n], *inputs[n + 1 :]))
        for n, x in enumerate(data)
    )
    while waiting:
        # Taking the operand that shares the most labels avoids needless outer products.
        shared = [len(set(first.labels) & set(other.labels)) for other in waiting]
        second = waiting.pop(shared.index(max(shared)))
        value, labels = _contracted(first, second, set(output).union(*(x.labels for x in waiting)))
        first = _Operand(block.emit(value), labels)
    return first.arranged(output)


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
