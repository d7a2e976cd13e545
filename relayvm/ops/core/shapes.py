"""Helpers for axes, indices and broadcasting, shared by the definitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Expr
from relayvm.kernel import scalar, traversal
from relayvm.kernel.scalar import Apply, Checked, Choice, Guard, Lookup, Reduce, Scalar
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.requirements import require
from relayvm.sizes import Size

Array: TypeAlias = np.ndarray[Any, Any]
_Item = TypeVar("_Item")

OUT_OF_RANGE = "index {} is out of range for an axis of size {}"

# Each float has all whole numbers up to this one.
_WHOLE_FLOATS = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


def replaced(items: Sequence[_Item], axis: int, *new: _Item) -> tuple[_Item, ...]:
    """A shape or index with any number of entries in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def normalize_axis(axis: int, rank: int) -> int:
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise TypeCheckError(f"cannot use axis {axis} at rank {rank}")
    return axis % rank


def normalize_axes(axes: int | Sequence[int], rank: int) -> tuple[int, ...]:
    found = tuple(normalize_axis(a, rank) for a in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(found)) < len(found):
        raise TypeCheckError(f"names an axis twice in {list(found)}")
    return found


def require_rank(tensor: Tensor | Expr, rank: int, what: str, *, or_more: bool = False) -> None:
    if tensor.rank < rank or (tensor.rank > rank and not or_more):
        wanted = f"{rank} or more" if or_more else rank
        raise TypeCheckError(f"needs {what} of rank {wanted}, but got rank {tensor.rank}")


def require_shape(tensor: Tensor, shape: Sequence[Size], what: str) -> None:
    require_rank(tensor, len(shape), what)
    for axis, (size, wanted) in enumerate(zip(tensor.shape, shape, strict=True)):
        message = f"needs size {{}} on axis {axis} of {what}, but got {{}}"
        require(sizes.equal(size, wanted), message, wanted, size)


def broadcast_shapes(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        dims = [shape[axis] for shape in shapes if len(shape) >= -axis]
        result.append(sizes.broadcast(*dims))
        for dim in dims:
            require_broadcast(dim, result[-1])
    return tuple(result)


def require_broadcast(dim: Size, to: Size) -> None:
    require(sizes.equal(dim, to) | sizes.equal(dim, 1), "cannot broadcast size {} to {}", dim, to)


def broadcast_index(index: Index, shape: Sequence[Size], result: Sequence[Size]) -> Index:
    """Where an operand of `shape` holds the value for `index` of a broadcast `result`."""
    skipped = len(result) - len(shape)
    return tuple(
        position if dim == extent else position * (1 - sizes.equal(dim, 1))
        for position, dim, extent in zip(index[skipped:], shape, result[skipped:], strict=True)
    )


class Elementwise(Tensor):
    """A tensor that would be the same function of its operands in any order of their axes."""

    def __init__(self, function: Callable[..., Scalar], operands: Sequence[Tensor]) -> None:
        shape = broadcast_shapes(*(x.shape for x in operands))
        super().__init__(
            shape, lambda i: function(*(x[broadcast_index(i, x.shape, shape)] for x in operands))
        )
        self.operands = operands


def elementwise(function: Callable[..., Scalar], *operands: Tensor) -> Tensor:
    """`function` of corresponding elements, with NumPy's broadcasting."""
    return Elementwise(function, operands)


def reduce(operation: str, data: Tensor, axes: Sequence[int], *, keepdims: bool = True) -> Tensor:
    """`data` combined along normalised `axes`."""
    axes = sorted(axes)
    kept = [axis for axis in range(data.rank) if keepdims or axis not in axes]

    def element(i: Index) -> Scalar:
        def term(k: Index) -> Scalar:
            position = dict(zip(kept, i, strict=True)) | dict(zip(axes, k, strict=True))
            return data[[position[axis] for axis in range(data.rank)]]

        return reduce_over(operation, [data.shape[axis] for axis in axes], term)

    return compute([1 if axis in axes else data.shape[axis] for axis in kept], element)


def require_positions(count: Size, dtype: str) -> None:
    """Every position below `count` must be a value of `dtype`."""
    max_position = _WHOLE_FLOATS.get(dtype) or int(dtypes.limits(dtype)[1])
    if max_position < 2**63 - 1:
        require(count <= max_position + 1, f"cannot number {{}} elements in {dtype}", count)


def checked_below(value: Scalar, limit: Scalar | Size, message: str) -> Scalar:
    """`value` as an int64 from 0 up to `limit`, or else a failed run. `message` quotes both."""
    wide = value.astype("int64")
    return scalar.checked(wide, (wide >= 0) & (wide < limit), message, wide, limit)


def looked_up(data: Tensor, index: Index) -> Scalar:
    """`data[index]`, with the index's checks even if `data` is a formula that may ignore it."""
    value = data[index]
    certain = set(traversal.walk(value, enter=_evaluates_its_parts))
    ignored = [x.value for x in index if isinstance(x, Lookup) and x.value not in certain]
    for node in traversal.walk(*ignored, enter=lambda node: isinstance(node, Apply)):
        if isinstance(node, Checked):
            value = scalar.checked(value, node.condition, node.message, *node.details)
    return value


def _evaluates_its_parts(node: Scalar) -> bool:
    if isinstance(node, Reduce):
        return all(sizes.prove(scalar.extent_of(axis) > 0) for axis in node.axes)
    return not isinstance(node, Guard | Choice)


def exact(data: Array) -> Array:
    """Floats as float64, so that a reference is at least as exact as a kernel."""
    return data.astype(float) if data.dtype.name in dtypes.FLOATS else data


def checked_index(index: Scalar, extent: Size) -> Size:
    """An index from data, counted from the end if negative. One out of range fails the run."""
    wide = index.astype("int64")
    position = wide if index.dtype.startswith("u") else scalar.select(wide < 0, wide + extent, wide)
    in_range = (position >= 0) & (position < extent)
    return scalar.as_index(scalar.checked(position, in_range, OUT_OF_RANGE, wide, extent))
