"""What operators are made from, gathered for those that are defined outside this package."""

from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Scalar, as_index, as_scalar, checked, guard, select
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over, unflatten
from relayvm.ops.core.operator import Floats, Integers, Numbers, composite, op
from relayvm.ops.core.requirements import require, require_choice, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.scans import scan
from relayvm.ops.core.shapes import (
    Array,
    broadcast_index,
    broadcast_shapes,
    checked_index,
    elementwise,
    normalize_axes,
    normalize_axis,
    reduce,
    replaced,
    require_positions,
    require_rank,
)

__all__ = [
    "Array",
    "Floats",
    "Index",
    "Integers",
    "NestBuilder",
    "Numbers",
    "Scalar",
    "Tensor",
    "as_index",
    "as_scalar",
    "broadcast_index",
    "broadcast_shapes",
    "case",
    "checked",
    "checked_index",
    "composite",
    "compute",
    "elementwise",
    "guard",
    "normalize_axes",
    "normalize_axis",
    "op",
    "reduce",
    "reduce_over",
    "replaced",
    "require",
    "require_choice",
    "require_positions",
    "require_rank",
    "same_size",
    "scan",
    "select",
    "unflatten",
]
