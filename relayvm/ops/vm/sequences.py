"""The operators with which a range finds its length, and a tensor grows in place."""

from __future__ import annotations

import numpy as np

from relayvm import dtypes, sizes
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Scalar, checked, guard, select
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import op
from relayvm.ops.core.requirements import require
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank
from relayvm.sizes import Size, Symbol


@op(
    "vm.append",
    reference=lambda stack, row: np.concatenate([stack, row[None]]) if len(stack) else row[None],
    samples=[case("f32[n, m]", "f32[k]"), case("f32[n, 3]", "f32[3]"), case("i8[n]", "i8[]")],
)
def append(stack: Tensor, row: Tensor) -> Tensor:
    """`stack` with one more row. An empty stack takes a row of any sizes.

    The VM grows the stack in place, so a loop that collects its results takes linear time.
    """
    require_rank(stack, row.rank + 1, "a stack")
    count = stack.shape[0]
    for old, new in zip(stack.shape[1:], row.shape, strict=True):
        fits = sizes.equal(count, 0) | sizes.equal(old, new)
        require(fits, "cannot stack size {} on {}", new, old)
    return compute((count + 1, *row.shape), lambda i: guard(i[0] < count, stack[i], row[i[1:]]))


def _extend_reference(stack: Array, rows: Array, start: int) -> Array:
    if not 0 <= start <= len(stack):
        raise ValueError(f"cannot keep {start} of {len(stack)} rows")
    return np.concatenate([stack[:start], rows]) if start else rows


@op(
    "vm.extend",
    reference=_extend_reference,
    samples=[
        case("f32[n, m]", "f32[k, m]", start=Symbol.named("n")),
        case("f32[n, 3]", "f32[2, m]", start=0),
        case("i8[n]", "i8[k]", start=2),
    ],
)
def extend(stack: Tensor, rows: Tensor, *, start: Size) -> Tensor:
    """The first `start` rows of `stack`, and then `rows`, which may have any sizes if that is 0.

    The VM does this in place, so a cache grows in linear time, and is cut back for nothing.
    """
    require_rank(rows, 1, "rows", or_more=True)
    require_rank(stack, rows.rank, "a stack")
    require(stack.dtype == rows.dtype, f"cannot stack {rows.dtype} on {stack.dtype}")
    count = stack.shape[0]
    require((start >= 0) & (start <= count), "cannot keep {} of {} rows", start, count)
    for old, new in zip(stack.shape[1:], rows.shape[1:], strict=True):
        fits = sizes.equal(start, 0) | sizes.equal(old, new)
        require(fits, "cannot stack size {} on {}", new, old)
    return compute(
        (start + rows.shape[0], *rows.shape[1:]),
        lambda i: guard(i[0] < start, stack[i], rows[(i[0] - start, *i[1:])]),
    )


GROWING = append, extend  # The VM has an opcode for each, in place of a kernel.


def _count_reference(start: Array, stop: Array, step: Array) -> int:
    if step == 0:
        raise ValueError("needs a step that is not 0")
    if start.dtype.name in dtypes.FLOATS:
        steps = np.ceil((float(stop) - float(start)) / float(step))
        return int(np.clip(np.nan_to_num(steps), 0, 2**62))
    return len(range(int(start), int(stop), int(step)))


@op(
    "vm.count_steps",
    reference=_count_reference,
    samples=[case("f32[]", "f32[] in 5..9", "f32[] in 1..2")],
)
def count_steps(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    """The length of `arange(start, stop, step)`."""

    def element(i: Index) -> Scalar:
        whole = "uint64" if start.dtype == stop.dtype == "uint64" else "int64"
        wide = "float64" if start.dtype in dtypes.FLOATS else whole
        first, last, stride = (x[()].astype(wide) for x in (start, stop, step))
        stride = checked(stride, ~scalar.equal(stride, 0), "needs a step that is not 0")
        if wide == "float64":
            return scalar.maximum(scalar.ceil((last - first) / stride).astype("int64"), 0)
        # A distance between two int64 may fit only in uint64.
        low, high = select(stride > 0, first, last), select(stride > 0, last, first)
        span, pace = high.astype("uint64") - low.astype("uint64"), abs(stride).astype("uint64")
        return select(low < high, ((span - 1) / pace + 1).astype("int64"), 0)

    for bound in (start, stop, step):
        require_rank(bound, 0, "bounds and a step")
    return compute((), element)
