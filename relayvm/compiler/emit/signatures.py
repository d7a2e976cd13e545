"""Relay's types as the VM's, against which it checks the values that hosts pass in."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.ir.expr import Function
from relayvm.ir.module import IRModule
from relayvm.ir.outputs import unnamed_output
from relayvm.ir.types import (
    Dim,
    FuncType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
)
from relayvm.serialize.program import Constructor, Entry, LooseName, ValueType
from relayvm.sizes import Symbol, tied


def describe_entry(name: str, number: int, function: Function) -> Entry:
    type_ = function.checked_type
    assert isinstance(type_, FuncType)
    inputs = tuple((param.name_hint, _describe(param.checked_type)) for param in function.params)
    count = len(type_.ret_type.fields) if isinstance(type_.ret_type, TupleType) else 1
    names = function.attrs.get("output_names", ())
    if len(names) != count:
        names = tuple(map(unnamed_output, range(count)))
    return Entry(name, number, inputs, _describe(type_.ret_type), names)


def describe_constructors(module: IRModule) -> tuple[Constructor, ...]:
    return tuple(
        Constructor(c.name_hint, name, c.tag, tuple(_describe(t, data.type_vars) for t in c.inputs))
        for name, data in module.data_types.items()
        for c in data.constructors
    )


def _describe(type_: Type, type_vars: Sequence[TypeVar] = ()) -> ValueType:
    parts = tuple(_describe(part, type_vars) for part in type_.parts())
    match type_:
        case TensorType():
            return ValueType("tensor", type_.dtype, shape=tuple(map(_describe_size, type_.shape)))
        case TupleType():
            return ValueType("tuple", parts=parts)
        case TypeCall():
            return ValueType("data", type_.func.name_hint, parts)
        case FuncType():
            return ValueType("function", parts=parts)
        case RefType():
            return ValueType("reference", parts=parts)
    assert isinstance(type_, TypeVar), type_
    position = type_vars.index(type_) if type_ in type_vars else -1
    return ValueType("parameter", type_.name_hint, position=position)


def _describe_size(size: Dim) -> int | str | None:
    if isinstance(size, int):
        return size
    usual = None if size is None else tied(size)
    if not (isinstance(usual, Symbol) and usual.is_named):
        return None
    return usual.name if usual is size else LooseName(usual.name)
