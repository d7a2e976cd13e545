"""Looking nodes up by the model's own names."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm._text import one_line
from relayvm.debug.graph import Block, Step, graph_of
from relayvm.debug.text import Listing, Report, Table
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ir.module import IRModule
from relayvm.ir.text.printer import format_attributes
from relayvm.ir.types import TensorType, TupleType, Type


class Node(Report):
    """One operation or parameter. No other node of its module has its `name`."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self.name, self.operator, self.function = step.name, step.operator, step.function
        self.type = step.var.checked_type

    @property
    def inputs(self) -> Listing[Node]:
        return _listed(self._step.operands)

    @property
    def users(self) -> Listing[Node]:
        return _listed(self._step.users)

    def _table(self) -> Table:
        step = self._step
        rows = [("operator", operation_text(step)), ("type", str(self.type))]
        if step.var.name_hint not in ("", self.name):
            rows.append(("value", step.var.name_hint))
        place = [block.label for block in step.block.outward()]
        line = f", at {step.span}" if step.span and step.span.line else ""
        rows.append(("in", " > ".join(reversed(place)) + line))
        rows += [("input", _brief(operand)) for operand in step.operands]
        rows += [("constant", constant_text(constant)) for constant in step.constants]
        rows += [("user", _brief(user)) for user in step.users]
        results = (b for b in _blocks_near(step) if b.result is step)
        rows += [("result of", block.label) for block in results]
        return Table((("  " + key, text) for key, text in rows), heading=one_line(self.name))


def find(mod: IRModule | Expr, pattern: str = "") -> Listing[Node]:
    """The nodes with `pattern` in their names, or as their operator. A `*` stands for anything."""
    return _listed(graph_of(mod).matching(pattern))


def node(mod: IRModule | Expr, name: str) -> Node:
    """The node with this name or this output. A part of a name will do if it fits only one."""
    return Node(graph_of(mod).named(name))


def short_type(type_: Type) -> str:
    """A type in brief, as in `float32[batch, 3]`."""
    if isinstance(type_, TupleType):
        return f"({', '.join(map(short_type, type_.fields))})"
    if isinstance(type_, TensorType) and type_.shape:
        sizes = str(type_).removeprefix("Tensor[(").removesuffix(f"), {type_.dtype}]")
        return f"{type_.dtype}[{sizes}]"
    return str(type_)


def operation_text(step: Step) -> str:
    attributes = format_attributes(step.value) if isinstance(step.value, Call) else []
    return f"{step.operator}({', '.join(attributes)})" if attributes else step.operator


def constant_text(constant: Constant) -> str:
    return short_type(constant.checked_type) if constant.data.ndim else str(constant)


def _blocks_near(step: Step) -> list[Block]:
    """A step's own block, and the arms that could return its value unchanged."""
    blocks = [step.block]
    for block in blocks:
        blocks += (inner for each in block.steps for inner in each.inner)
    return blocks


def _brief(step: Step) -> str:
    return f"{step.name}  ({step.operator}, {short_type(step.var.checked_type)})"


def _listed(steps: Sequence[Step]) -> Listing[Node]:
    return Listing(map(Node, steps), _table)


def _table(nodes: Sequence[Node]) -> Table:
    rows = [(each.name, each.operator, short_type(each.type)) for each in nodes]
    return Table([("node", "operator", "type"), *rows])
