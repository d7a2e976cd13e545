"""The data types and functions of `sequences.rly`, which a module gets if it uses them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources

from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder, bundle
from relayvm.ir.adt import Constructor
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Var
from relayvm.ir.library import Prelude
from relayvm.ir.module import IRModule
from relayvm.ir.text.parser import parse
from relayvm.ir.traversal import post_order
from relayvm.ir.types import GlobalTypeVar, Type, TypeCall, walk_type

LIST, OPTION, SEQUENCE = GlobalTypeVar("List"), GlobalTypeVar("Option"), GlobalTypeVar("Sequence")


@cache
def _library() -> IRModule:
    prelude = Prelude().mod
    types = IRModule(None, {header: prelude[header] for header in (LIST, OPTION)})
    source = resources.files(__package__).joinpath("sequences.rly").read_text()
    return parse(source, "sequences.rly", types)


def call(name: str, *args: Expr) -> Expr:
    return Call(GlobalVar(name, _library()[name].checked_type), args)


def constructor(name: str) -> Constructor:
    return _library().get_constructor(name)


def is_of(type_: Type, container: GlobalTypeVar) -> bool:
    return isinstance(type_, TypeCall) and type_.func == container


def content(type_: Type, container: GlobalTypeVar) -> Type:
    """The type of what a list, an option or a sequence holds."""
    if not is_of(type_, container):
        raise TypeCheckError(f"expected {container.name_hint}[...], but got {type_}")
    return type_.parts()[0]


def from_caller(value: Expr) -> Expr:
    """An input in the form that the model works on: a list becomes a sequence."""
    return _converted(value, LIST, "sequence_of_list", "sequence_of_optional_list")


def for_caller(value: Expr) -> Expr:
    return _converted(value, SEQUENCE, "list_of_sequence", "list_of_optional_sequence")


def _converted(value: Expr, source: GlobalTypeVar, plain: str, optional: str) -> Expr:
    type_ = value.checked_type
    if is_of(type_, OPTION) and is_of(content(type_, OPTION), source):
        return call(optional, value)
    return call(plain, value) if is_of(type_, source) else value


def link(
    block: Builder, params: Sequence[Var], names: Iterable[str], outputs: Sequence[Expr]
) -> IRModule:
    """A module whose `main` is the block, with what that needs from the library."""
    main = Function(params, block.finish(bundle(outputs)), attrs={"output_names": tuple(names)})
    functions, pending, has_data = {"main": main}, [main], False
    while pending:
        for node in post_order(pending.pop()):
            has_data = has_data or any(
                isinstance(t, TypeCall) for t in walk_type(node.checked_type)
            )
            if isinstance(node, GlobalVar) and node.name_hint not in functions:
                functions[node.name_hint] = _library()[node]
                pending.append(_library()[node])
    return IRModule(functions, _library().data_types if has_data else None)
