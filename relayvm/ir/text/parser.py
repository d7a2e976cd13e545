"""Reading Relay text: whole modules, and lone expressions."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from relayvm._floats import default_floats
from relayvm.errors import ParseError, TypeCheckError
from relayvm.ir.adt import Constructor, TypeData
from relayvm.ir.collector import collector_paused
from relayvm.ir.expr import Expr, Function
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.text import dumps
from relayvm.ir.text.building import WRONG_KINDS, wrong_kind
from relayvm.ir.text.expr_parser import ExprParser
from relayvm.ir.text.metadata import read_metadata
from relayvm.ir.text.names import RESERVED, quote
from relayvm.ir.text.printer import VERSION, format_constructor
from relayvm.ir.text.scanner import Scanner
from relayvm.ir.text.type_parser import TypeParser
from relayvm.ir.types import TOO_DEEP, GlobalTypeVar


@default_floats()
def parse(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: Mapping[str, Sequence[Any]] | None = None,
) -> IRModule:
    """The typed module that Relay text defines. A lone expression becomes its `main`.

    The text may use the definitions of `init_module`, and the result holds them too. The entries
    of `init_meta_table` follow those of the text's own metadata.
    """
    with collector_paused():
        return _Parser(source, source_name, init_module, init_meta_table).module()


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    """TVM's older name for `parse`."""
    return parse(source, source_name)


def parse_file(path: str | os.PathLike[str]) -> IRModule:
    try:
        source = Path(path).read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise ParseError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from None
    return parse(source, os.fspath(path))


@default_floats()
def parse_expr(source: str, init_module: IRModule | None = None) -> Expr:
    """One expression, typed only as far as its annotations reach.

    It may use the constructors of `init_module`.
    """
    return _Parser(source, "from_string", init_module, None).expression()


