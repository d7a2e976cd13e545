"""Row normalisations: several passes along one row, in which later ones reuse earlier work."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.patterns import on_one_axis
from relayvm.compiler.analysis.space import Space, direct_loads, reductions_in, stride_of
from relayvm.compiler.kernels.evaluate import Evaluator, cost_of
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Guard, Load, Reduce, Scalar, extent_of
from relayvm.sizes import Size, Symbol

# Anything that takes this many instructions is cheaper to store and load than to compute again.
_WORTH_KEEPING = 4
_LINE = 16


class Band(NamedTuple):
    """Short rows that take each pass together, so that none waits for its own totals."""

    row: Symbol
    height: Size
    capacity: int


def reduce_rows(
    evaluator: Evaluator,
    values: Sequence[Scalar],
    axis: Symbol,
    ahead: Sequence[Load] = (),
    band: Band | None = None,
    longest: Size | None = None,
) -> list[Scalar]:
    """Run the reductions that cover the row of `axis`. Returns the values without them.

    The last pass, which has the most arithmetic to hide it behind, prefetches `ahead`. A row whose
    length only the task finds out needs `longest`.
    """
    if any(isinstance(node, Guard) and reductions_in(node) for node in traversal.walk(*values)):
        return list(values)
    nest, values = evaluator.nest, on_one_axis(values, axis)
    row, rows = (band.row, band.capacity) if band else (0, 1)
    while passes := [node for node in reductions_in(*values) if node.axes == (axis,)]:
        kept: list[tuple[Load, Scalar]] = []
        replacements: dict[Scalar, Scalar] = {}
        for shared in _shared_with_later_passes(passes[0], values, axis):
            length = (
                sizes.ceil_divide(extent_of(axis) if longest is None else longest, _LINE) * _LINE
            )
            place = Load(nest.scratch([rows, length], shared.dtype), row * length + axis)
            kept.append((place, shared))
            replacements[shared] = place
        with nest.loop(band.height, index=band.row) if band else nullcontext():
            total = evaluator.reduce(passes[0], kept, ahead if len(passes) == 1 else ())
            if band:
                # Storing half precision would round it.
                held = total.astype("float32") if total.dtype in dtypes.HALVES else total
                nest.store(totals := nest.scratch([rows], held.dtype), row, held)
                total = totals[row].astype(total.dtype)
        replacements[passes[0]] = total
        values = [traversal.replace(value, replacements) for value in values]
    return values


def needed_next(space: Space, axis: Symbol) -> list[Load]:
    """The places of this row, and what is likely to be the row after it."""
    bound = {own for r in reductions_in(*space.values) for own in r.axes}
    following = [
        Load(load.buffer, load.offset + extent_of(axis))
        for load in traversal.loads(*space.values)
        if load.buffer.size == space.places[0].buffer.size and load.symbols.isdisjoint(bound)
    ]
    wanted = direct_loads(*space.places, *following)
    return [load for load in wanted if stride_of(load.offset, axis) == 1]


def _shared_with_later_passes(
    reduction: Reduce, values: Sequence[Scalar], axis: Symbol
) -> list[Scalar]:
    always = traversal.walk(reduction.body, enter=lambda node: not isinstance(node, Guard | Reduce))
    # Storing half precision would round it, and the passes would no longer agree.
    made = {node for node in always if axis in node.symbols and node.dtype not in dtypes.HALVES}
    later = traversal.walk(*values, enter=lambda node: node is not reduction and node not in made)
    shared = (node for node in later if node in made and node.dtype != "bool")
    return [node for node in shared if sizes.prove(cost_of(node) >= _WORTH_KEEPING)]
