"""Input sizes that share a name.

ONNX Runtime does not hold a feed to the names, and exporters are careless with them. So the first
size of each name keeps it, and each later one is a `Namesake`, which may differ. Nearly every feed
does agree, though, and it should lose no speed to the others. So a short graph, or one with a
loop, is converted a second time for the feeds that agree. A long one would take twice as long to
compile. There, a node that needs two such sizes to be equal checks that, and the rest see only one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.graph import Graph, Node
from relayvm.ir.expr import Call, Constant, Expr, Function
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType, Type, type_symbols
from relayvm.ops.creation import from_sizes
from relayvm.ops.shape import reshape
from relayvm.ops.vm.checks import check
from relayvm.sizes import Atom, Compound, Namesake, Size, Symbol
from relayvm.sizes.polynomial import order

_FEW_NODES = 64


def with_namesakes(type_: Type, taken: set[Symbol]) -> Type:
    """An input's type, with a namesake for each name that is `taken`. It takes the others."""
    if not isinstance(type_, TensorType):
        return type_
    shape = list(type_.shape)
    for axis, size in enumerate(shape):
        if isinstance(size, Symbol):
            shape[axis] = Namesake(size) if size in taken else size
            taken.add(size)
    return TensorType(shape, type_.dtype)


def namesakes_of(inputs: Iterable[Expr]) -> list[Namesake]:
    types = [x.checked_type for x in inputs if isinstance(x.checked_type, TensorType)]
    return [size for type_ in types for size in type_.shape if isinstance(size, Namesake)]


def is_short(graph: Graph) -> bool:
    def count(graph: Graph) -> int:
        return sum(1 + sum(map(count, node.graphs.values())) for node in graph.nodes)

    return count(graph) <= _FEW_NODES


def needs_second_conversion(graph: Graph, general: Expr) -> bool:
    """Where namesakes meet, a fusion may stop, or a loop's state may have to change its sizes."""
    steps = list(post_order(general))
    if any(isinstance(step, Function) for step in steps):
        return True
    return is_short(graph) and any(_joins_namesakes(x) for x in steps if isinstance(x, Call))


def _joins_namesakes(call: Call) -> bool:
    found = {s for x in (call, *call.args) for s in type_symbols(x.checked_type)}
    return len(set(map(sizes.tied, found))) < len(found)


def with_sizes_of(block: Builder, usual: Expr, general: Expr) -> Expr:
    """A result for feeds that agree, typed as the general one, so the signature keeps its sizes."""
    if not isinstance(usual.checked_type, TensorType) or len(usual.shape) != len(general.shape):
        return usual
    pairs = zip(usual.shape, general.shape, strict=True)
    shape = tuple(wide if sizes.tied(wide) == size else size for size, wide in pairs)
    return usual if shape == usual.shape else block.emit(reshape(usual, shape, allowzero=True))


def broadcast_parts(size: Size) -> set[Size]:
    """The sizes of which this one is the broadcast."""
    match size:
        case Compound(operation="broadcast", args=parts):
            return set(parts)
    return {size}


@dataclass(frozen=True)
class Agreed:
    """The sizes that were checked to equal others, in whose favour they are dropped."""

    others: Mapping[Size, Size] = field(default_factory=dict)

    def before(
        self, block: Builder, node: Node, inputs: Sequence[Expr | None]
    ) -> tuple[Agreed, list[Expr | None]]:
        """Check what a node needs. Gives all that is then agreed, and the node's inputs."""
        agreed = self
        for pair in _needed_equal(node, [x and self.view(block, x) for x in inputs]):
            kept, dropped = sorted(map(agreed._final, pair), key=_complexity)
            if kept != dropped and sizes.tied(kept) == sizes.tied(dropped):
                message = "needs equal sizes, but got {} and {}"
                block.emit(check(sizes.equal(*pair), node.op_type, message, pair))
                if isinstance(dropped, Atom):
                    agreed = Agreed({**agreed.others, dropped: kept})
        return agreed, [x and agreed.view(block, x) for x in inputs]

    def view(self, block: Builder, value: Expr) -> Expr:
        """A value whose type has none of the dropped sizes."""
        type_ = value.checked_type
        if not self.others or isinstance(value, Constant) or not isinstance(type_, TensorType):
            return value
        shape = tuple(map(self._final, value.shape))
        if type_.values and (values := tuple(map(self._final, type_.values))) != type_.values:
            return block.emit(from_sizes(values, shape, type_.dtype))
        return value if shape == value.shape else block.emit(reshape(value, shape, allowzero=True))

    def _final(self, size: Size) -> Size:
        while (new := _replaced(size, self.others)) != size:
            size = new
        return size


def _complexity(size: Size) -> tuple[Any, ...]:
    """A size sorts after every size that it is made of, and a namesake after its first."""
    return len(list(sizes.atoms(size))), order(size)


def _replaced(size: Size, atoms: Mapping[Size, Size]) -> Size:
    terms = sizes.terms(size).items()
    size = sum(c * sizes.product(atoms.get(x, x) for x in factors) for factors, c in terms)
    return sizes.substitute(size, {s: atoms[s] for s in sizes.symbols(size) if s in atoms})


def _needed_equal(node: Node, inputs: Sequence[Expr | None]) -> Iterator[tuple[Size, Size]]:
    """Pairs of sizes that the node needs to be equal, if they are namesakes."""
    tensors = [x.tensor_type for x in inputs if x and isinstance(x.checked_type, TensorType)]
    if node.operator == "Concat" and isinstance(axis := node.settings.get("axis"), int):
        for part in (x for x in tensors if x.rank == tensors[-1].rank):
            pairs = enumerate(zip(part.sizes, tensors[-1].sizes, strict=True))
            yield from (pair for at, pair in pairs if axis not in (at, at - part.rank))
    elif node.operator == "Reshape" and len(tensors) == 2:
        # An exporter that takes two sizes to be equal may state either one for both.
        old, new = _factors(tensors[0].sizes), _factors(tensors[1].values or ())
        yield from product((x for x in old if x not in new), [x for x in new if x not in old])


def _factors(shape: Sequence[Size]) -> list[Size]:
    return [atom for size in shape for factors, _ in sizes.sorted_terms(size) for atom in factors]
