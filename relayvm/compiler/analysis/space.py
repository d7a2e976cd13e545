"""An iteration space, and the changes of variable that make its loops simple."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from relayvm import sizes
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Buffer, Choice, Load, Reduce, Scalar, extent_of
from relayvm.kernel.tensor import Tensor, axes_of, unflatten
from relayvm.sizes import Compound, Size, Symbol


@dataclass(frozen=True)
class Space:
    """For every value of `axes`, each of `values` is stored at the matching one of `places`."""

    axes: tuple[Symbol, ...]
    places: tuple[Load, ...]
    values: tuple[Scalar, ...]
    exists: Size = 1  # Whether there is an element at all, where an axis has been rounded up.
    ahead: tuple[Load, ...] = ()  # What to prefetch with each element.

    @classmethod
    def of(cls, results: Sequence[Tensor], outputs: Sequence[Buffer]) -> Space:
        index = results[0].index
        places = tuple(Load(output, output.offset(index)) for output in outputs)
        merge = cache(_with_merged_axes)  # A sum that several results share must stay one sum.
        values = tuple(traversal.transform(r[index], merge) for r in results)
        return cls(tuple(axes_of(index)), places, values)

    def with_values(self, change: Callable[[Scalar], Scalar]) -> Space:
        return replace(self, values=tuple(map(change, self.values)))

    def substitute(self, values: Mapping[Symbol, Size], axes: Iterable[Symbol] = ()) -> Space:
        """The space at other indices, with `axes` as those that remain to be looped over."""
        places, ahead = (
            tuple(Load(load.buffer, sizes.substitute(load.offset, values)) for load in loads)
            for loads in (self.places, self.ahead)
        )
        changed = tuple(traversal.substitute(value, values) for value in self.values)
        return Space(tuple(axes), places, changed, sizes.substitute(self.exists, values), ahead)

    def merged(self, groups: Sequence[Sequence[Symbol]]) -> tuple[Space, list[list[Symbol]]]:
        """Within each group of axes, make one of those that every access steps through as one."""
        used = [*traversal.index_expressions(*self.places, *self.values), self.exists]
        merges = [merge_axes(group, used) for group in groups]
        values = {old: new for _, renamed in merges for old, new in renamed.items()}
        axes = [kept for kept, _ in merges]
        return self.substitute(values, (axis for group in axes for axis in group)), axes

    def without_divisions(self, min_divisor: int = 0) -> Space:
        """Split each axis that a reshape or a block divides, so that no loop has to."""
        found = [pair for pair in self.divided_axes() if sizes.bounds(pair[1])[1] >= min_divisor]
        for axis, divisor in sorted(found, key=lambda pair: -sizes.bounds(pair[1])[0]):
            count = sizes.divide_exactly(extent_of(axis), divisor)
            if count is not None and count != 1:  # Else the same axis would be split again.
                outer, inner = Symbol("i", extent=count), Symbol("i", extent=divisor)
                at = self.axes.index(axis)
                axes = (*self.axes[:at], outer, inner, *self.axes[at + 1 :])
                split = self.substitute({axis: outer * divisor + inner}, axes)
                return split.without_divisions(min_divisor)
        return self

    def with_choices_apart(self) -> tuple[Space, list[Symbol]]:
        """Give the index of each `Choice` an axis of its own, which the space no longer lists."""
        space, chosen = self, []
        choices = [node for node in traversal.walk(*self.values) if isinstance(node, Choice)]
        for index, count in {choice.index: len(choice.options) for choice in choices}.items():
            for axis in [axis for axis in space.axes if index in (axis, axis % count)]:
                blocks = sizes.ceil_divide(extent_of(axis), count)
                block, within = Symbol("i", extent=blocks), Symbol("i", extent=count)
                position = within if blocks == 1 else block * count + within
                axes = [
                    block if a is axis else a for a in space.axes if a is not axis or blocks != 1
                ]
                space = space.substitute({axis: position}, axes)
                space = replace(space, exists=space.exists & (position < extent_of(axis)))
                chosen.append(within)
        return space, chosen

    def divided_axes(self) -> Iterator[tuple[Symbol, Size]]:
        for size in traversal.index_expressions(*self.values):
            for atom in sizes.atoms(size):
                match atom:
                    case Compound(operation="floor_divide", args=(Symbol() as axis, divisor)):
                        if axis in self.axes and not any(
                            s.extent is not None for s in sizes.symbols(divisor)
                        ):
                            yield axis, divisor


def merge_axes(
    axes: Sequence[Symbol], used: Sequence[Size]
) -> tuple[list[Symbol], dict[Symbol, Size]]:
    """The axes that remain after merging neighbours, and the values that the old ones then take."""
    runs: list[list[Symbol]] = []
    for axis in axes:
        if runs and all(_steps_as_one(size, runs[-1][-1], axis) for size in used):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    kept: list[Symbol] = []
    values: dict[Symbol, Size] = {}
    for run in runs:
        kept.append(run[0] if len(run) == 1 else Symbol(run[0].name, extent=volume(run)))
        if len(run) > 1:
            values |= dict.fromkeys(run[:-1], 0) | {run[-1]: kept[-1]}
    return kept, values


def at_row(rows: Sequence[Symbol], row: Size, *values: Scalar) -> dict[Symbol, Size]:
    """Where a row is. Axes that `values` step through as one need no division."""
    axes, merged = merge_axes(rows, traversal.index_expressions(*values))
    index = dict(zip(axes, unflatten(row, list(map(extent_of, axes))), strict=True))
    return {axis: sizes.substitute(merged.get(axis, axis), index) for axis in rows}


def _steps_as_one(size: Size, outer: Symbol, inner: Symbol) -> bool:
    slow, fast = stride_of(size, outer), stride_of(size, inner)
    return slow is not None and fast is not None and slow == fast * extent_of(inner)


def _with_merged_axes(node: Scalar) -> Scalar:
    if not isinstance(node, Reduce) or len(node.axes) == 1:
        return node
    axes, values = merge_axes(node.axes, traversal.index_expressions(node.body))
    return Reduce(node.operation, tuple(axes), traversal.substitute(node.body, values), node.dtype)


def stride_of(size: Size, axis: Symbol) -> Size | None:
    """How much `size` grows with each step along `axis`, unless that varies."""
    line = sizes.split_linear(size, axis)
    return None if line is None else line[0]


def values_of(axis: Symbol) -> range:
    """Every value of an axis whose extent is known."""
    extent = extent_of(axis)
    assert isinstance(extent, int)
    return range(extent)


def volume(axes: Iterable[Symbol]) -> Size:
    return sizes.product(map(extent_of, axes))


def reductions_in(*values: Scalar) -> list[Reduce]:
    """Every reduction, each after those that it uses."""
    return [node for node in traversal.walk(*values) if isinstance(node, Reduce)]


def direct_loads(*nodes: Scalar) -> list[Load]:
    """Those of the nodes that can be prefetched: loads whose address needs no other load."""
    return [n for n in nodes if isinstance(n, Load) and not traversal.lookups(n.offset)]
