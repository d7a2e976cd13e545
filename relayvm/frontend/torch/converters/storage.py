"""Views that address a tensor's memory, which is taken to be laid out as it was when exported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relayvm.errors import UnsupportedError
from relayvm.frontend.recipes.reshaping import flat, inverse, permuted
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import cast
from relayvm.ir.expr import Expr
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.helpers import in_shape
from relayvm.ops.indexing import non_negative, scatter_elements, take
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size


def _formula(size: Any) -> Any:
    """An integer or a SymPy expression. PyTorch writes `Max(1, n)` for `n` in a stride."""
    if isinstance(size, int):
        return size
    return size.node.expr.replace(
        lambda part: type(part).__name__ == "Max" and part.args[:-1] == (1,),
        lambda part: part.args[-1],
    ).expand()


def _memory_order(node: Node) -> list[int]:
    """The axes of the first argument, from the slowest in memory to the fastest."""
    example = node.fx.args[0].meta["val"]
    lengths, strides = (list(map(_formula, each)) for each in (example.shape, example.stride()))
    order = [axis for axis, length in enumerate(lengths) if length == 1]
    step: Any = 1
    while left := [axis for axis in range(example.dim()) if axis not in order]:
        found = [axis for axis in left if _is_zero(strides[axis] - step)]
        if not found:
            raise UnsupportedError(
                "as_strided needs a tensor whose memory has no gaps or repeats; "
                "call contiguous() on it first"
            )
        order.insert(0, found[0])
        step *= lengths[found[0]]
    return order


def _is_zero(formula: Any) -> bool:
    return bool((formula if isinstance(formula, int) else formula.expand()) == 0)


def _addresses(
    node: Node, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Expr:
    """Positions among the tensor's own elements. Reaching beyond those fails the run."""
    if offset is not None:
        own = str(node.fx.args[0].meta["val"].storage_offset())
        if not own.isdigit():
            raise UnsupportedError("as_strided needs a tensor that starts at a fixed offset")
        offset -= int(own)
    addresses = from_sizes([0 if offset is None else offset])
    for length, stride in zip(shape, strides, strict=True):
        addresses = expand_dims(addresses, -1) + iota(length) * from_sizes([stride])
    return non_negative(addresses)


@converts("as_strided")
def as_strided(
    node: Node, /, x: Expr, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Expr:
    memory = permuted(x, _memory_order(node))
    return take(memory, _addresses(node, shape, strides, offset), mode="raise")


@converts("as_strided_scatter")
def as_strided_scatter(
    node: Node,
    /,
    x: Expr,
    source: Expr,
    shape: Sequence[Size],
    strides: Sequence[Size],
    offset: Size | None,
) -> Expr:
    order, addresses = _memory_order(node), _addresses(node, shape, strides, offset)
    memory, values = permuted(x, order), cast(source, x.dtype)
    written = scatter_elements(flat(memory), flat(addresses), flat(values))
    return permuted(in_shape(written, memory.shape), inverse(order))
