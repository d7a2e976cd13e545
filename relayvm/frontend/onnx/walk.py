"""Converting a graph node by node.

A function's body, or an arm of an `If`, is put in front of the nodes that remain. So when two arms
give values of different ranks, each simply walks on into what follows, until they agree again. If
they never do, one arm is served, and the other fails the runs that take it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from relayvm import sizes
from relayvm.errors import ParseError, TypeCheckError, UnsupportedError
from relayvm.frontend.builder import Builder, Deferred, as_condition, bundle, can_join
from relayvm.frontend.converting import Outputs, blaming, refuse_operators
from relayvm.frontend.onnx.functions import Functions, has_typed_body, typed_body
from relayvm.frontend.onnx.graph import Graph, Node, Value, Weight
from relayvm.frontend.onnx.namesakes import Agreed
from relayvm.frontend.onnx.registry import Subgraph, Undecided, all_converters, find_converter
from relayvm.frontend.onnx.tensors import is_as_declared
from relayvm.frontend.operands import as_outputs, as_scalar
from relayvm.ir.expr import Constant, Expr, Fatal, If, Span, TupleGetItem
from relayvm.ir.types import TensorType, type_symbols

# Each undecided rank doubles the code that follows it.
_MAX_OPEN_RANKS = 8


@dataclass(frozen=True, eq=False)
class _Step:
    """A link in the list of what remains: convert `node`, or take its outputs from `results`."""

    node: Node
    results: Graph | None
    rest: _Step | None
    length: int


@dataclass
class Walk:
    functions: Functions
    block: Builder
    values: dict[Value, Expr]  # Only those that are still to be read.
    graph: Graph | None = None  # The one that is being run.
    agreed: Agreed | None = None  # Without it, namesakes stay apart.
    open_ranks: int = 0
    pending: _Step | None = None

    def run(self, graph: Graph, inputs: Sequence[Expr]) -> list[Expr]:
        """Add a whole graph's steps to the block, and return its outputs."""
        if len(inputs) != len(graph.inputs):
            raise ParseError(f"the body must have {len(inputs)} inputs, not {len(graph.inputs)}")
        atoms = [self.block.hold(x, v.name) for v, x in zip(graph.inputs, inputs, strict=True)]
        given = dict(zip(graph.inputs, atoms, strict=True))
        walk = replace(self, values=self.values | given, graph=graph, pending=None)
        span = self.block.span
        for node in reversed(graph.nodes):
            walk._push(node)
        while walk.pending:
            walk._advance()
        self.block.span = span
        return [walk._read(value) for value in graph.outputs]

    def _push(self, node: Node, results: Graph | None = None) -> None:
        self.pending = _Step(node, results, self.pending, self._remaining + 1)

    def _enter(self, node: Node, graph: Graph) -> None:
        """Go on with a graph that stands for `node`."""
        self._push(node, graph)
        for inner in reversed(graph.nodes):
            self._push(inner)

    @property
    def _remaining(self) -> int:
        return self.pending.length if self.pending else 0

    def _read(self, value: Value) -> Expr:
        if isinstance(value, Weight) and value not in self.values:
            return value.constant
        return self.values[value]

    def _advance(self) -> None:
        assert self.pending
        node, results, self.pending = self.pending.node, self.pending.results, self.pending.rest
        self.block.begin(Span(node.name))
        with blaming(node.name, node.operator):
            if results:
                self._leave(node, results)
            elif node.operator == "If":
                self._branch(node)
            else:
                self._convert(node)

    def _convert(self, node: Node) -> None:
        inputs = [self._read(value) if value else None for value in node.inputs]
        if self.agreed:
            self.agreed, inputs = self.agreed.before(self.block, node, inputs)
        is_local = self.functions.is_local(node)
        if not is_local and (converter := find_converter(node)):
            subgraphs = {name: Subgraph(g, partial(self.run, g)) for name, g in node.graphs.items()}
            try:
                outputs = converter(self.block, node, inputs, subgraphs)
            except Undecided as question:
                condition = self.block.emit(as_condition(question.condition))
                self._fork(condition, lambda walk, _: walk._push(node))
            else:
                self._define(node, outputs)
        elif not is_local and has_typed_body(node):
            typed = typed_body(node, inputs)
            require_supported(typed, self.functions)
            self._enter(node, typed)
        else:
            body = self.functions.body(node)
            assert body, "every operator was found to be supported"
            self._enter(node, body)

    def _leave(self, node: Node, graph: Graph) -> None:
        found = (self._read(value) for value in graph.outputs)
        # An arm gives all of its outputs, and a function only those that are used.
        has_all = len(graph.outputs) == len(node.outputs)
        outputs = [next(found) if has_all or value else None for value in node.outputs]
        for value in set(graph.outputs) - set(graph.captures):
            self.values.pop(value, None)
        self._define(node, outputs)

    def _define(self, node: Node, outputs: Outputs) -> None:
        outputs = as_outputs(outputs)
        for position, value in enumerate(node.outputs):
            if value:
                output = outputs[position] if position < len(outputs) else None
                if output is None:
                    raise UnsupportedError(f'output {position}, "{value.name}", is not supported')
                self.values[value] = self.block.hold(output, value.name)
        for value in node.last_uses:
            self.values.pop(value, None)

    def _branch(self, node: Node) -> None:
        graphs = [node.graphs.get(name) for name in ("then_branch", "else_branch")]
        arms = [g for g in graphs if g and not g.inputs and len(g.outputs) == len(node.outputs)]
        if len(arms) != 2 or len(node.inputs) != 1 or node.inputs[0] is None:
            raise ParseError("it needs a condition, and two branches that give all its outputs")
        condition = self.block.emit(as_scalar(self._read(node.inputs[0])))
        self._fork(condition, lambda walk, holds: walk._enter(node, arms[0] if holds else arms[1]))

    def _fork(self, condition: Expr, start: Callable[[Walk, bool], None]) -> None:
        """Branch on a condition. `start` gives each arm its first steps."""
        if (answer := self.block.answer(condition)) is not None:
            start(self, answer)
            return
        walks = []
        for holds in (True, False):
            walk = replace(self, block=self.block.arm(condition, holds), values=dict(self.values))
            start(walk, holds)
            walks.append(walk)
        self._merge(condition, self._walk_until_agreed(condition, *walks))

    def _walk_until_agreed(
        self, condition: Expr, then: Walk, otherwise: Walk
    ) -> list[Walk | TypeCheckError]:
        """Each arm where it stopped, or the error that makes it a run-time failure."""
        while True:
            if then.pending is otherwise.pending:
                if not (clash := _reconcile(then, otherwise)):
                    return [then, otherwise]
                if then.pending is None or self.open_ranks == _MAX_OPEN_RANKS:
                    return _serve_one(condition, then, otherwise, clash)
                then.open_ranks = otherwise.open_ranks = self.open_ranks + 1
            behind = then if then._remaining >= otherwise._remaining else otherwise
            try:
                behind._advance()
            except TypeCheckError as error:
                survivor = otherwise if behind is then else then
                while survivor._remaining > self._remaining:
                    survivor._advance()
                return [error, otherwise] if behind is then else [then, error]

    def _merge(self, condition: Expr, arms: list[Walk | TypeCheckError]) -> None:
        walks = [arm for arm in arms if isinstance(arm, Walk)]
        first, last = walks[0], walks[-1]
        passed = [
            value
            for value, expr in first.values.items()
            if expr is not self.values.get(value) and not _same_constant(expr, last.values[value])
        ]
        blocks = {
            id(walk): walk.block.finish(bundle([walk.values[value] for value in passed]))
            for walk in walks
        }
        type_ = blocks[id(first)].checked_type
        then, otherwise = (blocks.get(id(arm)) or Fatal(str(arm), type_) for arm in arms)
        name = passed[0].name if len(passed) == 1 else ""
        whole = self.block.emit(If(condition, then, otherwise, self.block.span), name)
        self.values, self.pending = first.values, first.pending
        for index, value in enumerate(passed):
            field_ = whole if len(passed) == 1 else TupleGetItem(whole, index)
            self.values[value] = self.block.emit(field_, value.name)


