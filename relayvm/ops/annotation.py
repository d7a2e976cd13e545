"""Marks that steer the compiler, and change no value."""

from __future__ import annotations

from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.tensor import Tensor
from relayvm.ops.core.operator import op
from relayvm.ops.core.samples import case


@op(
    "annotation.stop_fusion", reference=lambda data: data, samples=[case("f32[n, 3]"), case("i8[]")]
)
def stop_fusion(data: Tensor) -> Tensor:
    """A copy of `data`, which shares a kernel with nothing before or after it."""
    nest = NestBuilder()
    copy = nest.output(data.shape, data.dtype)
    with nest.loops(data.shape) as index:
        nest.store(copy, index, data[index])
    return nest.result(copy)
