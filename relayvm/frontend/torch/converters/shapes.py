"""Views and copies that keep the elements in their order. Tensors here are never written."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import TypeCheckError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes import reshaping
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor, axis_of, cast
from relayvm.ir.expr import Expr
from relayvm.ops import creation
from relayvm.ops import shape as ops
from relayvm.ops.core import normalize_axis
from relayvm.ops.helpers import in_shape
from relayvm.sizes import Size


@converts("alias", "clone", "contiguous", "detach", "lift_fresh_copy")
def same(x: Expr) -> Expr:
    return x


@converts("copy")
def copy(x: Expr, source: Number) -> Expr:
    values = cast(source, x.dtype) if isinstance(source, Expr) else as_tensor(source, x.dtype)
    return reshaping.expanded(values, x.shape)


@converts("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "native_dropout")
def dropout(x: Expr, p: float, train: bool | None) -> list[Expr]:
    if train is not False and p != 0:
        raise UnsupportedError("dropout is random in training; put the module in eval mode")
    return [x, creation.ones(x.shape, "bool")]


@converts("view", "reshape", "_unsafe_view")
def view(block: Builder, /, x: Expr, shape: Sequence[Size]) -> Expr:
    return reshaping.reshape(block, x, shape)


@converts("view_as", "reshape_as")
def view_as(x: Expr, other: Expr) -> Expr:
    return in_shape(x, other.shape)


@converts("flatten.using_ints")
def flatten(x: Expr, start: int, end: int) -> Expr:
    return reshaping.merge_axes(x, axis_of(x, start), axis_of(x, end) + 1)


@converts("unflatten.int")
def unflatten(block: Builder, /, x: Expr, dim: int, lengths: Sequence[Size]) -> Expr:
    axis = normalize_axis(dim, x.rank)
    rest = ops.size_left([x.shape[axis]], [length for length in lengths if length != -1])
    parts = [rest if length == -1 else length for length in lengths]
    return reshaping.reshape(block, x, [*x.shape[:axis], *parts, *x.shape[axis + 1 :]])


@converts("unsqueeze")
def unsqueeze(x: Expr, dim: int) -> Expr:
    return ops.expand_dims(x, dim)


@converts("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(
    block: Builder, node: Node, /, x: Expr, dims: int | Sequence[int] | None = None
) -> Expr:
    """Ranks are static, so the axes that go are those that went when the program was exported."""
    if x.rank == 0:
        return x
    named = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    stated = node.fx.args[0].meta["val"].shape
    dropped = []
    for axis in (axis_of(x, dim) for dim in named):
        if str(stated[axis]) == "1":  # Comparing a symbolic size would add a guard to it.
            dropped.append(axis)
        else:
            message = f"squeeze was exported to keep axis {axis}, so its size must not be 1"
            x = block.checked(x, 1 - sizes.equal(x.shape[axis], 1), message)
    return ops.squeeze(x, dropped) if dropped else x


@converts("expand", "broadcast_to")
def expand(x: Expr, shape: Sequence[Size], *, implicit: bool = False) -> Expr:
    if len(shape) < x.rank:
        raise TypeCheckError(f"cannot expand {x.checked_type} to rank {len(shape)}")
    own = (-1,) * (len(shape) - x.rank) + x.shape
    pairs = zip(own, shape, strict=True)
    return reshaping.expanded(x, [old if new == -1 else new for old, new in pairs])


@converts("expand_as")
def expand_as(x: Expr, other: Expr) -> Expr:
    return reshaping.expanded(x, other.shape)
