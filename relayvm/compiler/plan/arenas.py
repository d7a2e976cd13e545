"""The memory plan. The tensors that only a region's own kernels see share one arena."""

from __future__ import annotations

from dataclasses import replace

from relayvm import dtypes, sizes
from relayvm.compiler.plan.data import Arena, Block, Launch, Plan, Region
from relayvm.ir.expr import Expr
from relayvm.serialize.program import HOST
from relayvm.sizes import Size

_MAX_SLOTS_TRIED = 16


def assign_arenas(plan: Plan) -> Plan:
    """The plan must have its releases, which say when a slot is free again."""

    def change(block: Block) -> Block:
        items = (_with_arena(item) if isinstance(item, Region) else item for item in block.items)
        return replace(block, items=tuple(items))

    return plan.map_blocks(change)


def _with_arena(region: Region) -> Region:
    device = max((step.device for step in region.steps if isinstance(step, Launch)), default=HOST)
    private = {value for step in region.steps for value in step.releases}
    for step in region.steps:
        # Views, copies, updates and trimmed results need whole tensors. A slot is only an address.
        if not isinstance(step, Launch) or step.device != device:
            private -= {*step.inputs, *step.outputs}
        elif step.base is not None:
            private -= {step.inputs[step.base], *step.outputs}
    if region.is_trimmed:
        private -= set(region.steps[-1].outputs)

    slot_bytes: list[Size] = []
    slots: dict[Expr, int] = {}
    free: list[int] = []
    steps = []
    for step in region.steps:
        for var in step.outputs:
            if var in private and var.rank:
                needed = sizes.product(var.shape) * dtypes.itemsize(var.dtype)
                slots[var] = _take_slot(slot_bytes, free, needed)
        free += [slots[value] for value in step.releases if value in slots]
        if isinstance(step, Launch):
            step = replace(step, copies=tuple(x for x in step.copies if x not in slots))
        steps.append(replace(step, releases=tuple(x for x in step.releases if x not in slots)))
    arena = Arena(device, tuple(slot_bytes), slots) if slots else None
    return replace(region, steps=tuple(steps), arena=arena)


def _take_slot(slot_bytes: list[Size], free: list[int], needed: Size) -> int:
    """The free slot that fits best, and of those the one that is warmest in the cache."""
    if not free:
        slot_bytes.append(needed)
        return len(slot_bytes) - 1

    def misfit(slot: int) -> int:
        size = slot_bytes[slot]
        return 0 if size == needed else 1 if sizes.prove(size >= needed) else 2

    slot = min(reversed(free[-_MAX_SLOTS_TRIED:]), key=misfit)
    free.remove(slot)
    slot_bytes[slot] = sizes.maximum(slot_bytes[slot], needed)
    return slot
