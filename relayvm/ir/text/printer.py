"""Modules and expressions as Relay text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from relayvm._floats import default_floats
from relayvm.ir.adt import (
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    TypeData,
)
from relayvm.ir.annotations import stated_result, stated_type, stated_type_args
from relayvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Fatal,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Span,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.op import Op, all_ops
from relayvm.ir.text.layout import Block, Layout
from relayvm.ir.text.literals import format_float, format_scalar
from relayvm.ir.text.metadata import CONSTANT, format_metadata
from relayvm.ir.text.names import RESERVED, Names, quote, spell
from relayvm.ir.text.types import TypePrinter, format_tuple
from relayvm.ir.trampoline import Steps, drive
from relayvm.ir.traversal import free_vars, is_leaf
from relayvm.ir.types import Type, without_values
from relayvm.sizes import Symbolic

VERSION = "0.0.5"
HEADER = f'#[version = "{VERSION}"]'

_REFERENCE_WORDS = {RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write"}


def format_definitions(
    functions: Mapping[str, Function],
    data_types: Mapping[str, TypeData],
    attrs: Mapping[str, Any],
    constants: dict[Constant, int],
) -> Iterator[str]:
    """The paragraphs of a module's text. The numbers of its constants are added to `constants`."""
    numbers = itertools.count()
    if attrs:
        yield f"#[attributes({', '.join(_format_attrs(attrs, TypePrinter()))})]"
    yield from (_format_data_type(*item) for item in sorted(data_types.items()))
    for name, function in sorted(functions.items()):
        printer = _Printer(function, constants, numbers)
        yield drive(printer.function(f"def @{spell(name)}", function))


@default_floats()
def format_expr(expr: Expr, *, metadata: bool = False) -> str:
    constants: dict[Constant, int] = {}
    printer = _Printer(expr, constants, itertools.count())
    items = [f"free_var {printer.binder(var, var.type_annotation)};" for var in free_vars(expr)]
    items.append(drive(printer.block(printer.layout.top, expr)))
    if constants and metadata:
        items.append(format_metadata(list(constants)))
    return "\n".join(items)


