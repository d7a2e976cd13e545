"""Matrix products, and scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis
from relayvm.frontend.recipes import attention as steps
from relayvm.frontend.recipes.experts import batched_product, grouped_product
from relayvm.frontend.recipes.products import contraction, product
from relayvm.frontend.recipes.reshaping import merge_axes
from relayvm.frontend.torch.converters.elementwise import scaled
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import Number
from relayvm.ir.expr import Expr
from relayvm.ops.core import replaced
from relayvm.ops.creation import iota
from relayvm.ops.helpers import in_dtype, in_shape, widened
from relayvm.ops.linalg import det
from relayvm.ops.nn.matmul import broadcast_matmul, dense, matmul
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import broadcast_to, expand_dims, transpose
from relayvm.sizes import Size

converts("mm", "mv", "dot")(product)


@converts("matmul", "bmm")
def matrix_product(block: Builder, /, a: Expr, b: Expr) -> Expr:
    are_paired = a.rank == b.rank == 3 and a.shape[0] == b.shape[0]
    return batched_product(block, a, b) if are_paired else product(a, b)


@converts("linear")
def linear(x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    result = dense(x, weight) if weight.rank == 2 else product(x, weight)
    return result if bias is None else result + bias


@converts("addmm", "addmv", "baddbmm")
def add_product(start: Expr, a: Expr, b: Expr, *, beta: Number, alpha: Number) -> Expr:
    """A `beta` of 0 ignores `start`, even its NaNs."""
    result = scaled(product(a, b), alpha)
    return result if beta == 0 else result + scaled(start, beta)


@converts("addbmm")
def add_products(start: Expr, a: Expr, b: Expr, *, beta: Number, alpha: Number) -> Expr:
    rows = merge_axes(move_axis(a, 0, 1), 1, 3)
    return add_product(start, rows, merge_axes(b, 0, 2), beta=beta, alpha=alpha)


@converts("_int_mm")
def integer_product(a: Expr, b: Expr) -> Expr:
    return matmul(a, b, out_dtype="int32")


@converts("_linalg_det")
def determinant(x: Expr) -> list[Expr]:
    """The other outputs serve only gradients."""
    return [det(x)]


@converts("einsum")
def einsum(equation: str, operands: Sequence[Expr], *, path: Sequence[int] | None) -> Expr:
    """`path` is an order for the products, which does not change their result."""
    return contraction(operands, equation)


@converts("bilinear")
def bilinear(a: Expr, b: Expr, weight: Expr, bias: Expr | None) -> Expr:
    halfway = contraction([a, weight], "...i,oij->...oj")
    result = sum_(halfway * expand_dims(b, b.rank - 1), -1)
    return result if bias is None else result + bias


@converts("_trilinear")
def trilinear(
    a: Expr,
    b: Expr,
    c: Expr,
    a_lacks: Sequence[int],
    b_lacks: Sequence[int],
    c_lacks: Sequence[int],
    summed: Sequence[int],
    unroll_dim: int,
) -> Expr:
    """`torch.compile` gives `bilinear` in this form."""
    labels = ascii_lowercase[: a.rank + len(a_lacks)]
    *terms, output = (
        "".join(label for label in labels if label not in [labels[axis] for axis in axes])
        for axes in (a_lacks, b_lacks, c_lacks, summed)
    )
    return contraction([a, b, c], f"{','.join(terms)}->{output}")


@converts("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_mm(
    block: Builder,
    /,
    rows: Expr,
    weights: Expr,
    ends: Expr | None,
    bias: Expr | None = None,
    out_dtype: str | None = None,
) -> Expr:
    if bias is None and ends is None:
        return product(rows, weights)
    if bias is not None or ends is None or (rows.rank, weights.rank) != (2, 3):
        raise UnsupportedError("only rows can be grouped, over a stack of matrices with no bias")
    return grouped_product(block, rows, weights, ends)


def _for_each_head(x: Expr, heads: Size) -> Expr:
    """Shared keys or values, repeated for each query head that they serve."""
    axis, shared = x.rank - 3, x.shape[-3]
    if shared in (heads, 1):
        return x
    shape = replaced(x.shape, axis, shared, sizes.floor_divide(heads, shared))
    copies = broadcast_to(expand_dims(x, axis + 1), shape)
    return in_shape(copies, replaced(x.shape, axis, heads))


@converts("scaled_dot_product_attention")
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Expr:
    if dropout_p:
        raise UnsupportedError("attention with dropout is random; put the module in eval mode")
    is_grouped = enable_gqa and query.rank == key.rank == 4 and key.shape[1] == value.shape[1]
    if is_grouped:
        scores = steps.scaled_scores(query, key, scale)
    else:
        if enable_gqa:
            key, value = (_for_each_head(x, query.shape[-3]) for x in (key, value))
        columns = transpose(widened(key), [*range(key.rank - 2), -1, -2])
        scores = steps.scaled_product(widened(query), columns, scale)

    queries, keys = scores.shape[-2:]
    conditions = [iota(keys) <= steps.query_positions(queries, 0)] if is_causal else []
    added = None if mask is None or mask.dtype == "bool" else in_dtype(mask, scores.dtype)
    if mask is not None and added is None:
        conditions.append(mask)
    bias = steps.masked(added, conditions, scores.dtype)
    if is_grouped:
        result = steps.weighted(softmax(steps.biased(scores, bias)), value)
    else:
        result = broadcast_matmul(
            softmax(scores if bias is None else scores + bias), widened(value)
        )
    return result if mask is None or bias is None else steps.zero_if_blind(result, bias)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Expr,
    key: Expr,
    value: Expr,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Expr | None,
    scale: float | None,
) -> list[Expr]:
    """The second output serves only gradients."""
    return [
        attention(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=True)
    ]
