"""Diagonals and bands of matrices."""

from __future__ import annotations

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar, constant, constant_input
from relayvm.frontend.recipes.diagonals import diagonal
from relayvm.frontend.recipes.reshaping import flat
from relayvm.frontend.recipes.slicing import FAR
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import creation, slices
from relayvm.ops.elementwise import where
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.nn.padding import pad
from relayvm.ops.shape import stack


def _band(k: Expr | None) -> tuple[int, int]:
    """The lowest and the highest diagonal."""
    given = [0] if k is None else constant_input(k, "the choice of diagonals").ravel().tolist()
    if len(given) not in (1, 2) or given[0] > given[-1]:
        raise TypeCheckError(f"expected one diagonal, or a lower and an upper, but got {given}")
    return given[0], given[-1]


def _at_right(align: str) -> list[bool]:
    """Whether the short diagonals above the main one end their rows, and whether those below do."""
    return [side == "RIGHT" for side in align.split("_")]


@converts("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonals(
    x: Expr, values: Expr, k: Expr | None = None, *, align: str = "LEFT_LEFT"
) -> Expr:
    return slices.matrix_set_diag(x, values, *_band(k), *_at_right(align))


@converts("MatrixDiag")
def from_diagonal(values: Expr) -> Expr:
    return set_diagonals(creation.zeros([*values.shape, values.shape[-1]], values.dtype), values)


@converts("MatrixDiagV2", "MatrixDiagV3")
def from_diagonals(
    block: Builder,
    /,
    values: Expr,
    k: Expr,
    num_rows: Expr,
    num_cols: Expr,
    padding: Expr,
    *,
    align: str = "LEFT_LEFT",
) -> Expr:
    """A size of -1 is the least that fits. If both are, the matrices are square."""
    low, high = _band(k)
    stated = [block.read_size(size, "n") for size in (num_rows, num_cols)]
    smallest = values.shape[-1] - min(high, 0), values.shape[-1] + max(low, 0)
    is_square = sizes.equal(stated[0], -1) & sizes.equal(stated[1], -1)
    shape = [
        sizes.select(is_square, sizes.maximum(*smallest), sizes.select(sizes.equal(n, -1), fit, n))
        for n, fit in zip(stated, smallest, strict=True)
    ]
    batch = values.shape[: -1 if low == high else -2]
    return set_diagonals(creation.full(padding, [*batch, *shape]), values, k, align=align)


@converts("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonals(
    x: Expr, k: Expr | None = None, padding: Expr | None = None, *, align: str = "LEFT_LEFT"
) -> Expr:
    low, high = _band(k)
    if low == high:
        return diagonal(x, low)
    longest = sizes.minimum(x.shape[-2] + min(high, 0), x.shape[-1] - max(low, 0))
    rows = []
    for offset in range(high, low - 1, -1):
        row = diagonal(x, offset)
        gap = longest - row.shape[-1]
        widths = (gap, 0) if _at_right(align)[offset < 0] else (0, gap)
        rows.append(pad(row, padding, [*[(0, 0)] * (row.rank - 1), widths]))
    return stack(rows, -2)


@converts("Diag")
def from_tensor_diagonal(values: Expr) -> Expr:
    return in_shape(from_diagonal(flat(values)), values.shape * 2)


@converts("DiagPart")
def tensor_diagonal(block: Builder, /, x: Expr) -> Expr:
    half = x.shape[: x.rank // 2]
    square = in_shape(block.expect(x, half * 2), [sizes.product(half)] * 2)
    return in_shape(diagonal(square, 0), half)


@converts("MatrixBandPart")
def band_part(x: Expr, num_lower: Expr, num_upper: Expr) -> Expr:
    """A negative number keeps the whole of that triangle."""
    counts = [in_dtype(as_scalar(count), "int64") for count in (num_lower, num_upper)]
    lower, upper = (where(count < 0, constant(FAR, "int64"), count) for count in counts)
    return slices.trilu(slices.trilu(x, -lower, upper=True), upper, upper=False)
