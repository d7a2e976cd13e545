"""Symbolic sizes as arithmetic on the shapes of tensors."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import partial, reduce

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.export.arithmetic import Arithmetic
from relayvm.export.graph import Graph, Value
from relayvm.export.items import Item, typed_tensors
from relayvm.ir.relations import size_pairs
from relayvm.ir.types import TensorType, Type
from relayvm.sizes import Atom, Compound, Size, Symbol
from relayvm.sizes.polynomial import sides_of


class Scope(Arithmetic):
    """A graph to add nodes to, and an int64 value for each symbol that is in scope there."""

    def __init__(self, graph: Graph, known: Mapping[Atom, Value] | None = None) -> None:
        super().__init__(graph)
        self.known = dict(known or {})

    def bind(self, stated: Type, item: Item) -> None:
        """Read the symbols that a type introduces from a value of that type."""
        for value, (type_,) in typed_tensors(item, stated):
            for position, (size, _) in enumerate(size_pairs(type_, type_)):
                if isinstance(size, Symbol) and size not in self.known:
                    self.known[size] = self.read(type_, value, position)

    def read(self, type_: Type, value: Value, position: int) -> Value:
        """A tensor's size on an axis. Positions beyond its axes number its elements."""
        assert isinstance(type_, TensorType)
        if position < type_.rank:
            return self.item(self.op("Shape", value, dtype="int64"), position)
        element = self.item(self.flat(value), position - type_.rank) if type_.rank else value
        return self.cast(element, "int64")

    def item(self, value: Value, position: int) -> Value:
        return self.op("Gather", value, self.constant(position))

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.constant((size + 2**63) % 2**64 - 2**63)
        summands = []
        for monomial, coefficient in sizes.sorted_terms(size):
            factors = [self.atom(atom) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.append(self.size(coefficient))
            summands.append(reduce(partial(self.op, "Mul"), factors))
        return reduce(partial(self.op, "Add"), summands)

    def atom(self, atom: Atom) -> Value:
        if atom not in self.known:
            if not isinstance(atom, Compound):
                raise UnsupportedError(f"no input has an axis that gives the size {atom}")
            self.known[atom] = self._compound(atom)
        return self.known[atom]

    def _compound(self, atom: Compound) -> Value:
        if atom.operation in ("is_negative", "is_zero"):
            comparison = "less" if atom.operation == "is_negative" else "equal"
            # A size from data may be at int64's limit, where a difference would overflow.
            is_signed = any(symbol.signed for symbol in atom.symbols)
            sides = sides_of(*atom.args) if is_signed else (*atom.args, 0)
            return self.cast(self.apply(comparison, *map(self.size, sides)), "int64")
        args = [self.size(arg) for arg in atom.args]
        match atom.operation:
            case "select":
                return self.select(self.cast(args[0], "bool"), *args[1:])
            case "broadcast":
                return reduce(lambda a, b: self.select(self.apply("equal", a, 1), b, a), args)
            case "floor_divide":
                dividend, divisor = args[0], self.nonzero(args[1])
                # Div rounds toward zero, and Mod has the divisor's sign.
                if any(sizes.bounds(arg)[0] < 0 for arg in atom.args):
                    dividend = self.op("Sub", dividend, self.op("Mod", dividend, divisor))
                return self.op("Div", dividend, divisor)
        return self.apply(atom.operation, *args)

    def vector(self, values: Sequence[Size]) -> Value:
        parts: list[Value] = []
        for is_known, run in itertools.groupby(values, lambda size: isinstance(size, int)):
            if is_known:
                parts.append(self.constant(list(run)))
            else:
                parts += [self.unsqueeze(self.size(size), 0) for size in run]
        if len(parts) > 1:
            return self.op("Concat", *parts, axis=0)
        return parts[0] if parts else self.constant([])

    def clamp(self, index: Value, last: Size) -> Value:
        return self.apply("maximum", self.apply("minimum", index, self.size(last)), 0)

    def flat(self, value: Value) -> Value:
        return self.op("Reshape", value, self.constant([-1]))

    def reshape(self, value: Value, shape: Sequence[Size]) -> Value:
        # A constant with a -1 tells a runtime more than a computed shape does.
        if sum(not isinstance(dim, int) for dim in shape) == 1 and 0 not in shape:
            shape = [dim if isinstance(dim, int) else -1 for dim in shape]
            return self.op("Reshape", value, self.vector(shape))
        return self.op("Reshape", value, self.vector(shape), allowzero=1)

    def unsqueeze(self, value: Value, *axes: int) -> Value:
        return self.op("Unsqueeze", value, self.constant(axes)) if axes else value

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return value
        if value.data is not None:
            return self.constant(value.data.transpose(order), value.dtype)
        return self.op("Transpose", value, perm=list(order))

    def expand(self, value: Value, shape: Sequence[Size]) -> Value:
        if not shape:
            return value
        return self.cast(self.op("Expand", self.widened(value), self.vector(shape)), value.dtype)

    def count_to(self, stop: Value) -> Value:
        return self.op("Range", self.constant(0), stop, self.constant(1))