def _reconcile(then: Walk, otherwise: Walk) -> Value | None:
    """Settle the types that either arm leaves open, and find a value whose types still differ."""
    for value, a in then.values.items():
        b = otherwise.values[value]
        if a is not b:
            a = then.values[value] = then.block.fitted(a, b.checked_type)
            b = otherwise.values[value] = otherwise.block.fitted(b, a.checked_type)
            if not can_join(a.checked_type, b.checked_type):
                return value
    return None


def _serve_one(
    condition: Expr, then: Walk, otherwise: Walk, clash: Value
) -> list[Walk | TypeCheckError]:
    """Keep the arm that gives the declared outputs, or failing that the one of higher ranks.

    Ranks mostly part where a size happens to be 1, so the higher one is the general case.
    Before all that comes the arm that every feed takes whose sizes of one name agree.
    """

    def merit(walk: Walk) -> tuple[int, int]:
        assert walk.graph
        types = {value: expr.checked_type for value, expr in walk.values.items()}
        declared = zip(walk.graph.outputs, walk.graph.output_types, strict=True)
        return (
            sum(value in types and is_as_declared(types[value], to) for value, to in declared),
            sum(type_.rank for type_ in types.values() if isinstance(type_, TensorType)),
        )

    usual = sizes.prove(sizes.tied(values[0])) if (values := condition.tensor_type.values) else None
    holds = merit(then) >= merit(otherwise) if usual is None else usual
    served, failed = (then, otherwise) if holds else (otherwise, then)
    error = TypeCheckError(
        f'"{clash.name}" would have the type {failed.values[clash].checked_type}, '
        f"but only the rank and dtype of {served.values[clash].checked_type} are served; fix the "
        "deciding size with shape=, or declare the other rank for the model's output"
    )
    return [then, error] if holds else [error, otherwise]


def _same_constant(a: Expr, b: Expr) -> bool:
    if isinstance(a, Deferred) and isinstance(b, Deferred):
        return a.is_open and b.is_open and not type_symbols(a.checked_type)
    if not (isinstance(a, Constant) and isinstance(b, Constant)):
        return False
    return a is b or (a.checked_type == b.checked_type and a.data.tobytes() == b.data.tobytes())


def require_supported(graph: Graph, functions: Functions) -> None:
    """Report all the unsupported operators at once, before any is converted."""
    found: dict[str, list[str]] = {}
    notes = {}
    for node in _unsupported(graph, functions, ()):
        found.setdefault(node.operator, []).append(node.name)
        if versions := all_converters().get((node.domain, node.op_type)):
            since = versions[0].since
            notes[node.operator] = f"supported from opset {since}; the model has {node.opset}"
    refuse_operators(found, notes)


def _unsupported(graph: Graph, functions: Functions, callers: tuple[str, ...]) -> Iterator[Node]:
    for node in graph.nodes:
        for subgraph in node.graphs.values():
            yield from _unsupported(subgraph, functions, callers)
        if functions.is_local(node):
            if node.operator in callers:
                raise ParseError(f"the model is invalid: the function {node.operator} calls itself")
        elif node.operator == "If" or find_converter(node) or has_typed_body(node):
            continue
        if (body := functions.body(node)) is None:
            yield node
            continue
        inside = list(_unsupported(body, functions, (*callers, node.operator)))
        yield from [node] if inside and node.schema else inside
