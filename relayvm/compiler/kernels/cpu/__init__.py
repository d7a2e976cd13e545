"""The schedules for a CPU, which share a nest's work among vector lanes and tasks."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.compiler.analysis.patterns import find_attention, find_contraction, find_product
from relayvm.compiler.analysis.space import Space
from relayvm.compiler.kernels.cpu.attention import AttentionSchedule
from relayvm.compiler.kernels.cpu.contraction import ContractionSchedule
from relayvm.compiler.kernels.cpu.few_rows import plain_matrix
from relayvm.compiler.kernels.cpu.loops import LoopSchedule
from relayvm.compiler.kernels.cpu.shortcuts import ShortcutSchedule, has_shortcut
from relayvm.compiler.kernels.cpu.tasks import Schedule
from relayvm.kernel.nest import Nest, NestBuilder
from relayvm.kernel.tensor import Tensor, unflatten
from relayvm.target import Processor


def schedule(results: Sequence[Tensor], processor: Processor) -> Nest:
    """A nest whose outputs are `results`, which all have one shape."""
    nest = NestBuilder()
    space = Space.of(results, [nest.output(result.shape, result.dtype) for result in results])
    chosen = choose_schedule(nest, space, processor)
    counts, cost = chosen.tasks
    chosen.emit(unflatten(nest.tasks(sizes.product(counts), cost), counts))
    return nest.finish()


def choose_schedule(nest: NestBuilder, space: Space, processor: Processor) -> Schedule:
    product = find_product(space)
    if product and (find_contraction(space) or plain_matrix(product) is not None):
        if has_shortcut(product.product, processor):
            return ShortcutSchedule(nest, space, product, processor)
        return ContractionSchedule(nest, space, product, processor)
    if attention := find_attention(space):
        # Heads that share their keys become rows of one batch.
        if grouped := find_attention(split := space.without_divisions()):
            space, attention = split, grouped
        return AttentionSchedule(nest, space, attention, processor)
    return LoopSchedule(nest, space, processor)