class _Printer:
    """Prints one definition."""

    def __init__(self, root: Expr, constants: dict[Constant, int], numbers: Iterator[int]) -> None:
        self.layout = Layout(root)
        self._constants, self._numbers = constants, numbers
        self._types, self._variables = TypePrinter(), Names("v")
        self._written: dict[Expr, str] = {}
        # Callers pass inputs by name, so no other variable may take a parameter's.
        for param in root.params if isinstance(root, Function) else ():
            if param.name_hint and not self._variables.is_taken(param.name_hint):
                self._variable(param)

    def binder(self, var: Var, type_: Type | None) -> str:
        return self._variable(var) + (f": {self._types.type(type_)}" if type_ else "")

    def block(self, block: Block, result: Expr) -> Steps:
        """The lines of `block`: a chain of `let`, and what ends it."""
        while isinstance(result, Let) and self._continues(block, result):
            binder = self.binder(result.var, stated_type(result))
            value = yield self._in_place(result.value, typed=result.var.type_annotation is None)
            block.lines.append(f"let {binder} = {value};")
            result = result.body
        block.lines.append((yield self._in_place(result, typed=True)))
        return "\n".join(block.indent + line for line in block.lines)

    def function(self, head: str, function: Function) -> Steps:
        type_params = self._types.brackets(function.type_params)
        params = [self.binder(param, param.type_annotation) for param in function.params]
        params += _format_attrs(function.attrs, self._types)
        result = stated_result(function)
        arrow = f" -> {self._types.type(result)}" if result else ""
        body = yield self._braces(self.layout.inner[function][0], function.body)
        return f"{head}{type_params}({', '.join(params)}){arrow} {body}"

    def _continues(self, block: Block, let: Let) -> bool:
        return self.layout.inner.get(let, [block])[0] is block

    def _braces(self, block: Block, result: Expr, pair: str = "{}") -> Steps:
        lines = yield self.block(block, result)
        return f"{pair[0]}\n{lines}\n{block.indent[2:]}{pair[1]}"

    def _in_place(self, node: Expr, *, typed: bool) -> Steps:
        """A node written out where it is used, unless it has other uses."""
        if is_leaf(node) or self.layout.uses[node] > 1:
            return self._operand(node)
        return self._commented(node, typed)

    def _operand(self, node: Expr) -> Steps:
        """A leaf, or else the number of a line that is added for the node."""
        if is_leaf(node):
            return (yield self._operation(node)) if node.children() else self._leaf(node)
        is_short = isinstance(node, Tuple) and all(map(is_leaf, node.fields))
        if is_short and self.layout.uses[node] == 1:
            return (yield self._operation(node))
        if node not in self._written:
            text = yield self._commented(node, typed=True)
            self._written[node] = f"%{next(self._numbers)}"
            self.layout.home[node].lines.append(f"{self._written[node]} = {text};")
        return self._written[node]

    def _commented(self, node: Expr, typed: bool) -> Steps:
        text = yield self._operation(node)
        type_ = node.known_type if typed and node not in self.layout.inner else None
        return text + self._comment(type_ and without_values(type_), node.span)

    def _comment(self, type_: Type | None, span: Span | None) -> str:
        notes = [f"ty={self._types.type(type_)}"] if type_ else []
        if span and not span.line:  # A place in another file would only mislead.
            notes.append(f"span={quote(span.source_name)}")
        return f" /* {' '.join(notes)} */" if notes else ""

    def _operation(self, node: Expr) -> Steps:
        inner = self.layout.inner.get(node, [])
        match node:
            case Function():
                return (yield self.function("fn ", node))
            case Let():
                return (yield self._braces(inner[0], node, "()"))
            case If():
                condition = yield self._operand(node.cond)
                then = yield self._braces(inner[0], node.true_branch)
                otherwise = yield self._braces(inner[1], node.false_branch)
                return f"if ({condition}) {then} else {otherwise}"
            case Match():
                return (yield self._match(node))

        operands = []
        for child in node.children():
            is_simple = isinstance(child, Var | Constant)
            operands.append(self._leaf(child) if is_simple else (yield self._operand(child)))
        match node:
            case Call():
                return self._call(node, operands)
            case Tuple():
                return format_tuple(operands)
            case TupleGetItem():
                return f"{operands[0]}.{node.index}"
        return f"{_REFERENCE_WORDS[type(node)]}({', '.join(operands)})"

    def _call(self, call: Call, operands: list[str]) -> str:
        attrs: Mapping[str, Any] = call.attrs
        if isinstance(call.op, Op):
            callee, attrs = call.op.name, _without_defaults(attrs, call.op.defaults)
        else:
            callee, *operands = operands
        if isinstance(call.op, Constructor):
            callee = format_constructor(call.op)
        callee += self._types.brackets(stated_type_args(call))
        if is_leaf(call):
            return callee
        return f"{callee}({', '.join(operands + _format_attrs(attrs, self._types))})"

    def _match(self, match: Match) -> Steps:
        data = yield self._operand(match.data)
        indent = self.layout.home[match].indent
        lines = [f"match{'' if match.complete else '?'} ({data}) {{"]
        for clause, block in zip(match.clauses, self.layout.inner[match], strict=True):
            pattern = self._pattern(clause.lhs)
            arm = yield self._braces(block, clause.rhs)
            lines.append(f"{indent}  {pattern} => " + arm.replace("\n", "\n  ") + ",")
        return "\n".join([*lines, indent + "}"])

    def _pattern(self, pattern: Pattern) -> str:
        match pattern:
            case PatternVar(var=var):
                return self.binder(var, var.type_annotation)
            case PatternTuple():
                return format_tuple([self._pattern(field) for field in pattern.patterns])
            case PatternConstructor():
                fields = ", ".join(map(self._pattern, pattern.patterns))
                return format_constructor(pattern.constructor) + (fields and f"({fields})")
        return "_"

    def _variable(self, var: Var) -> str:
        return "%" + spell(self._variables.get(var, var.name_hint))

    def _leaf(self, node: Expr) -> str:
        match node:
            case Var():
                return self._variable(node)
            case GlobalVar():
                return "@" + spell(node.name_hint)
            case Constant() if node.data.ndim == 0:
                return format_scalar(node.data)
            case Constant():
                index = self._constants.setdefault(node, len(self._constants))
                return f"meta[{CONSTANT}][{index}]{self._comment(node.known_type, None)}"
            case Constructor():
                # The bare name of a constructor with no fields is a call of it.
                return ("" if node.inputs else "fn ") + format_constructor(node)
            case Op():
                return node.name
            case Fatal():
                call = f"fatal[{self._types.type(node.checked_type)}]({quote(node.message)})"
                return call + self._comment(None, node.span)
            case Tuple():
                return "()"
        return f"<{type(node).__name__}>"


def format_attributes(call: Call) -> list[str]:
    """The attributes that the call's text would show."""
    defaults = call.op.defaults if isinstance(call.op, Op) else {}
    return _format_attrs(_without_defaults(call.attrs, defaults), TypePrinter())


def format_constructor(constructor: Constructor) -> str:
    name = constructor.name_hint
    return quote(name) if name in all_ops() else spell(name, RESERVED)


def _format_data_type(name: str, data: TypeData) -> str:
    types = TypePrinter()
    head = f"type {spell(name, RESERVED)}{types.brackets(data.type_vars)}"
    if not data.constructors:
        return f"extern {head}"
    lines = [head + " {"]
    for constructor in data.constructors:
        fields = types.types(constructor.inputs)
        lines.append(f"  {format_constructor(constructor)}{fields and f'({fields})'},")
    return "\n".join([*lines, "}"])


def _without_defaults(attrs: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    # Comparing texts keeps -0.0 apart from 0.0, and 1 from True. TVM's text needs a pool's size.
    return {
        name: value
        for name, value in attrs.items()
        if name not in defaults or name == "pool_size" or repr(value) != repr(defaults[name])
    }


def _format_attrs(attrs: Mapping[str, Any], types: TypePrinter) -> list[str]:
    return [f"{spell(name)}={_format_value(value, types)}" for name, value in attrs.items()]


def _format_value(value: Any, types: TypePrinter) -> str:
    match value:
        case None | bool() | int():
            return str(value)
        case float():
            return format_float(value)
        case str():
            return quote(value)
        case tuple():
            return f"[{', '.join(_format_value(item, types) for item in value)}]"
        case Symbolic():
            return types.size(value, among_strings=True)
    return f"Opaque({quote(type(value).__name__)})"
