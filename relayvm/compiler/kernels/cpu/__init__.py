"""The schedules for a CPU, which share a nest's work among vector lanes and tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relayvm import sizes
from relayvm.compiler.analysis.patterns import find_attention, find_contraction, find_product
from relayvm.compiler.analysis.space import Space, reductions_in, volume
from relayvm.compiler.kernels.cpu.attention import AttentionSchedule
from relayvm.compiler.kernels.cpu.contraction import ContractionSchedule
from relayvm.compiler.kernels.cpu.few_rows import plain_matrix
from relayvm.compiler.kernels.cpu.loops import LoopSchedule
from relayvm.compiler.kernels.cpu.shortcuts import ShortcutSchedule, has_shortcut
from relayvm.compiler.kernels.cpu.tasks import Schedule
from relayvm.kernel import traversal
from relayvm.kernel.nest import Nest, NestBuilder
from relayvm.kernel.scalar import Reduce
from relayvm.kernel.tensor import Tensor, unflatten
from relayvm.target import Processor

_MAX_SHORT_REDUCTION = 1 << 16


def schedule(results: Sequence[Tensor], processor: Processor) -> Nest:
    """A nest whose outputs are `results`, which all have one shape."""
    nest = NestBuilder()
    space = Space.of(results, [nest.output(result.shape, result.dtype) for result in results])
    chosen = choose_schedule(nest, space, processor)
    counts, cost = chosen.tasks
    chosen.emit(unflatten(nest.tasks(sizes.product(counts), cost), counts))
    # A task of the other schedules has a bounded number of rows, so it is linear in its data.
    may_run_long = isinstance(chosen, LoopSchedule) and _outgrows_its_data(space)
    return replace(nest.finish(), may_run_long=may_run_long)


def _outgrows_its_data(space: Space) -> bool:
    """Whether a reduction may have more terms than any of its operands has elements."""

    def is_bounded(total: Reduce) -> bool:
        terms = volume(axis for each in reductions_in(total) for axis in each.axes)
        own, rooms = volume(total.axes), (x.buffer.shape for x in traversal.loads(total))
        is_nested = any(not r.symbols.isdisjoint(total.axes) for r in reductions_in(total.body))
        fits = any(sizes.divide_exactly(sizes.product(room), own) is not None for room in rooms)
        return sizes.bounds(terms)[1] <= _MAX_SHORT_REDUCTION or (fits and not is_nested)

    return not all(map(is_bounded, reductions_in(*space.values)))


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
