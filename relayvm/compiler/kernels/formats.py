"""Naming the arithmetic that a scheduled kernel uses, for profiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from relayvm import dtypes
from relayvm.compiler.analysis.canonical import CanonicalGroup
from relayvm.compiler.analysis.patterns import Product, find_attention, find_product
from relayvm.compiler.analysis.space import Space, reductions_in
from relayvm.compiler.kernels.gpu import tensor_cores
from relayvm.kernel import traversal
from relayvm.kernel.dots import DOTS
from relayvm.kernel.nest import (
    Assign,
    Block,
    Filled,
    For,
    If,
    Intrinsic,
    Nest,
    Statement,
    Store,
    While,
)
from relayvm.kernel.scalar import Apply, Buffer, Literal, Scalar
from relayvm.kernel.shortcuts import PAIRED
from relayvm.kernel.tensor import Tensor
from relayvm.ops.qnn.conversions import dequantize
from relayvm.ops.vm.blocks import block_matmul
from relayvm.ops.vm.words import unpack_words


def format_of(group: CanonicalGroup, results: Sequence[Tensor], nest: Nest) -> str:
    """The fastest way that it has. If it has no product, the dtype that it gives."""
    if isinstance(results[0], Filled):
        return results[0].dtype
    space = Space.of(results, [Buffer("", each.shape, each.dtype) for each in results])
    if not reductions_in(*space.values):
        return results[0].dtype
    if attention := find_attention(space):
        return _arithmetic(space, attention.scores, nest)
    found = find_product(space) or find_product(space.without_divisions())
    arithmetic = _arithmetic(space, found.product if found else None, nest)
    bits = found and _weight_bits(group, found.product)
    if bits and not (arithmetic in dtypes.ALL and dtypes.bits(arithmetic) <= bits):
        return f"{arithmetic}, {bits}-bit weights"
    return arithmetic


def _arithmetic(space: Space, product: Product | None, nest: Nest) -> str:
    if dot := _dot_in(space.values):
        return dot
    if product is None:
        return space.values[0].dtype
    statements = list(_reachable(nest.body))
    for each in statements:
        if isinstance(each, Intrinsic) and (kind := tensor_cores.operands_of(each)):
            return f"{kind} on tensor cores"
    # A mark only allows a shortcut. The schedule has taken it if it ever prepares the rows.
    is_marked = product.shortcut or product.is_roundable
    if is_marked and any(isinstance(x, Store) and x.buffer in nest.lasting for x in statements):
        if product.shortcut and product.shortcut.method == PAIRED:
            return "paired float32"
        if dot := _dot_in([each.value for each in statements if isinstance(each, Assign)]):
            return dot
    return product.total.dtype


def _dot_in(values: Sequence[Scalar]) -> str | None:
    """The dtype that a dot among them multiplies."""
    applied = (node.operation for node in traversal.walk(*values) if isinstance(node, Apply))
    return next((DOTS[name].right for name in applied if name in DOTS), None)


def _weight_bits(group: CanonicalGroup, product: Product) -> int | None:
    """Those that the weights are stored in, if they are fewer than a float32's."""
    for each in group.operators:
        if each.op is block_matmul:
            return int(each.attrs.bits)
        if each.op is unpack_words:
            return dtypes.bits(each.attrs.dtype)
    if any(each.op is dequantize for each in group.operators):
        # On a GPU, a convolution's filters may be on the left.
        codes = [x.dtype for x in traversal.loads(product.total) if x.dtype in dtypes.INTEGERS]
        return min((x for x in map(dtypes.bits, codes) if x <= 16), default=None)
    left, right = (
        min((dtypes.bits(load.dtype) for load in traversal.loads(x)), default=32)
        for x in (product.left, product.right)
    )
    return right if right < left and right <= 16 else None


def _reachable(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, For | While):
            yield from _reachable(statement.body)
        elif isinstance(statement, If):
            if not (isinstance(statement.condition, Literal) and not statement.condition.value):
                yield from _reachable(statement.then)
            yield from _reachable(statement.otherwise)
