"""Values that may be absent, as the prelude's `Option`."""

from __future__ import annotations

import onnx

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder, Deferred
from relayvm.frontend.library import OPTION, constructor, content, is_of
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.signature import hinted_type
from relayvm.frontend.operands import constant
from relayvm.ir.adt import Clause, Match, PatternConstructor, PatternVar, PatternWildcard
from relayvm.ir.expr import Call, Expr, Fatal, Var
from relayvm.ir.types import Type


class _Absent(Deferred):
    """An absent value. Its declared type is a hint, and gives way to that of what it stands for."""

    is_open = True

    def __init__(self, type_: Type) -> None:
        self.known_type = type_

    def like(self, type_: Type) -> Expr:
        return _Absent(type_) if is_of(type_, OPTION) else self

    def build(self, block: Builder) -> Expr:
        return Call(constructor("None"), [], type_args=[content(self.checked_type, OPTION)])


@converts("Optional")
def optional(value: Expr | None = None, *, type: onnx.TypeProto | None = None) -> Expr:
    if value is not None:
        return Call(constructor("Some"), [value])
    if type is None:
        raise ParseError("it needs an input or a type")
    return _Absent(OPTION(hinted_type(type)))


@converts("OptionalHasElement")
def optional_has_element(value: Expr | None = None) -> Expr:
    if value is None or isinstance(value, _Absent):
        return constant(False, "bool")
    if not is_of(value.checked_type, OPTION):
        return constant(True, "bool")
    present = Clause(
        PatternConstructor(constructor("Some"), [PatternWildcard()]), constant(1, "bool")
    )
    return Match(value, [present, Clause(PatternWildcard(), constant(0, "bool"))])


@converts("OptionalGetElement")
def optional_get_element(block: Builder, /, value: Expr) -> Expr:
    if not is_of(value.checked_type, OPTION):
        return value
    element = Var("element", content(value.checked_type, OPTION))
    present = Clause(PatternConstructor(constructor("Some"), [PatternVar(element)]), element)
    failure = Fatal("the optional value is absent", element.checked_type, block.span)
    return Match(value, [present, Clause(PatternWildcard(), failure)], span=block.span)