class _Parser:
    def __init__(
        self,
        source: str,
        source_name: str,
        init_module: IRModule | None,
        init_meta_table: Mapping[str, Sequence[Any]] | None,
    ) -> None:
        if not isinstance(source, str):
            raise ParseError(f"Relay text must be a str, but got {type(source).__name__}")
        self._scanner = Scanner(source, source_name)
        table = self._metadata()
        for key, objects in (init_meta_table or {}).items():
            table[key] = [*table.get(key, ()), *objects]
        self._types = TypeParser(self._scanner, table)
        self._exprs = ExprParser(self._scanner, self._types)

        self._given = IRModule() if init_module is None else init_module
        self._functions: dict[str, Function] = {}
        self._data_types = dict(self._given.data_types)
        self._attrs = dict(self._given.attrs)
        for data in self._data_types.values():
            for constructor in data.constructors:
                self._add_constructor(format_constructor(constructor), constructor)
        self._headers()

    def module(self) -> IRModule:
        scanner = self._scanner
        while scanner.kind != "end":
            self._types.begin_definition()
            if scanner.text == "def":
                self._function()
            elif scanner.text in ("type", "extern"):
                self._data_type()
            elif self._functions:
                raise scanner.unexpected("def or type")
            else:
                self._functions["main"] = self._lone_main()
        self._check_names()

        functions = self._functions
        if weights := self._exprs.lost_weights:
            functions = dumps.pass_as_parameters(functions, weights)
            dumps.warn_of_lost_weights(weights, scanner.source_name)
        module = IRModule(self._given.definitions | functions, self._data_types, self._attrs)
        try:
            return infer_types(module)
        except TypeCheckError as error:
            raise TypeCheckError(scanner.with_caret(str(error))) from None
        except WRONG_KINDS as error:
            raise TypeCheckError(f"{scanner.source_name}: {wrong_kind(error)}") from error
        except RecursionError:  # A type that inference is still solving has no measure yet.
            raise TypeCheckError(f"{scanner.source_name}: {TOO_DEEP}") from None

    def expression(self) -> Expr:
        expr = self._last_expression()
        if weights := self._exprs.lost_weights:
            dumps.warn_of_lost_weights(weights, self._scanner.source_name)
            if isinstance(expr, Function):
                return dumps.pass_as_parameters({"": expr}, weights)[""]
        return expr

    def _last_expression(self) -> Expr:
        expr = self._exprs.block()
        if self._scanner.kind != "end":
            raise self._scanner.unexpected("';' or the end of the text")
        return expr

    def _lone_main(self) -> Function:
        expr = self._last_expression()
        if isinstance(expr, Function):
            return expr
        return Function(self._exprs.declared_free, expr)

    def _metadata(self) -> dict[str, list[Any]]:
        scanner = self._scanner
        try:
            return {} if scanner.metadata_start is None else read_metadata(scanner.metadata)
        except ValueError as error:
            message = f"this metadata cannot be read: {error}"
            raise scanner.error(message, scanner.metadata_start) from None

    def _headers(self) -> None:
        scanner = self._scanner
        if scanner.kind == "end":
            raise scanner.error("this text is empty")
        while scanner.accept("#"):
            scanner.expect("[")
            if scanner.accept("attributes"):
                attrs: dict[str, Any] = {}
                for _ in scanner.items("(", ")"):
                    self._types.attribute(attrs)
                self._attrs |= dumps.without_tvm_objects(attrs)
            else:
                scanner.expect("version")
                scanner.expect("=")
                if not scanner.accept(quote(VERSION)):
                    raise scanner.unexpected(f'version "{VERSION}", which this release reads')
            scanner.expect("]")

    def _function(self) -> None:
        scanner, start = self._scanner, self._scanner.start
        scanner.advance()
        if scanner.kind != "global":
            raise scanner.unexpected("a function's name, such as @main")
        name = scanner.unquoted("@")
        if name in self._functions or name in self._given.definitions:
            raise scanner.error(f"@{name} is already defined", start)
        self._functions[name] = self._exprs.function(start)

    def _data_type(self) -> None:
        scanner, start = self._scanner, self._scanner.start
        is_extern = scanner.accept("extern")
        scanner.expect("type")
        if scanner.text in RESERVED:
            raise scanner.unexpected("a name for the type")
        header = GlobalTypeVar(scanner.name("a name for the type"))
        if header.name_hint in self._data_types:
            raise scanner.error(f"the type {header.name_hint} is already defined", start)
        with self._types.type_params() as params:
            items = scanner.items("{", "}") if scanner.text == "{" and not is_extern else ()
            constructors = [self._constructor(header) for _ in items]
        self._data_types[header.name_hint] = TypeData(header, params, constructors)

    def _constructor(self, header: GlobalTypeVar) -> Constructor:
        scanner, start = self._scanner, self._scanner.start
        if scanner.text in RESERVED:
            raise scanner.unexpected("a name for the constructor")
        spelling, name = self._exprs.patterns.constructor_name()
        if other := self._exprs.patterns.constructors.get(quote(name)):
            raise scanner.error(f"{other.belong_to.name_hint} already has a {spelling}", start)
        fields = self._types.types("(", ")") if scanner.text == "(" else []
        return self._add_constructor(spelling, Constructor(name, fields, header))

    def _add_constructor(self, spelling: str, constructor: Constructor) -> Constructor:
        table = self._exprs.patterns.constructors
        table[spelling] = table[quote(constructor.name_hint)] = constructor
        return constructor

    def _check_names(self) -> None:
        """Check that names are defined. This comes last, as a use may precede its definition."""
        for name, position in self._exprs.global_uses.items():
            if name not in self._functions and name not in self._given.definitions:
                raise self._scanner.error(f"@{name} is not defined", position)
        for (name, count), position in self._types.data_type_uses.items():
            if name not in self._data_types:
                raise self._scanner.error(f"there is no type named {name}", position)
            if count != (needed := len(self._data_types[name].type_vars)):
                message = f"{name} takes {needed} type arguments, but got {count}"
                raise self._scanner.error(message, position)
