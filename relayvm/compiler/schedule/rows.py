"""Row normalisations: several passes along one row, in which later ones reuse earlier work."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes, sizes
from relayvm.compiler.schedule.evaluate import Evaluator, cost_of
from relayvm.compiler.schedule.space import reductions_in
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Guard, Load, Reduce, Scalar, extent_of
from relayvm.sizes import Symbol

# Anything that takes this many instructions is cheaper to store and load than to compute again.
_WORTH_KEEPING = 4


def reduce_rows(evaluator: Evaluator, values: Sequence[Scalar], axis: Symbol) -> list[Scalar]:
    """Run the reductions that cover the row of `axis`. Returns the values without them."""
    if any(isinstance(node, Guard) and reductions_in(node) for node in traversal.walk(*values)):
        return list(values)
    bound = {axis, *(own for reduction in reductions_in(*values) for own in reduction.axes)}

    def covers_row(node: Scalar) -> bool:
        is_long_enough = isinstance(node, Reduce) and list(map(extent_of, node.axes)) == [
            extent_of(axis)
        ]
        return is_long_enough and node.symbols.isdisjoint(bound)

    # With one name for the position in every pass, what two passes share is the same node.
    def along_axis(node: Scalar) -> Scalar:
        if not (isinstance(node, Reduce) and covers_row(node)):
            return node
        return Reduce(
            node.operation,
            (axis,),
            traversal.substitute(node.body, {node.axes[0]: axis}),
            node.dtype,
        )

    values = [traversal.transform(value, along_axis) for value in values]
    while passes := [node for node in reductions_in(*values) if covers_row(node)]:
        kept: list[tuple[Load, Scalar]] = []
        replacements: dict[Scalar, Scalar] = {}
        for shared in _shared_with_later_passes(passes[0], values, axis):
            place = Load(evaluator.nest.scratch([extent_of(axis)], shared.dtype), axis)
            kept.append((place, shared))
            replacements[shared] = place
        replacements[passes[0]] = evaluator.reduce(passes[0], kept)
        values = [traversal.replace(value, replacements) for value in values]
    return values


def _shared_with_later_passes(
    reduction: Reduce, values: Sequence[Scalar], axis: Symbol
) -> list[Scalar]:
    always = traversal.walk(reduction.body, enter=lambda node: not isinstance(node, Guard | Reduce))
    # Storing half precision would round it, and the passes would no longer agree.
    made = {node for node in always if axis in node.symbols and node.dtype not in dtypes.HALVES}
    later = traversal.walk(*values, enter=lambda node: node is not reduction and node not in made)
    return [node for node in later if node in made and sizes.prove(cost_of(node) >= _WORTH_KEEPING)]
