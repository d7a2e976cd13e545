"""Any operator, from its function of the index: that function is applied to all indices at once.

An index is a range along an axis of its own, so broadcasting spans the grid, and reading an
input is a Gather. The axes of a reduction go in front of those that are in use already.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce

from relayvm import sizes
from relayvm.export import bits
from relayvm.export.graph import Graph, Value
from relayvm.export.scope import Scope
from relayvm.kernel import scalar
from relayvm.kernel.idioms import meaning
from relayvm.kernel.nest import Assign, Block, Define, For, If, Statement, Store, While
from relayvm.kernel.scalar import (
    Apply,
    Buffer,
    Checked,
    Choice,
    Guard,
    Lane,
    Literal,
    Load,
    Lookup,
    Reduce,
    Scalar,
    SizeValue,
    Variable,
    as_scalar,
    choose,
    extent_of,
    guard,
    lane_of,
    select,
)
from relayvm.kernel.tensor import Stored, Tensor
from relayvm.kernel.traversal import children, lookups, walk
from relayvm.ops.core.shapes import Elementwise, broadcast_index
from relayvm.sizes import Atom, Size, Symbol

PASSED = as_scalar(1, "bool")


def from_definition(
    scope: Scope, tensor: Tensor, inputs: Mapping[Buffer, Value], failure: str
) -> Value:
    """`failure` is the message for data that fails a check."""
    grid = Grid(scope.graph, scope.known, inputs)
    for axis in reversed(tensor.index):
        grid.add_axis(axis, grid.size(extent_of(axis) if isinstance(axis, Symbol) else 1))

    # ONNX broadcasts as Relay does, so an elementwise operator needs no indices.
    operands = tensor.operands if isinstance(tensor, Elementwise) else ()
    loads = [x[broadcast_index(tensor.index, x.shape, tensor.shape)] for x in operands]
    for operand, load in zip(operands, loads, strict=True):
        if isinstance(operand, Stored):
            grid.values[load] = inputs[operand.buffer]
    is_whole = bool(loads) and set(loads) <= grid.values.keys() & set(walk(tensor.body))

    result = grid.value(tensor.body)
    result = result if is_whole else scope.expand(result, tensor.shape)
    if (condition := passes(tensor.body)) is not PASSED:
        is_empty = sizes.equal(sizes.product(tensor.shape), 0)
        scope.graph.require(grid.value(condition | is_empty), failure, result)
    return result


class Grid(Scope):
    """Evaluates scalars and sizes at every value of the indices that they depend on."""

    def __init__(
        self, graph: Graph, known: Mapping[Atom, Value], buffers: Mapping[Buffer, Value]
    ) -> None:
        super().__init__(graph, known)
        self.values: dict[Scalar, Value] = {}
        self._buffers, self._rank = buffers, 0

    def add_axis(self, index: Size, extent: Value) -> None:
        if isinstance(index, Symbol):
            self.known[index] = self.unsqueeze(self.count_to(extent), *range(1, self._rank + 1))
        self._rank += 1

    def atom(self, atom: Atom) -> Value:
        if isinstance(atom, Lane):
            return self.count_to(self.size(atom.width))
        return self.value(atom.value) if isinstance(atom, Lookup) else super().atom(atom)

    def value(self, root: Scalar) -> Value:
        def is_open(node: Scalar) -> bool:
            return node not in self.values and not isinstance(node, Reduce)

        for node in walk(root, enter=is_open):
            if node not in self.values:
                self.values[node] = self._evaluate(node)
        return self.values[root]

    def _evaluate(self, node: Scalar) -> Value:
        match node:
            case Literal():
                return self.constant(node.value, node.dtype)
            case SizeValue():
                return self.cast(self.size(node.size), node.dtype)
            case Load():
                return self._load(node.buffer, self.size(node.offset))
            case Checked():
                return self.values[node.value]
            case Guard():
                return self.select(*map(self.value, node.parts()))
            case Choice():
                chosen = node.options[0]
                for position, option in enumerate(node.options[1:], start=1):
                    chosen = select(sizes.equal(node.index, position), option, chosen)
                return self.value(chosen)
            case Reduce():
                return self._reduce(node)
        assert isinstance(node, Apply)
        if (plainer := meaning(node)) is not None:
            return self.value(plainer)
        if node.operation in _FORMULAS:
            return self.value(_FORMULAS[node.operation](*node.args))
        args = [self.values[arg] for arg in node.args]
        match node.operation:
            case "select":
                return self.select(*args)
            case "cast":
                return self.convert(args[0], node.dtype)
            case "reinterpret":
                return bits.reinterpret(self, args[0], node.dtype)
        return self.apply(node.operation, *args)

    def _load(self, buffer: Buffer, offset: Value) -> Value:
        """The arm that a guard rejects is computed too, so any offset must find some element."""
        elements, last = self.flat(self._buffers[buffer]), buffer.size - 1
        if not sizes.prove(last >= 0):
            elements = self.op("Concat", elements, self.constant([0], buffer.dtype), axis=0)
        return self.op("Gather", elements, self.clamp(offset, last))

    def _reduce(self, node: Reduce) -> Value:
        if isinstance(lane := node.axes[0], Lane):
            terms = self.expand(self.value(node.body), [lane.width])
            return self.reduce(node.operation, terms, [0])
        inner = Grid(self.graph, self.known, self._buffers)
        rank = inner._rank = self._rank or int(lane_of(node) is not None)
        inner.values = {x: value for x, value in self.values.items() if isinstance(x, Variable)}
        body, extents = node.body, list[Value]()
        for axis in node.axes:
            extent = inner.size(extent_of(axis))
            if _varies(extent_of(axis)):
                # Go as far as the longest, and leave out what lies beyond each one's own end.
                extent = self.op("ReduceMax", extent, keepdims=0)
                is_inside = scalar.as_scalar(axis, "int64") < extent_of(axis)
                body = select(is_inside, body, scalar.identity_of(node.operation, node.dtype))
            inner.add_axis(axis, extent)
            extents.insert(0, self.unsqueeze(self.apply("maximum", extent, 0), 0))
        shape = self.op("Concat", *extents, self.constant([1] * rank), axis=0)
        terms = self.cast(self.op("Expand", self.widened(inner.value(body)), shape), node.dtype)
        return self.reduce(node.operation, terms, range(len(extents)))


def _varies(size: Size) -> bool:
    return any(isinstance(s, Lookup) or s.extent is not None for s in sizes.symbols(size))


def _is_negative(x: Scalar) -> Scalar:
    """Whether `x` is negative or -0.0."""
    return (x < 0) | (1 / x < 0)


def _log1p(x: Scalar) -> Scalar:
    """The second factor undoes the rounding of `1 + x`."""
    rounded = 1 + x
    is_exact = scalar.equal(rounded, 1) | scalar.equal(rounded, math.inf)
    return select(is_exact, x, scalar.log(rounded) * (x / (rounded - 1)))


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    slope = select(scalar.equal(y, 0), y, select(scalar.equal(abs(y), abs(x)), 1, abs(y / x)))
    acute = scalar.apply("atan", select(scalar.equal(x, x), slope, x))
    return scalar.apply("copysign", select(_is_negative(x), math.pi - acute, acute), y)


def _log_in(base: float, x: Scalar) -> Scalar:
    return scalar.log(x) / math.log(base)


# The operations that ONNX lacks, in terms of those that it has.
_FORMULAS: Mapping[str, Callable[..., Scalar]] = {
    "decay": scalar.exp,
    "multiply_add": lambda a, b, c: a * b + c,
    "trunc": lambda x: scalar.apply("copysign", scalar.floor(abs(x)), x),
    "copysign": lambda x, y: abs(x) * select(_is_negative(y), scalar.as_scalar(-1, x.dtype), 1),
    "expm1": lambda x: scalar.tanh(x / 2) * (scalar.exp(x) + 1),
    "log1p": _log1p,
    "log2": partial(_log_in, 2),
    "log10": partial(_log_in, 10),
    "atan2": _atan2,
}


def passes(root: Scalar) -> Scalar:
    """Whether evaluating `root` passes each check that it reaches."""
    found: dict[Scalar, Scalar] = {}
    for node in walk(root):
        parts = [found[child] for child in children(node)]
        if isinstance(node, Checked):
            parts.append(node.condition)
        elif any(part is not PASSED for part in parts):
            match node:
                case Guard():
                    parts = [parts[0], guard(node.condition, *parts[1:])]
                case Choice():
                    first = len(parts) - len(node.options)
                    parts = [*parts[:first], choose(node.index, parts[first:])]
                case Reduce():
                    parts = [Reduce("and", node.axes, parts[0], "bool")]
        conditions = [part for part in dict.fromkeys(parts) if part is not PASSED]
        found[node] = reduce(lambda a, b: a & b, conditions) if conditions else PASSED
    return found[root]


def recording(block: Block, passed: Variable) -> Block:
    """`block`, with statements that clear `passed` when a check fails."""
    return tuple(new for statement in block for new in _recording(statement, passed))


def _recording(statement: Statement, passed: Variable) -> Iterator[Statement]:
    evaluated: list[Scalar] = []
    match statement:
        case Assign():
            evaluated = [statement.value]
        case Define():
            evaluated = [atom.value for atom in lookups(statement.value)]
        case Store():
            evaluated = [statement.value, *(atom.value for atom in lookups(statement.offset))]
        case If() if lane_of(statement.condition) is None:
            evaluated = [statement.condition]
            then, otherwise = (recording(b, passed) for b in (statement.then, statement.otherwise))
            statement = replace(statement, then=then, otherwise=otherwise)
        case For() | While():
            statement = replace(statement, body=recording(statement.body, passed))
    for condition in map(passes, evaluated):
        if condition is not PASSED and lane_of(condition) is None:
            yield Assign(passed, passed & condition)
    yield statement
