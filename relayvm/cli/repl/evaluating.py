"""Relay text at the prompt: definitions, expressions, and variables that outlast their line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from relayvm.cli.repl.entries import Outline
from relayvm.errors import Error, InputError, TypeCheckError
from relayvm.ir.blocks import split_block
from relayvm.ir.checks import free_names
from relayvm.ir.expr import Function, Var
from relayvm.ir.halves import rounded
from relayvm.ir.infer import infer_types
from relayvm.ir.interpreter import Interpreter, Place
from relayvm.ir.module import IRModule
from relayvm.ir.text.names import spell
from relayvm.ir.text.parser import parse, parse_expr
from relayvm.ir.text.scanner import Scanner
from relayvm.ir.traversal import free_vars, post_order
from relayvm.ir.types import (
    TensorType,
    TupleType,
    Type,
    TypeCall,
    substitute_sizes,
    walk_type,
    without_values,
)
from relayvm.ir.values import Converter
from relayvm.sizes import Symbol
from relayvm.vm import ADT

_ENTRY = "(input)"
_PARSED_AS = "from_string"


class Variable(NamedTuple):
    value: Any
    type: Type | None  # None for an input of a compiled file that is not a tensor.

    @staticmethod
    def of(value: Any, type_: Type | None) -> Variable:
        """A variable whose type has the value's sizes, whatever `type_` leaves open."""
        if isinstance(value, np.ndarray):
            return Variable(value, TensorType(value.shape, value.dtype.name))
        if isinstance(value, tuple) and isinstance(type_, TupleType):
            fields = [Variable.of(*pair) for pair in zip(value, type_.fields, strict=True)]
            return Variable(value, TupleType([field.type for field in fields if field.type]))
        return Variable(value, type_)


class _ForBothEngines(Converter):
    def data(self, constructor: str, tag: int, fields: Sequence[Any]) -> ADT:
        return ADT(constructor, fields, tag=tag)


def defined(text: str, module: IRModule, variables: Mapping[str, Variable]) -> IRModule:
    """`module` with the definitions of `text`, in place of any of the same names."""
    outline = Outline.of(text)
    names = function_names(text)
    types = [_name(token, "") for token in outline.after("type")]
    rest = IRModule(
        {name: f for name, f in module.definitions.items() if name not in names},
        {name: data for name, data in module.data_types.items() if name not in types},
        module.attrs,
    )
    for name in module.data_types.keys() & types:
        if user := _user_of(name, rest, variables):
            raise InputError(f"{user} uses the type {name}, so that cannot change; see :reset")
    return parse(text, next(iter(names + types), "input"), rest)


def function_names(text: str) -> list[str]:
    return [_name(token, "@") for token in Outline.of(text).after("def")]


def type_of(text: str, module: IRModule, variables: Mapping[str, Variable]) -> Type:
    with _at_the_input():
        return without_values(_entry(text, module, variables)[_ENTRY].body.checked_type)


def evaluated(text: str, module: IRModule, variables: Mapping[str, Variable]) -> Variable:
    with _at_the_input():
        interpreter = Interpreter(_entry(text, module, variables), converter=_ForBothEngines)
        value = _run(interpreter, variables)
    return Variable.of(value, without_values(interpreter.module[_ENTRY].body.checked_type))


def bound(text: str, module: IRModule, variables: Mapping[str, Variable]) -> dict[str, Variable]:
    """The variables of a text that ends in a `let`."""
    made: dict[str, Variable] = {}

    # Handing them back as a result would give a polymorphic function one type.
    def watch(var: Var, value: Any, place: Place) -> None:
        if var in outermost and var.name_hint:
            type_ = with_any_sizes(var.checked_type)
            made[var.name_hint] = Variable.of(
                interpreter.converter.to_python(rounded(value, type_), type_), type_
            )

    ending = ";" * (Outline.of(text).tokens[-1] != ";") + "()"
    with _at_the_input():
        entry = _entry(f"{text}\n{ending}", module, variables)
        outermost = {var for var, _ in split_block(entry[_ENTRY].body)[0]}
        interpreter = Interpreter(entry, converter=_ForBothEngines, watch=watch)
        _run(interpreter, variables)
    return made


def with_any_sizes(type_: Type) -> Type:
    """`type_` with `?` for the sizes that mean nothing at the prompt."""
    symbols = [name for name in free_names(type_) if isinstance(name, Symbol)]
    return without_values(substitute_sizes(type_, dict.fromkeys(symbols)))


def _run(interpreter: Interpreter, variables: Mapping[str, Variable]) -> Any:
    params = interpreter.module[_ENTRY].params
    return interpreter.invoke(_ENTRY, *(variables[param.name_hint].value for param in params))


def _entry(text: str, module: IRModule, variables: Mapping[str, Variable]) -> IRModule:
    """`module`, with a function that gives the text's value from the variables that it uses."""
    declared = (f"free_var %{spell(name)}: {v.type};" for name, v in variables.items() if v.type)
    source = f"{' '.join(declared)}\n{text}"
    body = parse_expr(source, module)
    params = free_vars(body)
    for param in params:
        if param.name_hint not in variables:
            raise InputError(f"%{param.name_hint} has no value; give it one with let")
    try:
        return infer_types(
            module.with_functions({**module.definitions, _ENTRY: Function(params, body)})
        )
    except TypeCheckError as error:
        raise TypeCheckError(Scanner(source, _PARSED_AS).with_caret(str(error))) from None


@contextmanager
def _at_the_input() -> Iterator[None]:
    """Messages must not count the line that declares the variables, nor name the entry."""
    try:
        yield
    except Error as error:
        message = re.sub(rf"(,|\n ) in @{re.escape(_ENTRY)}", "", str(error))
        message = re.sub(rf"\b{_PARSED_AS}:(\d+)", lambda m: f"input:{int(m[1]) - 1}", message)
        raise type(error)(message) from None


def _name(token: str, sigil: str) -> str:
    return Scanner(token, "input").unquoted(sigil)


def _user_of(name: str, module: IRModule, variables: Mapping[str, Variable]) -> str | None:
    users: dict[str, list[Type]] = {f"%{n}": [v.type] for n, v in variables.items() if v.type}
    for other, function in module.definitions.items():
        users[f"@{other}"] = [node.checked_type for node in post_order(function)]
    for other, data in module.data_types.items():
        users[other] = [field for each in data.constructors for field in each.inputs]
    for user, types in users.items():
        parts = (part for type_ in types for part in walk_type(type_))
        if any(isinstance(part, TypeCall) and part.func.name_hint == name for part in parts):
            return user
    return None
