"""Statements that evaluate definitions: reductions become loops, and invariants leave loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.space import Space, reductions_in, stride_of, volume
from relayvm.kernel import traversal
from relayvm.kernel.nest import NestBuilder, unrolling, vector_steps
from relayvm.kernel.scalar import (
    MUTABLE,
    Apply,
    Guard,
    Lane,
    Literal,
    Load,
    Reduce,
    Scalar,
    SizeValue,
    Variable,
    apply,
    extent_of,
    identity_of,
    lane_of,
)
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

Totals: TypeAlias = Mapping[str, Variable]  # By the operation that each combines its terms with.

_PART = 128  # Steps of a long sum.
_CYCLES = {
    "divide": 4,
    "sqrt": 4,
    "decay": 12,
    "exp": 16,
    "log": 20,
    "tanh": 14,
    "erf": 16,
    "pow": 200,
}


def cost_of(*values: Scalar) -> Size:
    """Roughly the instructions that evaluating the values takes, for one vector."""
    total: Size = 0
    for node in traversal.walk(*values, enter=lambda node: not isinstance(node, Reduce)):
        if isinstance(node, Reduce):
            own = traversal.replace(
                node.body, {r: identity_of("add", r.dtype) for r in reductions_in(node.body)}
            )
            total += volume(node.axes) * (cost_of(own) + 1)
        elif not isinstance(node, Literal):
            total += _CYCLES.get(node.operation, 1) if isinstance(node, Apply) else 1
    return total


def contiguous_loads(values: Sequence[Scalar], axis: Symbol) -> tuple[int, int]:
    """Of the loads that move along `axis`, how many are contiguous in it, and how many are not."""
    strides = [
        stride_of(load.offset, axis) for load in traversal.loads(*values) if axis in load.symbols
    ]
    count = sum(
        stride is not None and sizes.bounds(stride) in ((1, 1), (0, 1)) for stride in strides
    )
    return count, len(strides) - count


def vector_width(values: Sequence[Scalar], axis: Symbol, processor: Processor) -> int:
    """Two registers of float32, unless the axis is shorter or the code would be long."""
    is_wide = any(
        dtypes.itemsize(node.dtype) == 8 and axis in node.symbols
        for node in traversal.walk(*values)
    )
    usual = [
        traversal.transform(x, lambda n: n.then if isinstance(n, Guard) else n) for x in values
    ]
    is_simple = not is_wide and contiguous_loads(usual, axis)[1] == 0
    width = processor.vector_bytes // 4 * (2 if is_simple else 1)
    extent = extent_of(axis)
    if isinstance(extent, int) and extent < width:
        return 1 if extent < 8 and extent != 4 else 1 << (extent.bit_length() - 1)
    return width


class Evaluator:
    def __init__(self, nest: NestBuilder, processor: Processor | None) -> None:
        """Without a processor, nothing is vectorised."""
        self.nest, self.processor = nest, processor
        self._is_in_vector = False

    @contextmanager
    def in_vector(self) -> Iterator[None]:
        """Lanes do not nest, so reductions in here are not vectorised by themselves."""
        was, self._is_in_vector = self._is_in_vector, True
        yield
        self._is_in_vector = was

    def store(self, space: Space) -> None:
        for load in space.ahead:
            if (lane := lane_of(load)) is None:
                self.nest.prefetch(load.buffer, load.offset)
                continue
            length = 2 * lane.width if stride_of(load.offset, lane) == 2 else 1
            self.nest.prefetch(load.buffer, sizes.substitute(load.offset, {lane: 0}), length)
        values = [self.nest.let(value) for value in self.evaluate(space.values)]
        for place, value in zip(space.places, values, strict=True):
            self.nest.store_flat(place.buffer, place.offset, value)

    def hoist(self, values: Sequence[Scalar], axes: Sequence[Symbol]) -> tuple[Scalar, ...]:
        """Evaluate here whatever is certain to be needed and does not depend on `axes`."""
        varying = {*axes, MUTABLE}
        found: dict[Scalar, None] = {}
        seen: set[Scalar] = set()

        def search(node: Scalar, inner: set[Symbol]) -> None:
            if node in seen or isinstance(node, Literal | SizeValue | Variable):
                return
            seen.add(node)
            if node.symbols.isdisjoint(inner):
                found[node] = None
                return
            children = [node.condition] if isinstance(node, Guard) else traversal.children(node)
            for child in children:
                search(child, inner | set(node.axes) if isinstance(node, Reduce) else inner)

        for value in values:
            search(value, varying)
        named = dict(zip(found, map(self.nest.let, self.evaluate(list(found))), strict=True))
        return tuple(traversal.replace(value, named) for value in values)

    def evaluate(self, values: Sequence[Scalar]) -> list[Scalar]:
        """The values with their reductions done, each just once."""
        values = list(values)
        while nodes := _next_to_run(values):
            if isinstance(nodes[0], Guard):
                done: dict[Scalar, Scalar] = {nodes[0]: self._guarded(nodes[0])}
            else:
                together = [x for x in nodes if isinstance(x, Reduce) and _shares_pass(x, nodes[0])]
                done = dict(zip(together, self._reduce(together), strict=True))
            values = [traversal.replace(value, done) for value in values]
        return values

    def _guarded(self, node: Guard) -> Scalar:
        result = self.nest.variable(0, node.dtype, lane_of(node))
        with self.nest.if_(*self.evaluate([node.condition])):
            self.nest.assign(result, *self.evaluate([node.then]))
        with self.nest.else_():
            self.nest.assign(result, *self.evaluate([node.otherwise]))
        return self.nest.let(result)

    def reduce(
        self, node: Reduce, kept: Sequence[tuple[Load, Scalar]] = (), ahead: Sequence[Load] = ()
    ) -> Scalar:
        """Run a reduction, and store each of `kept`'s values at its place along the way."""
        return self._reduce([node], kept, ahead)[0]

    def _reduce(
        self,
        nodes: Sequence[Reduce],
        kept: Sequence[tuple[Load, Scalar]] = (),
        ahead: Sequence[Load] = (),
    ) -> list[Scalar]:
        """Several reductions must have the same terms, and none can be a sum."""
        node = nodes[0]
        axes, lane = list(node.axes), None
        best = max(reversed(axes), key=lambda axis: contiguous_loads([node.body], axis)[0])
        if (
            self.processor is not None
            and not self._is_in_vector
            and (width := vector_width([node.body], best, self.processor)) > 1
        ):
            axes, lane = [*(axis for axis in axes if axis is not best), best], Lane(width)
        totals = {
            each.operation: self.nest.variable(
                identity_of(each.operation, each.dtype),
                lane=lane_of(node) if lane is None else lane,
            )
            for each in nodes
        }
        places, values = (
            tuple(place for place, _ in kept),
            (*(value for _, value in kept), node.body),
        )
        self._accumulate(totals, Space(tuple(axes), places, values, ahead=tuple(ahead)), lane)
        return [
            self.nest.let(
                total if lane is None else Reduce(each.operation, (lane,), total, each.dtype)
            )
            for each in nodes
            for total in [totals[each.operation]]
        ]

    def _accumulate(self, totals: Totals, space: Space, lane: Lane | None) -> None:
        """The last of the space's values is the term, and has no place."""
        if not space.axes:
            *kept, term = self.evaluate(space.values)
            kept = list(map(self.nest.let, kept))
            updated = {x: self.nest.let(combine(name, x, term)) for name, x in totals.items()}
            for total, value in updated.items():
                self.nest.assign(total, value)
            self.store(replace(space, values=tuple(kept)))
            return
        axis, *inner = space.axes
        space = replace(space, axes=tuple(inner), values=self.hoist(space.values, space.axes))
        if lane is not None and not inner:
            for part, start, length in self._parts(totals, axis, lane.width * _PART):
                with self.in_vector():
                    for position in vector_steps(self.nest, lane, start, length):
                        self._accumulate(part, space.substitute({axis: position}), lane)
            return
        is_small = unrolling(volume([axis, *inner])) > 1 and sizes.prove(
            cost_of(*space.values) < 16
        )
        copies = unrolling(extent_of(axis)) if is_small else 1
        within = sizes.ceil_divide(volume(inner), 1 if lane is None else lane.width)
        max_steps = sizes.maximum(_PART // sizes.maximum(within, 1), 1)
        for part, start, length in self._parts(totals, axis, max_steps):
            with self.nest.loop(start + length, start=start, index=axis, unroll=copies):
                self._accumulate(part, space, lane)

    def _parts(
        self, totals: Totals, axis: Symbol, max_steps: Size
    ) -> Iterator[tuple[Totals, Size, Size]]:
        """Yields what to add to, for a start and a length along `axis`.

        A large total rounds most of each term away, so a long sum is a float64 sum of short ones.
        A GPU's threads share a sum out by themselves.
        """
        nest, extent = self.nest, extent_of(axis)
        total = totals.get("add")
        is_short = self.processor is None or sizes.prove(extent <= max_steps)
        if total is None or total.dtype != "float32" or is_short:
            yield totals, 0, extent
            return
        max_steps, parts = nest.define(max_steps), nest.variable(0, "float64", lane_of(total))
        part = nest.variable(0, total.dtype, lane_of(total))
        with nest.loop(sizes.ceil_divide(extent, max_steps)) as number:
            start = number * max_steps
            yield {"add": part}, start, nest.define(sizes.minimum(max_steps, extent - start))
            with nest.if_(extent > max_steps):
                nest.assign(parts, parts + part.astype("float64"))
                nest.assign(part, 0)
        with nest.if_(extent > max_steps):
            nest.assign(part, parts.astype(total.dtype))
        nest.assign(total, total + part)


def combine(operation: str, total: Scalar, term: Scalar) -> Scalar:
    if operation == "add" and isinstance(term, Apply) and term.operation == "multiply":
        return apply("multiply_add", *term.args, total)
    # The first operand of these is tested for NaN, and the total should not wait for that.
    is_extreme = operation in ("minimum", "maximum")
    return apply(operation, term, total) if is_extreme else apply(operation, total, term)


def _shares_pass(node: Reduce, first: Scalar) -> bool:
    """Whether it is `first`, or both are extremes of the same terms, as when finding a range."""
    if node is first or not isinstance(first, Reduce):
        return node is first
    extents = [list(map(extent_of, each.axes)) for each in (node, first)]
    if {node.operation, first.operation} - {"minimum", "maximum"} or extents[0] != extents[1]:
        return False
    renamed = dict[Symbol, Size](zip(node.axes, first.axes, strict=True))
    return traversal.substitute(node.body, renamed) is first.body


def _next_to_run(values: Sequence[Scalar]) -> list[Reduce | Guard]:
    """The reductions that can run now, and the guards that hide one."""
    nodes = list(traversal.walk(*values, enter=lambda node: not isinstance(node, Guard)))
    blocked = {axis for node in nodes if isinstance(node, Reduce) for axis in node.axes}
    return [
        node
        for node in nodes
        if isinstance(node, Reduce | Guard)
        and node.symbols.isdisjoint(blocked)
        and (isinstance(node, Reduce) or reductions_in(node))
    ]
