"""How much arithmetic a definition asks for, whichever schedule runs it."""

from __future__ import annotations

from functools import lru_cache

from relayvm import sizes
from relayvm.ir.expr import Call
from relayvm.kernel import traversal
from relayvm.kernel.dots import DOTS
from relayvm.kernel.nest import Filled
from relayvm.kernel.scalar import OPERATIONS, Apply, Choice, Reduce, Scalar, extent_of
from relayvm.kernel.shortcuts import Shortcut
from relayvm.kernel.tensor import Tensor, axes_of
from relayvm.ops.core.operator import Primitive
from relayvm.sizes import Size

_CONDITIONS_AND_INDICES = ("bool", "int64")


def count_flops(call: Call) -> Size:
    """An operator's operations. Nests and block transforms are not counted."""
    assert isinstance(call.op, Primitive)
    results = call.op.trace([arg.checked_type for arg in call.args], call.attrs).results
    return sum(_count(result) for result in results if not isinstance(result, Filled))


@lru_cache(maxsize=1 << 10)  # A model's layers repeat a few calls.
def _count(result: Tensor) -> Size:
    """Each operation counts once for every value of the indices that it depends on."""
    index, nodes = result.index, list(traversal.walk(result.body))
    # A shortcut's panels only stand for the weights, and their product counts as the plain one.
    if Shortcut.of(result.body) or any(isinstance(node, Choice) for node in nodes):
        return 0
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
    if isinstance(node, Apply) and node.operation in DOTS:
        return 2 * DOTS[node.operation].depth - 1
    if isinstance(node, Apply) and node.operation in OPERATIONS:
        return 2 if node.operation == "multiply_add" else 1
    return int(isinstance(node, Reduce))
