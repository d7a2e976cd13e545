"""Small steps that the composite operators and the importers share."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes
from relayvm.ir.expr import Expr, const
from relayvm.kernel.tensor import Tensor, compute
from relayvm.ops.core.operator import op
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, normalize_axis, require_rank, require_shape
from relayvm.ops.creation import from_sizes
from relayvm.ops.elementwise import implicit_cast
from relayvm.ops.nn.windows import layout_order
from relayvm.ops.shape import reshape, transpose
from relayvm.sizes import Size, Symbol


def in_shape(data: Expr, shape: Sequence[Size]) -> Expr:
    """`data` reshaped, with no special codes. This also checks the number of elements."""
    return data if data.shape == tuple(shape) else reshape(data, tuple(shape), allowzero=True)


@op(
    "nn.checked_shape",
    reference=lambda data, shape, what: data,
    samples=[case("f32[m, 3]", shape=(Symbol.named("n"), 3)), case("i8[n, m]", shape=(7, 19))],
)
def _checked_shape(data: Tensor, *, shape: Sequence[Size], what: str = "data") -> Tensor:
    """`data`, which must have this shape."""
    require_shape(data, shape, what)
    return compute(shape, data.__getitem__)


def checked_shape(data: Expr, shape: Sequence[Size], what: str) -> Expr:
    """`data`, checked to have this shape."""
    return data if data.shape == tuple(shape) else _checked_shape(data, tuple(shape), what)


def size_value(size: Size, dtype: str) -> Expr:
    """A size as a tensor of rank 0."""
    return const(size, dtype) if isinstance(size, int) else from_sizes([size]).astype(dtype)


def in_dtype(data: Expr, dtype: str) -> Expr:
    """A conversion that the source program does not show. To or from float32, no half rounds."""
    is_implicit = {data.dtype, dtype} in ({half, "float32"} for half in dtypes.HALVES)
    return implicit_cast(data, dtype) if is_implicit else cast_to(data, dtype)


def cast_to(data: Expr, dtype: str) -> Expr:
    """A conversion that the source program asks for."""
    return data if data.dtype == dtype else data.astype(dtype)


def in_layout(data: Expr, source: str, target: str) -> Expr:
    require_rank(data, len(source), f"an operand in layout {source}")
    return data if source == target else transpose(data, layout_order(source, target))


def widened(data: Expr) -> Expr:
    """Half precision as float32, so that the constants beside it keep their digits."""
    return implicit_cast(data, "float32") if data.dtype in dtypes.HALVES else data


def on_axis(vector: Expr, data: Expr, axis: int, what: str) -> Expr:
    """A vector with a value for each position on an axis of `data`, shaped to broadcast."""
    require_rank(vector, 1, what)
    axis = normalize_axis(axis, data.rank)
    return in_shape(vector, (data.shape[axis], *[1] * (data.rank - axis - 1)))


def on_axis_reference(vector: Array, data: Array, axis: int) -> Array:
    return vector.reshape(data.shape[axis], *[1] * (data.ndim - axis % data.ndim - 1))
