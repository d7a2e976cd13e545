"""Reading expressions."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from relayvm.errors import UnsupportedError
from relayvm.ir.adt import (
    Clause,
    Match,
)
from relayvm.ir.annotations import with_implied_values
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
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.layouts import LAYOUT_KEYS, in_plain_layouts
from relayvm.ir.op import Op, get_op
from relayvm.ir.text import dumps
from relayvm.ir.text.building import build
from relayvm.ir.text.literals import read_scalar
from relayvm.ir.text.metadata import Opaque
from relayvm.ir.text.names import RESERVED
from relayvm.ir.text.notes import Notes
from relayvm.ir.text.pattern_parser import PatternParser
from relayvm.ir.text.scanner import Scanner
from relayvm.ir.text.type_parser import TypeParser
from relayvm.ir.text.variables import Variables
from relayvm.ir.types import TensorType, Type

# Each infix sign's operator, and how tightly it binds.
_INFIX = {
    **{"*": ("multiply", 4), "/": ("divide", 4), "+": ("add", 3), "-": ("subtract", 3)},
    **{"<": ("less", 2), "<=": ("less_equal", 2), ">": ("greater", 2), ">=": ("greater_equal", 2)},
    **{"==": ("equal", 1), "!=": ("not_equal", 1)},
}
_REFERENCES: dict[str, tuple[Callable[..., Expr], int]] = {
    "ref": (RefCreate, 1),
    "ref_read": (RefRead, 1),
    "ref_write": (RefWrite, 2),
}
_INDEX = re.compile(r"[0-9]{1,18}")
_PLAIN_OPERANDS = re.compile(r"\((%\w+(?:, %\w+)*)\)")


class _Step(NamedTuple):
    var: Var
    value: Expr
    start: int


class ExprParser:
    def __init__(self, scanner: Scanner, types: TypeParser) -> None:
        self._scanner, self._types = scanner, types
        self._variables, self._notes = Variables(scanner, types), Notes(scanner, types)
        self.patterns = PatternParser(scanner, self._variables)
        # TVM uses a numbered node outside the braces that it was written in.
        self._graph: dict[str, Expr] = {}
        self._lost: dict[str, Expr] = {}
        self.declared_free: list[Var] = []
        self.global_uses: dict[str, int] = {}  # Each name's first position.

    @property
    def lost_weights(self) -> list[Var]:
        """The variables that stand for constants whose data is not in the text."""
        found = sorted(self._lost.items(), key=lambda item: (len(item[0]), item[0]))
        return [value for _, value in found if isinstance(value, Var)]

    def block(self) -> Expr:
        """Read bindings and effects, each followed by `;`, and then a result."""
        scanner, outside = self._scanner, self._variables.enter()
        scanner.descend()
        steps = []
        while True:
            start = scanner.start
            if scanner.accept("let"):
                steps.append(self._let(start))
            elif scanner.kind == "graph" and scanner.at_assignment():
                number = scanner.advance()
                scanner.advance()
                self._graph[number] = self._expression()
            elif scanner.accept("free_var"):
                self.declared_free.append(self._variables.binder(set()))
            else:
                result = self._expression()
                if scanner.text != ";":
                    break
                steps.append(_Step(Var("", None, result.span), result, start))
            scanner.expect(";")
        for var, value, start in reversed(steps):
            result = build(scanner, start, Let, var, value, result, var.span)
        self._variables.leave(outside)
        scanner.ascend()
        return result

    def function(self, start: int) -> Function:
        """Read what follows `fn` or `def @name`."""
        scanner, outside = self._scanner, self._variables.enter()
        with self._types.type_params() as type_params:
            params, names, attrs = [], set[str](), dict[str, Any]()
            for _ in scanner.items("(", ")"):
                if scanner.kind in ("word", "string") and (attrs or scanner.at_assignment()):
                    self._types.attribute(attrs)
                else:
                    params.append(self._variables.binder(names))
            result = self._types.annotation("->")
            body = self._braces()
        self._variables.leave(outside)
        attrs = dumps.without_tvm_objects(attrs)
        span = self._notes.span(start)
        return build(scanner, start, Function, params, body, result, type_params, attrs, span)

    def _braces(self) -> Expr:
        self._scanner.expect("{")
        body = self.block()
        if not self._scanner.accept("}"):
            raise self._scanner.unexpected("';' or '}'")
        return body

    def _let(self, start: int) -> _Step:
        scanner = self._scanner
        spelling, name = self._variables.name()
        declared = self._types.annotation()
        scanner.expect("=")
        if scanner.text == "fn":
            var = self._variables.declare(spelling, Var(name, declared, scanner.span(start)))
            return _Step(var, self._expression(), start)
        value = self._expression()
        if declared is not None:
            declared = with_implied_values(declared, value.known_type)
        elif isinstance(value.known_type, TensorType):
            declared = value.known_type  # As inference would, which then has less to do.
        span = value.span if value.children() else scanner.span(start)
        return _Step(self._variables.declare(spelling, Var(name, declared, span)), value, start)

    def _expression(self) -> Expr:
        """Read operands with infix signs between them."""
        scanner = self._scanner
        right = self._operand()
        waiting: list[tuple[Expr, str, int, int]] = []
        while True:
            name, strength = _INFIX.get(scanner.text, ("", 0))
            while waiting and waiting[-1][2] >= strength:
                left, operator, _, start = waiting.pop()
                span = scanner.span(start)
                right = build(scanner, start, Call, get_op(operator), (left, right), {}, (), span)
            if not name:
                return right
            waiting.append((right, name, strength, scanner.start))
            scanner.advance()
            right = self._operand()

    def _operand(self) -> Expr:
        """Read a primary expression, and then any calls and projections of it."""
        scanner, start = self._scanner, self._scanner.start
        expr = self._primary()
        while True:
            if scanner.text in ("(", "["):
                expr = self._call(expr, start)
            elif scanner.accept("."):
                index = _INDEX.match(scanner.source, scanner.start)
                if index is None:
                    raise scanner.unexpected("the number of a field")
                scanner.jump(index.end())
                expr = build(
                    scanner, start, TupleGetItem, expr, int(index[0]), self._notes.span(start)
                )
            else:
                return expr

    def _primary(self) -> Expr:
        scanner = self._scanner
        kind, text, start = scanner.kind, scanner.text, scanner.start
        if kind == "local":
            return self._variables.use()
        if kind == "graph":
            if text not in self._graph:
                raise scanner.error(f"{text} is not defined")
            return self._graph[scanner.advance()]
        if kind == "number" or text == "-":
            return self._number()
        if kind == "global":
            name = scanner.unquoted("@")
            self.global_uses.setdefault(name, start)
            return GlobalVar(name)
        if kind == "string" or text in self.patterns.constructors:
            return self._constructor_use(start)
        if kind == "word" and text not in RESERVED:
            return self._operator()

        match text:
            case "(":
                return self._parentheses(start)
            case "{":
                return self._braces()
            case "True" | "False":
                return Constant(np.array(scanner.advance() == "True"), scanner.span(start))
            case "meta":
                return self._meta(start)
            case "if":
                return self._if()
            case "match":
                return self._match(start)
            case "fn":
                scanner.advance()
                is_function = scanner.text in ("(", "[")
                return self.function(start) if is_function else self.patterns.constructor()
            case "fatal":
                return self._fatal(start)
            case "ref" | "ref_read" | "ref_write":
                return self._reference(start)
        raise scanner.unexpected("an expression")

    def _number(self) -> Constant:
        scanner, start, negated = self._scanner, self._scanner.start, False
        while scanner.accept("-"):
            negated = not negated
        if scanner.kind != "number":
            raise scanner.error("only a number can follow this sign; write negative(...)", start)
        try:
            data = read_scalar(scanner.text, negated)
        except ValueError as error:
            raise scanner.error(str(error), start) from None
        scanner.advance()
        return Constant(data, scanner.span(start))

    def _parentheses(self, start: int) -> Expr:
        fields, has_comma = [], False
        for _ in self._scanner.items("(", ")"):
            fields.append(self.block())
            has_comma = has_comma or self._scanner.text == ","
        return fields[0] if fields and not has_comma else Tuple(fields, self._notes.span(start))

    def _operator(self) -> Expr:
        scanner, start = self._scanner, self._scanner.start
        name = scanner.advance()
        try:
            return get_op(name)
        except UnsupportedError as error:
            message = str(error)
        if self._variables.visible.get(name):
            message = f"a variable is written with its sign, as %{name}"
        elif name[0].isupper():
            message = f"there is no constructor named {name}; its type must be defined above"
        raise scanner.error(message, start)

    def _constructor_use(self, start: int) -> Expr:
        constructor = self.patterns.constructor()
        if constructor.inputs or self._scanner.text == "(":
            return constructor
        type_args = self._type_args()
        args, _ = self._arguments() if self._scanner.text == "(" else ((), None)
        return build(
            self._scanner, start, Call, constructor, args, {}, type_args, self._notes.span(start)
        )

    def _type_args(self) -> list[Type]:
        return self._types.types("[", "]") if self._scanner.text == "[" else []

    def _arguments(self) -> tuple[list[Expr], dict[str, Any]]:
        scanner = self._scanner
        args, attrs = [], dict[str, Any]()
        # Most calls in a model are on plain variables, which need not be read token by token.
        if plain := _PLAIN_OPERANDS.match(scanner.source, scanner.start):
            variables = self._variables.visible
            found = [self._graph.get(x) or variables.get(x[1:]) for x in plain[1].split(", ")]
            if None not in found:
                scanner.jump(plain.end())
                return cast(list[Expr], found), attrs
        for _ in scanner.items("(", ")"):
            if attrs or (scanner.kind in ("word", "string") and scanner.at_assignment()):
                self._types.attribute(attrs)
            else:
                args.append(self.block())
        return args, attrs

    def _call(self, callee: Expr, start: int) -> Expr:
        type_args = self._type_args()
        args, attrs = self._arguments()
        if not isinstance(callee, Op):
            attrs = dumps.without_tvm_objects(attrs)
        elif dumps.is_idle_mark(callee, attrs) and len(args) == 1:
            return args[0]
        elif attrs:
            attrs = dumps.operator_attrs(callee, attrs, self._notes.type)
            for name, value in attrs.items():
                if dumps.is_opaque(value):
                    message = f"{callee.name} cannot take {dumps.describe(value)} for {name}"
                    raise self._scanner.error(message, start)
            if attrs.keys() & {*LAYOUT_KEYS, "groups"}:
                span = self._notes.span(start)
                return build(self._scanner, start, in_plain_layouts, callee, args, attrs, span)
        return build(
            self._scanner, start, Call, callee, args, attrs, type_args, self._notes.span(start)
        )

    def _reference(self, start: int) -> Expr:
        word = self._scanner.advance()
        make, count = _REFERENCES[word]
        args, attrs = self._arguments()
        if attrs or len(args) != count:
            raise self._scanner.error(f"{word} takes {count} operands and no attributes", start)
        return build(self._scanner, start, make, *args, self._notes.span(start))

    def _fatal(self, start: int) -> Fatal:
        scanner = self._scanner
        scanner.advance()
        scanner.expect("[")
        type_ = self._types.type()
        scanner.expect("]")
        scanner.expect("(")
        if scanner.kind != "string":
            raise scanner.unexpected("a message in quotes")
        message = scanner.unquoted()
        scanner.expect(")")
        return Fatal(message, type_, self._notes.span(start))

    def _if(self) -> Expr:
        scanner, start = self._scanner, self._scanner.start
        scanner.advance()
        scanner.expect("(")
        condition = self.block()
        scanner.expect(")")
        then = self._braces()
        scanner.expect("else")
        if scanner.text == "if":
            scanner.descend()
            otherwise = self._if()
            scanner.ascend()
        else:
            otherwise = self._braces()
        return build(scanner, start, If, condition, then, otherwise, self._notes.span(start))

    def _match(self, start: int) -> Match:
        scanner = self._scanner
        scanner.advance()
        complete = not scanner.accept("?")
        scanner.descend()
        data = self._operand()
        scanner.ascend()
        clauses = []
        for _ in scanner.items("{", "}"):
            outside = self._variables.enter()
            pattern = self.patterns.pattern(set())
            scanner.expect("=>")
            clauses.append(Clause(pattern, self._braces() if scanner.text == "{" else self.block()))
            self._variables.leave(outside)
        return build(scanner, start, Match, data, clauses, complete, self._notes.span(start))

    def _meta(self, start: int) -> Expr:
        spelling, value = self._types.meta()
        if isinstance(value, Expr):
            return value
        if not (isinstance(value, Opaque) and value.is_lost and "[relay.Constant]" in spelling):
            raise self._scanner.error(f"{dumps.describe(value)} is not an expression", start)
        if spelling not in self._lost:
            index = spelling[:-1].rpartition("[")[2]
            self._lost[spelling] = self._notes.stand_in(f"constant_{index}", start)
        return self._lost[spelling]
