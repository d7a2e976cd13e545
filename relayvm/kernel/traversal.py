"""Walking and rebuilding scalar expressions, including those that their indices look up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from relayvm import sizes
from relayvm.kernel.scalar import Load, Lookup, Scalar, as_index
from relayvm.sizes import Size, Symbol


def lookups(size: Size) -> list[Lookup]:
    if isinstance(size, int) or Lookup not in map(type, size.symbols):
        return []
    return [atom for atom in sizes.atoms(size) if isinstance(atom, Lookup)]


def children(node: Scalar) -> list[Scalar]:
    found: list[Scalar] = []
    for part in node.parts():
        found += [part] if isinstance(part, Scalar) else [atom.value for atom in lookups(part)]
    return found


def walk(*roots: Scalar, enter: Callable[[Scalar], bool] = lambda node: True) -> Iterator[Scalar]:
    """Each node once, after its children. A node that fails `enter` counts as a leaf."""
    seen: set[Scalar] = set()
    stack: list[tuple[Scalar | None, Iterator[Scalar]]] = [(None, iter(roots))]
    while stack:
        node, pending = stack[-1]
        for child in pending:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children(child) if enter(child) else ())))
                break
        else:
            stack.pop()
            if node is not None:
                yield node


def loads(*roots: Scalar) -> list[Load]:
    return [node for node in walk(*roots) if isinstance(node, Load)]


def index_expressions(*roots: Scalar) -> list[Size]:
    """Every offset and size that the expressions use."""
    return [part for node in walk(*roots) for part in node.parts() if not isinstance(part, Scalar)]


def _rebuild(
    root: Scalar,
    enter: Callable[[Scalar], bool],
    change: Callable[[Scalar, Scalar], Scalar],
    values: Mapping[Symbol, Size],
) -> Scalar:
    done: dict[Scalar, Scalar] = {}

    def in_part(part: Scalar | Size) -> Scalar | Size:
        if isinstance(part, Scalar):
            return done[part]
        looked_up: dict[Symbol, Size] = {atom: as_index(done[atom.value]) for atom in lookups(part)}
        return sizes.substitute(part, {**looked_up, **values} if looked_up else values)

    for node in walk(root, enter=enter):
        parts = tuple(map(in_part, node.parts())) if enter(node) else node.parts()
        done[node] = change(node, node if parts == node.parts() else node.with_parts(parts))
    return done[root]


def transform(root: Scalar, change: Callable[[Scalar], Scalar]) -> Scalar:
    """Rebuild `root` from the leaves up, passing each node through `change`."""
    return _rebuild(root, lambda node: True, lambda old, new: change(new), {})


def replace(root: Scalar, nodes: Mapping[Scalar, Scalar]) -> Scalar:
    if not nodes:
        return root
    return _rebuild(root, lambda node: node not in nodes, lambda old, new: nodes.get(old, new), {})


def substitute(root: Scalar, values: Mapping[Symbol, Size]) -> Scalar:
    """`root` at other indices."""
    return _rebuild(root, lambda n: not n.symbols.isdisjoint(values), lambda old, new: new, values)
