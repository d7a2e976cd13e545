"""Reading expressions and patterns."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from relayvm import dtypes
from relayvm.errors import TypeCheckError, UnsupportedError
from relayvm.ir.adt import (
    Clause,
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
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
    Span,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.op import Op, get_op
from relayvm.ir.text import dumps
from relayvm.ir.text.literals import read_scalar
from relayvm.ir.text.metadata import Opaque
from relayvm.ir.text.names import RESERVED, quote, spell
from relayvm.ir.text.scanner import STRING, Scanner
from relayvm.ir.text.type_parser import TypeParser
from relayvm.ir.types import TensorType, Type

_Built = TypeVar("_Built")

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
_TYPE_NOTE = re.compile(r"\s*/\*\s*ty=")
_SPAN_NOTE = re.compile(rf" */\*.*?span=(?:({STRING})|(.*?):0:0)\s*\*/")
_INDEX = re.compile(r"[0-9]{1,18}")
_PLAIN_OPERANDS = re.compile(r"\((%\w+(?:, %\w+)*)\)")
_NAME_BREAK = re.compile(r"[-.:/]")


class _Step(NamedTuple):
    var: Var
    value: Expr
    start: int


class ExprParser:
    def __init__(self, scanner: Scanner, types: TypeParser) -> None:
        self._scanner, self._types = scanner, types
        self._variables: dict[str, Var | None] = {}  # By spelling.
        self._shadowed: list[tuple[str, Var | None]] = []  # What to restore as scopes end.
        # TVM uses a numbered node outside the braces that it was written in.
        self._graph: dict[str, Expr] = {}
        self._lost: dict[str, Expr] = {}
        self.constructors: dict[str, Constructor] = {}  # By spelling.
        self.declared_free: list[Var] = []
        self.global_uses: dict[str, int] = {}  # Each name's first position.

    @property
    def lost_weights(self) -> list[Var]:
        """The variables that stand for constants whose data is not in the text."""
        found = sorted(self._lost.items(), key=lambda item: (len(item[0]), item[0]))
        return [value for _, value in found if isinstance(value, Var)]

    def block(self) -> Expr:
        """Read bindings and effects, each followed by `;`, and then a result."""
        scanner, outside = self._scanner, len(self._shadowed)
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
                self.declared_free.append(self._binder())
            else:
                result = self._expression()
                if scanner.text != ";":
                    break
                steps.append(_Step(Var("", None, result.span), result, start))
            scanner.expect(";")
        for var, value, start in reversed(steps):
            result = self._build(start, Let, var, value, result, var.span)
        self._leave(outside)
        scanner.ascend()
        return result

    def function(self, start: int) -> Function:
        """Read what follows `fn` or `def @name`."""
        scanner, outside = self._scanner, len(self._shadowed)
        with self._types.type_params() as type_params:
            params, attrs = [], dict[str, Any]()
            for _ in scanner.items("(", ")"):
                if scanner.kind in ("word", "string") and (attrs or scanner.at_assignment()):
                    self._types.attribute(attrs)
                else:
                    params.append(self._binder(distinct_since=outside))
            result = self._types.annotation("->")
            body = self._braces()
        self._leave(outside)
        attrs = dumps.without_tvm_objects(attrs)
        span = self._span(start)
        return self._build(start, Function, params, body, result, type_params, attrs, span)

    def _braces(self) -> Expr:
        self._scanner.expect("{")
        body = self.block()
        if not self._scanner.accept("}"):
            raise self._scanner.unexpected("';' or '}'")
        return body

    def _let(self, start: int) -> _Step:
        scanner = self._scanner
        spelling, name = self._variable_name()
        declared = self._types.annotation()
        scanner.expect("=")
        if scanner.text == "fn":
            var = self._declare(spelling, Var(name, declared, scanner.span(start)))
            return _Step(var, self._expression(), start)
        value = self._expression()
        if declared is not None:
            declared = with_implied_values(declared, value.known_type)
        elif isinstance(value.known_type, TensorType):
            declared = value.known_type  # As inference would, which then has less to do.
        span = value.span if value.children() else scanner.span(start)
        return _Step(self._declare(spelling, Var(name, declared, span)), value, start)

    def _binder(self, distinct_since: int | None = None) -> Var:
        """Read `%name: type`. Given a mark, refuse a name that has been declared since then."""
        scanner, start = self._scanner, self._scanner.start
        spelling, name = self._variable_name()
        may_clash = distinct_since is not None and self._variables.get(spelling)
        if may_clash and spelling in dict(self._shadowed[distinct_since:]):
            raise scanner.error(f"%{spelling} is bound twice here", start)
        if scanner.text == "{":  # TVM's virtual device.
            scanner.skip_brackets()
        return self._declare(spelling, Var(name, self._types.annotation(), scanner.span(start)))

    def _variable_name(self) -> tuple[str, str]:
        """Its spelling too, which keeps `%"t.0"` apart from field 0 of `%t`."""
        scanner = self._scanner
        if scanner.kind != "local":
            raise scanner.unexpected('a variable, such as %x or %"any name"')
        is_quoted = scanner.text.endswith('"')
        name = scanner.unquoted("%")
        return spell(name) if is_quoted else name, name

    def _declare(self, spelling: str, var: Var) -> Var:
        self._shadowed.append((spelling, self._variables.get(spelling)))
        self._variables[spelling] = var
        return var

    def _leave(self, outside: int) -> None:
        while len(self._shadowed) > outside:
            spelling, var = self._shadowed.pop()
            self._variables[spelling] = var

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
                right = self._build(start, Call, get_op(operator), (left, right), {}, (), span)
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
                expr = self._build(start, TupleGetItem, expr, int(index[0]), self._span(start))
            else:
                return expr

    def _primary(self) -> Expr:
        scanner = self._scanner
        kind, text, start = scanner.kind, scanner.text, scanner.start
        if kind == "local":
            return self._variable()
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
        if kind == "string" or text in self.constructors:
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
                return self.function(start) if scanner.text in ("(", "[") else self._constructor()
            case "fatal":
                return self._fatal(start)
            case "ref" | "ref_read" | "ref_write":
                return self._reference(start)
        raise scanner.unexpected("an expression")

    def _variable(self) -> Var:
        """The longest name in scope, since `%t.0` and `%n-1` may be more than a name."""
        scanner, start = self._scanner, self._scanner.start
        text = scanner.text[1:]
        if text.startswith('"'):
            text, _ = self._variable_name()
            if var := self._variables.get(text):
                return var
        elif var := self._variables.get(text):
            scanner.advance()
            return var
        else:
            for found in reversed(list(_NAME_BREAK.finditer(text))):
                if var := self._variables.get(text[: found.start()]):
                    scanner.jump(start + 1 + found.start())
                    return var
        raise scanner.error(f"%{text} is not defined here", start)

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
        return fields[0] if fields and not has_comma else Tuple(fields, self._span(start))

    def _operator(self) -> Expr:
        scanner, start = self._scanner, self._scanner.start
        name = scanner.advance()
        try:
            return get_op(name)
        except UnsupportedError as error:
            message = str(error)
        if self._variables.get(name):
            message = f"a variable is written with its sign, as %{name}"
        elif name[0].isupper():
            message = f"there is no constructor named {name}; its type must be defined above"
        raise scanner.error(message, start)

    def constructor_name(self) -> tuple[str, str]:
        """Its spelling too: a name in quotes does not hide the operator of that name."""
        is_quoted = self._scanner.kind == "string"
        name = self._scanner.name("a constructor")
        return quote(name) if is_quoted else name, name

    def _constructor(self) -> Constructor:
        start = self._scanner.start
        spelling, _ = self.constructor_name()
        if spelling not in self.constructors:
            message = f"there is no constructor named {spelling}; its type must be defined above"
            raise self._scanner.error(message, start)
        return self.constructors[spelling]

    def _constructor_use(self, start: int) -> Expr:
        constructor = self._constructor()
        if constructor.inputs or self._scanner.text == "(":
            return constructor
        type_args = self._type_args()
        args, _ = self._arguments() if self._scanner.text == "(" else ((), None)
        return self._build(start, Call, constructor, args, {}, type_args, self._span(start))

    def _type_args(self) -> list[Type]:
        return self._types.types("[", "]") if self._scanner.text == "[" else []

    def _arguments(self) -> tuple[list[Expr], dict[str, Any]]:
        scanner = self._scanner
        args, attrs = [], dict[str, Any]()
        # Most calls in a model are on plain variables, which need not be read token by token.
        if plain := _PLAIN_OPERANDS.match(scanner.source, scanner.start):
            found = [self._graph.get(x) or self._variables.get(x[1:]) for x in plain[1].split(", ")]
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
            attrs = dumps.operator_attrs(callee, attrs, self._printed_type)
            for name, value in attrs.items():
                if dumps.is_opaque(value):
                    message = f"{callee.name} cannot take {dumps.describe(value)} for {name}"
                    raise self._scanner.error(message, start)
        return self._build(start, Call, callee, args, attrs, type_args, self._span(start))

    def _reference(self, start: int) -> Expr:
        word = self._scanner.advance()
        make, count = _REFERENCES[word]
        args, attrs = self._arguments()
        if attrs or len(args) != count:
            raise self._scanner.error(f"{word} takes {count} operands and no attributes", start)
        return self._build(start, make, *args, self._span(start))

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
        return Fatal(message, type_, self._span(start))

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
        return self._build(start, If, condition, then, otherwise, self._span(start))

    def _match(self, start: int) -> Match:
        scanner = self._scanner
        scanner.advance()
        complete = not scanner.accept("?")
        scanner.descend()
        data = self._operand()
        scanner.ascend()
        clauses = []
        for _ in scanner.items("{", "}"):
            outside = len(self._shadowed)
            pattern = self._pattern(outside)
            scanner.expect("=>")
            clauses.append(Clause(pattern, self._braces() if scanner.text == "{" else self.block()))
            self._leave(outside)
        return self._build(start, Match, data, clauses, complete, self._span(start))

    def _pattern(self, outside: int) -> Pattern:
        scanner, start = self._scanner, self._scanner.start
        if scanner.accept("_"):
            return PatternWildcard()
        if scanner.kind == "local":
            return PatternVar(self._binder(distinct_since=outside))
        if scanner.kind not in ("word", "string") and scanner.text != "(":
            raise scanner.unexpected("a pattern")
        constructor = None if scanner.text == "(" else self._constructor()
        scanner.descend()
        items = scanner.items("(", ")") if scanner.text == "(" else ()
        fields = [self._pattern(outside) for _ in items]
        scanner.ascend()
        if constructor is None:
            return PatternTuple(fields)
        return self._build(start, PatternConstructor, constructor, fields)

    def _meta(self, start: int) -> Expr:
        spelling, value = self._types.meta()
        if isinstance(value, Expr):
            return value
        if not (isinstance(value, Opaque) and value.is_lost and "[relay.Constant]" in spelling):
            raise self._scanner.error(f"{dumps.describe(value)} is not an expression", start)
        if spelling not in self._lost:
            self._lost[spelling] = self._stand_in(spelling, start)
        return self._lost[spelling]

    def _stand_in(self, spelling: str, start: int) -> Expr:
        """What takes the place of a constant whose data is lost."""
        type_, span = self._printed_type(), self._scanner.span(start)
        if not isinstance(type_, TensorType):
            raise self._scanner.error(
                "this constant has neither data in a #[metadata] section nor a ty= comment; "
                "write the text with mod.astext(), or pass init_meta_table",
                start,
            )
        if type_.values is None or not all(isinstance(value, int) for value in type_.values):
            return Var(f"constant_{spelling[:-1].rpartition('[')[2]}", type_, span)
        data = self._build(start, np.array, type_.values, dtypes.to_numpy(type_.dtype))
        return Constant(data.reshape(type_.concrete_shape), span)

    def _printed_type(self) -> Type | None:
        """The type in a comment after what has just been read."""
        scanner, gap = self._scanner, self._scanner.gap
        note = _TYPE_NOTE.match(scanner.source, gap, scanner.start)
        if note is None:
            return None
        scanner.jump(note.end())
        type_ = self._types.type()
        scanner.jump(gap)
        return type_

    def _span(self, start: int) -> Span:
        """The source node that a comment names after what has just been read, or else its place."""
        scanner = self._scanner
        note = _SPAN_NOTE.match(scanner.source, scanner.gap, scanner.start)
        if note is None:
            return scanner.span(start)
        try:
            return Span(json.loads(note[1]) if note[1] else note[2])
        except ValueError:
            return scanner.span(start)

    def _build(self, start: int, make: Callable[..., _Built], *parts: Any) -> _Built:
        """Make a node, which checks its types, and show a mistake at its place in the text."""
        try:
            return make(*parts)
        except TypeCheckError as error:
            message = str(error).removesuffix(f"\n  at {self._scanner.span(start)}")
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            # An operator's definition trusts its attributes to be of the kinds that it names.
            message = f"a value here is of the wrong kind: {error}"
        raise self._scanner.error(message, start, TypeCheckError)
