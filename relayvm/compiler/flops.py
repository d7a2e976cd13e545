"""How much arithmetic a definition asks for, whichever schedule runs it."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.kernel import traversal
from relayvm.kernel.scalar import OPERATIONS, Apply, Reduce, Scalar, extent_of
from relayvm.kernel.tensor import Tensor, axes_of
from relayvm.sizes import Size

_CONDITIONS_AND_INDICES = ("bool", "int64")


def count_flops(results: Sequence[Tensor]) -> Size:
    """The operations for `results`, which have one shape.

    Each counts once for every value of the indices that it depends on.
    """
    index = results[0].index
    nodes = list(traversal.walk(*(result[index] for result in results)))
    reduced = (axis for node in nodes if isinstance(node, Reduce) for axis in node.axes)
    axes = dict.fromkeys([*axes_of(index), *reduced], 0)
    total: Size = 0
    for node in nodes:
        if count := _operations(node):
            own = node.axes if isinstance(node, Reduce) else ()
            extents = (extent_of(axis) for axis in axes if axis in node.symbols or axis in own)
            total += count * sizes.product(extents)
    # Where windows differ in size, the first stands for all.
    return sizes.substitute(total, axes)


def _operations(node: Scalar) -> int:
    if node.dtype in _CONDITIONS_AND_INDICES:
        return 0
    if isinstance(node, Apply) and node.operation in OPERATIONS:
        return 2 if node.operation == "multiply_add" else 1
    return int(isinstance(node, Reduce))
