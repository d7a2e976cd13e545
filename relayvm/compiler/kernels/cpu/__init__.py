"""The schedules for a CPU, which share a nest's work among vector lanes and tasks."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.compiler.analysis.patterns import find_attention, find_contraction
from relayvm.compiler.analysis.space import Space
from relayvm.compiler.kernels.cpu.attention import schedule_attention
from relayvm.compiler.kernels.cpu.contraction import schedule_contraction
from relayvm.compiler.kernels.cpu.few_rows import find_lone_row
from relayvm.compiler.kernels.cpu.loops import schedule_loops
from relayvm.kernel.nest import Nest, NestBuilder
from relayvm.kernel.tensor import Tensor
from relayvm.target import Processor


def schedule(results: Sequence[Tensor], processor: Processor) -> Nest:
    """A nest whose outputs are `results`, which all have one shape."""
    nest = NestBuilder()
    space = Space.of(results, [nest.output(result.shape, result.dtype) for result in results])
    if contraction := find_contraction(space) or find_lone_row(space):
        schedule_contraction(nest, space, contraction, processor)
    elif attention := find_attention(space):
        schedule_attention(nest, space, attention, processor)
    else:
        schedule_loops(nest, space, processor)
    return nest.finish()
