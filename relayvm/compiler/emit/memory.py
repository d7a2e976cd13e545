"""The memory plan. The tensors that only a region's own kernels see share one arena."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from relayvm import dtypes, sizes
from relayvm.compiler.emit.steps import KernelStep, Step
from relayvm.ir.expr import Expr, Var
from relayvm.serialize.program import HOST
from relayvm.sizes import Size


@dataclass(frozen=True)
class Arena:
    """Tensors whose lives do not overlap take turns in a slot, which is as large as the largest."""

    slot_sizes: list[Size]
    slots: dict[Var, int]
    device: int


def plan_arena(
    region: Sequence[Step], first: int, last_use: Mapping[Expr, int], trimmed: set[Var]
) -> Arena:
    """`first` is the region's position in its block, in which `last_use` counts."""
    end = first + len(region)
    kernels = [step for step in region if isinstance(step, KernelStep)]
    arena = Arena([], {}, max((step.device for step in kernels), default=HOST))
    # A view or a copy needs a whole tensor, where a slot is only an address.
    seen_as_tensors = {
        var
        for step in region
        if not isinstance(step, KernelStep) or step.device != arena.device
        for var in (*step.uses, *step.defines)
    }
    free: list[int] = []
    for position, step in enumerate(region, first):
        for var in step.defines if isinstance(step, KernelStep) else ():
            if (
                var.rank
                and last_use[var] < end
                and var not in seen_as_tensors
                and var not in trimmed
            ):
                needed = sizes.product(var.shape) * dtypes.itemsize(var.dtype)
                arena.slots[var] = _take_slot(arena.slot_sizes, free, needed)
        for seen in dict.fromkeys((*step.uses, *step.defines)):
            if isinstance(seen, Var) and seen in arena.slots and last_use[seen] == position:
                free.append(arena.slots[seen])
    return arena


def _take_slot(slot_sizes: list[Size], free: list[int], needed: Size) -> int:
    """The free slot that fits best, and of those the one that is warmest in the cache."""
    if not free:
        slot_sizes.append(needed)
        return len(slot_sizes) - 1

    def misfit(slot: int) -> int:
        size = slot_sizes[slot]
        return 0 if size == needed else 1 if sizes.prove(size >= needed) else 2

    slot = min(reversed(free[-16:]), key=misfit)
    free.remove(slot)
    slot_sizes[slot] = sizes.maximum(slot_sizes[slot], needed)
    return slot
