"""Combining the slices of a tensor that share a segment id."""

from __future__ import annotations

import ml_dtypes

from relayvm import dtypes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes import scattering
from relayvm.frontend.recipes.indexing import from_start, look_up
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype
from relayvm.ops.reduction import max_

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Min": "min", "Max": "max"}


def _unsorted(name: str, how: str) -> None:
    @converts(f"UnsortedSegment{name}", f"Segment{name}V2")
    def convert(block: Builder, /, x: Expr, ids: Expr, num_segments: Expr) -> Expr:
        count, start = block.read_size(num_segments, "segments", signed=False), None
        if x.dtype in dtypes.FLOATS and how in ("min", "max"):
            # An empty segment gives the most extreme number, and not infinity.
            limits = ml_dtypes.finfo(dtypes.to_numpy(x.dtype))  # type: ignore[no-untyped-call]
            start = constant(limits.max if how == "min" else limits.min, x.dtype)
        return in_dtype(scattering.combine_segments(block, x, ids, count, how, start), x.dtype)


def _in_order(block: Builder, x: Expr, ids: Expr, num_segments: Expr | None, how: str) -> Expr:
    ids = block.emit(in_dtype(from_start(block.expect(ids, x.shape[:1])), "int64"))
    scattering.require_rising(block, ids, "the segment ids are not in order")
    needed = ops.maximum(max_(ids), -1) + 1 if num_segments is None else num_segments
    count = block.read_size(needed, "segments", signed=False)
    if how in ("add", "mul"):
        result = scattering.combine_segments(block, x, ids, count, how)
    elif how == "sqrt_n":
        totals = scattering.combine_segments(block, x, ids, count, "add")
        counts = ops.maximum(scattering.segment_sizes(block, ids, count, x.rank), 1)
        result = totals / ops.sqrt(counts.astype(totals.dtype))
    else:
        result = scattering.segments_or_zero(block, x, ids, count, how)
    return in_dtype(result, x.dtype)


def _sorted(name: str, how: str) -> None:
    @converts(f"Segment{name}")
    def convert(block: Builder, /, x: Expr, ids: Expr) -> Expr:
        return _in_order(block, x, ids, None, how)


def _sparse(name: str, how: str) -> None:
    @converts(f"SparseSegment{name}", f"SparseSegment{name}WithNumSegments")
    def convert(
        block: Builder,
        /,
        x: Expr,
        indices: Expr,
        ids: Expr,
        num_segments: Expr | None = None,
        *,
        sparse_gradient: bool = False,
    ) -> Expr:
        return _in_order(block, look_up(x, indices), ids, num_segments, how)


for _name, _how in _REDUCTIONS.items():
    _unsorted(_name, _how)
    _sorted(_name, _how)
_sorted("Mean", "mean")
_sparse("Sum", "add")
_sparse("Mean", "mean")
_sparse("SqrtN", "sqrt_n")
