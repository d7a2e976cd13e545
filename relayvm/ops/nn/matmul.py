"""Matrix products."""

from __future__ import annotations

from typing import Any

from relayvm import dtypes
from relayvm.ir.expr import Expr
from relayvm.kernel.scalar import Scalar
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.operator import Numbers, op
from relayvm.ops.core.requirements import same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, broadcast_index, broadcast_shapes, require_rank
from relayvm.ops.nn import weights
from relayvm.ops.shape import transpose
from relayvm.sizes import Size


def product_term(a: Scalar, b: Scalar, out_dtype: str) -> Scalar:
    """One term of a contraction."""
    return a.astype(out_dtype) * b.astype(out_dtype) if out_dtype else a * b


def for_products(data: Array, out_dtype: str) -> Array:
    """`data` in a dtype that makes a reference at least as exact as a kernel."""
    dtype = out_dtype or data.dtype.name
    return data.astype(float if dtype in dtypes.FLOATS else dtype)


def _product(a: Tensor, b: Tensor, out_dtype: str) -> Tensor:
    """NumPy's `a @ b`, where `b` has at least two axes."""
    depth = same_size(a.shape[-1], b.shape[-2], "inner sizes")
    rows = a.shape[-2:-1]
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def element(i: Index) -> Scalar:
        left, right = (broadcast_index(i[: len(batch)], x.shape[:-2], batch) for x in (a, b))
        row = i[len(batch) : -1]

        def term(k: Index) -> Scalar:
            return product_term(a[left + row + k], b[right + k + i[-1:]], out_dtype)

        return reduce_over("add", [depth], term)

    return compute((*batch, *rows, b.shape[-1]), element)


def _flipped(x: Tensor, flip: bool) -> Tensor:
    def swap(items: Index) -> Index:
        return (*items[:-2], items[-1], items[-2])

    if flip:
        require_rank(x, 2, "a transposed operand", or_more=True)
    return compute(swap(x.shape), lambda i: x[swap(i)]) if flip else x


def _reference(a: Array, b: Array, out_dtype: str, **attrs: Any) -> Any:
    a, b = a.mT if attrs.get("transpose_a") else a, b.mT if attrs.get("transpose_b") else b
    return for_products(a, out_dtype) @ for_products(b, out_dtype)


@op(
    "nn.matmul",
    reference=_reference,
    samples=[
        case("f32[n, k]", "f32[k, m]"),
        case("f32[5, n]", "f32[19, 5]", transpose_a=True, transpose_b=True),
        case("i8[n, 7]", "i8[7, 20]", out_dtype="int32"),
    ],
    weight_shapes=weights.matrix,
)
def matmul(
    tensor_a: Numbers,
    tensor_b: Numbers,
    *,
    units: Size | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """The product with a matrix. `tensor_a` keeps its leading axes."""
    require_rank(tensor_a, 1, "a left operand", or_more=True)
    require_rank(tensor_b, 2, "a right operand")
    result = _product(_flipped(tensor_a, transpose_a), _flipped(tensor_b, transpose_b), out_dtype)
    if units is not None:
        same_size(result.shape[-1], units, "columns and units")
    return result


@op(
    "nn.dense",
    reference=lambda data, weight, **attrs: _reference(data, weight, transpose_b=True, **attrs),
    samples=[case("f32[n, 2, 9]", "f32[m, 9]"), case("f64[k]", "f64[5, k]", units=5)],
    weight_shapes=weights.matrix,
)
def dense(data: Numbers, weight: Numbers, *, units: Size | None = None, out_dtype: str = "") -> Any:
    """`data` times the transpose of `weight`, whose shape is (units, inputs)."""
    return matmul.define(data, weight, units=units, out_dtype=out_dtype, transpose_b=True)


@op(
    "nn.batch_matmul",
    reference=_reference,
    samples=[
        case("f32[b, n, 4]", "f32[b, m, 4]"),
        case("f32[1, 3, k]", "f32[b, k, 17]", transpose_b=False),
    ],
    text_defaults={"transpose_b": False},
)
def batch_matmul(
    tensor_a: Numbers,
    tensor_b: Numbers,
    *,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """The products of two stacks of matrices. A stack of one broadcasts."""
    require_rank(tensor_a, 3, "a left operand")
    require_rank(tensor_b, 3, "a right operand")
    return _product(_flipped(tensor_a, transpose_a), _flipped(tensor_b, transpose_b), out_dtype)


@op(
    "nn.broadcast_matmul",
    reference=_reference,
    samples=[case("f32[b, 1, n, k]", "f32[2, k, m]"), case("f16[n, 5]", "f16[b, 5, 3]")],
)
def broadcast_matmul(tensor_a: Numbers, tensor_b: Numbers, *, out_dtype: str = "") -> Tensor:
    """The products of the matrices in the last two axes. The other axes broadcast."""
    require_rank(tensor_a, 2, "a left operand", or_more=True)
    require_rank(tensor_b, 2, "a right operand", or_more=True)
    return _product(tensor_a, tensor_b, out_dtype)


MATRIX_PRODUCTS = (matmul, dense, batch_matmul, broadcast_matmul)


def swapped(matrices: Expr) -> Expr:
    return transpose(matrices, [*range(matrices.rank - 2), -1, -2])
