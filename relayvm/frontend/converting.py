"""What the importers' converters share: what they are given, and how their failures read."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeAlias, TypeVar

from relayvm.errors import Error, ParseError, TypeCheckError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.ir.expr import Expr

Outputs: TypeAlias = Expr | Sequence[Expr | None]
_Graph = TypeVar("_Graph")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Runnable(Generic[_Graph]):
    """A graph-valued attribute. `run(inputs)` adds its steps to the block and gives its outputs."""

    graph: _Graph
    run: Callable[[Sequence[Expr]], list[Expr]]


class AttributeGroup:
    """The base of a dataclass whose fields are attributes that several operators share.

    A keyword-only parameter of such a type stands for all of them, and gets them as one value.
    """


class BaseConverter(Generic[_Result]):
    """A function that asks for its context before the `/`, and for attributes after the `*`."""

    def __init__(self, function: Callable[..., _Result]) -> None:
        self.function, self.signature = function, inspect.signature(function)
        found = self.signature.parameters.values()
        self._context = [p.name for p in found if p.kind is p.POSITIONAL_ONLY]
        self._groups: dict[str, type] = {}
        self.attributes: dict[str, inspect.Parameter] = {}
        for parameter in (p for p in found if p.kind is p.KEYWORD_ONLY):
            kind = function.__globals__.get(parameter.annotation)
            if isinstance(kind, type) and issubclass(kind, AttributeGroup):
                self._groups[parameter.name] = kind
                self.attributes |= inspect.signature(kind).parameters
            else:
                self.attributes[parameter.name] = parameter

    def context(self, block: Builder, node: object) -> list[object]:
        return [{"block": block, "node": node}[name] for name in self._context]

    def keywords(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments, from a node's attributes."""
        for name, parameter in self.attributes.items():
            if name not in given and parameter.default is parameter.empty:
                raise ParseError(f"the attribute {name} is missing")
        found = {name: given[name] for name in self.attributes if name in given}
        for name, group in self._groups.items():
            members = {field.name for field in fields(group)} & found.keys()
            found[name] = group(**{member: found.pop(member) for member in members})
        return found


def import_all(package: str) -> None:
    """Converters register themselves as their modules are imported."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


@contextmanager
def blaming(node: str, operator: str) -> Iterator[None]:
    """Makes any failure name the innermost node that it came from."""
    place = f'\n  at node "{node}" ({operator})'
    try:
        yield
    except Error as error:
        if "\n  at node " in str(error):
            raise
        raise type(error)(f"{error}{place}") from None
    except (ArithmeticError, LookupError, ValueError) as error:
        raise TypeCheckError(f"its inputs and attributes do not fit: {error}{place}") from error


def refuse_operators(nodes: Mapping[str, Sequence[str]], notes: Mapping[str, str] = {}) -> None:
    """Fail if there are any. `nodes` has the names of each operator's nodes."""
    if not nodes:
        return
    lines = []
    for operator, (first, *others) in sorted(nodes.items()):
        more = f" and {len(others)} more" if others else ""
        note = f" ({notes[operator]})" if operator in notes else ""
        lines.append(f'{operator}, at node "{first}"{more}{note}')
    count = "an operator that is" if len(nodes) == 1 else f"{len(nodes)} operators that are"
    raise UnsupportedError("\n  ".join([f"the model uses {count} not supported:", *lines]))
