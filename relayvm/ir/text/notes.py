"""Reading the comments that printers put after an expression: `/* ty=... span=... */`."""

from __future__ import annotations

import json
import re

import numpy as np

from relayvm import dtypes
from relayvm.ir.expr import Constant, Expr, Span, Var
from relayvm.ir.text.scanner import STRING, Scanner
from relayvm.ir.text.type_parser import TypeParser
from relayvm.ir.types import TensorType, Type

_TYPE_NOTE = re.compile(r"\s*/\*\s*ty=")
# Only the first span= outside a string is tried, which keeps a long comment from taking long.
_SPAN_NOTE = re.compile(rf' */\*(?>(?:[^"\n]|{STRING})*?span=)(?:({STRING})|(.*?):0:0)\s*\*/')


class Notes:
    """Reads the types and spans in comments, each from the one after what has just been read."""

    def __init__(self, scanner: Scanner, types: TypeParser) -> None:
        self._scanner, self._types = scanner, types

    def type(self) -> Type | None:
        scanner, gap = self._scanner, self._scanner.gap
        note = _TYPE_NOTE.match(scanner.source, gap, scanner.start)
        if note is None:
            return None
        scanner.jump(note.end())
        type_ = self._types.type()
        scanner.jump(gap)
        return type_

    def span(self, start: int) -> Span:
        """The source node that the comment names, or else the place `start`."""
        scanner = self._scanner
        note = _SPAN_NOTE.match(scanner.source, scanner.gap, scanner.start)
        if note is None:
            return scanner.span(start)
        try:
            return Span(json.loads(note[1]) if note[1] else note[2])
        except ValueError:
            return scanner.span(start)

    def stand_in(self, name: str, start: int) -> Expr:
        """What replaces a constant whose data is lost: the elements in its type, or a variable."""
        scanner = self._scanner
        type_, span = self.type(), scanner.span(start)
        if not isinstance(type_, TensorType):
            raise scanner.error(
                "this constant has neither data in a #[metadata] section nor a ty= comment; "
                "write the text with mod.astext(), or pass init_meta_table",
                start,
            )
        if type_.values is None or not all(isinstance(value, int) for value in type_.values):
            return Var(name, type_, span)
        try:
            data = np.array(type_.values, dtypes.to_numpy(type_.dtype))
            return Constant(data.reshape(type_.concrete_shape), span)
        except (OverflowError, ValueError) as error:
            raise scanner.error(f"no constant has the type {type_}: {error}", start) from None
