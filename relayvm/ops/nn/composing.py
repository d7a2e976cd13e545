"""Small steps that the composite operators share."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Expr
from relayvm.ops.core import Array, normalize_axis
from relayvm.ops.nn.windows import layout_order
from relayvm.ops.shape import reshape, transpose
from relayvm.sizes import Size


def expect_rank(operand: Expr, rank: int, what: str, *, or_more: bool = False) -> None:
    if operand.rank < rank or (operand.rank > rank and not or_more):
        wanted = f"{rank} or more" if or_more else rank
        raise TypeCheckError(f"needs {what} of rank {wanted}, but got rank {operand.rank}")


def expect_choice(value: str, choices: Sequence[str], what: str) -> None:
    if value not in choices:
        raise TypeCheckError(f'takes a {what} among {", ".join(choices)}, but got "{value}"')


def in_shape(data: Expr, shape: Sequence[Size]) -> Expr:
    """`data` reshaped, with no special codes. This also checks the number of elements."""
    return data if data.shape == tuple(shape) else reshape(data, tuple(shape), allowzero=True)


def in_dtype(data: Expr, dtype: str) -> Expr:
    return data if data.dtype == dtype else data.astype(dtype)


def in_layout(data: Expr, source: str, target: str) -> Expr:
    expect_rank(data, len(source), f"an operand in layout {source}")
    return data if source == target else transpose(data, layout_order(source, target))


def widened(data: Expr) -> Expr:
    """Half precision as float32, so that several steps round only once."""
    return data.astype("float32") if data.dtype in dtypes.HALVES else data


def on_axis(vector: Expr, data: Expr, axis: int, what: str) -> Expr:
    """A vector with a value for each position on an axis of `data`, shaped to broadcast."""
    expect_rank(vector, 1, what)
    axis = normalize_axis(axis, data.rank)
    return in_shape(vector, (data.shape[axis], *[1] * (data.rank - axis - 1)))


def on_axis_reference(vector: Array, data: Array, axis: int) -> Array:
    return vector.reshape(data.shape[axis], *[1] * (data.ndim - axis % data.ndim - 1))
