"""The stubs of the operators' Python functions, which `python -m tools.operator_page` writes."""

from __future__ import annotations

import importlib
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from relayvm.compat import operators
from relayvm.ir.op import all_ops
from relayvm.ops.core.operator import Operator

_PACKAGE = Path(__file__).parents[1] / "relayvm"
_PREFIXES = {"_operators": ""} | {
    x: f"{x}." for x in ("annotation", "image", "nn", "qnn", "vision")
}
_WIDTH = 100

_HEADING = "# Generated from the definitions by `python -m tools.operator_page`.\n"
_HOMES = {
    "Any": "typing",
    "Sequence": "collections.abc",
    "Device": "relayvm.target",
    "Expr": "relayvm.ir.expr",
    "Operand": operators.__name__,
    "Shape": operators.__name__,
    "Size": "relayvm.sizes",
    "TupleWrapper": "relayvm.compat.builders",
}


def stubs() -> dict[Path, str]:
    return {_PACKAGE / f"{module}.pyi": _stub(module) for module in _PREFIXES}


def _stub(module_name: str) -> str:
    module = importlib.import_module(f"relayvm.{module_name}")
    imports: dict[str, set[str]] = defaultdict(set)
    re_exports, definitions = [], []
    for name in dir(module):
        function, op = getattr(module, name), all_ops().get(_PREFIXES[module_name] + name)
        if function is module:
            imports["relayvm"].add(module_name)
            definitions.append(f"{name} = {module_name}")
        elif function is getattr(operators, name, None):
            re_exports.append(f"from {operators.__name__} import {name} as {name}")
        elif op is None or _is_built_in(op):
            params, result = _annotated(function, op)
            definitions.append(_definition(name, params, result, inspect.getdoc(function)))
            for word in re.findall(r'(?<!")\b[A-Z][a-z]\w+', " ".join([*params, result])):
                if word not in ("None", "True", "False"):
                    imports[_HOMES.get(word) or _home_of_alias(word)].add(word)
    lines = [f"from {home} import {', '.join(sorted(imports[home]))}" for home in sorted(imports)]
    return "\n".join([_HEADING, *lines, *re_exports, "", *definitions, ""])


def _is_built_in(op: object) -> bool:
    return isinstance(op, Operator) and op.define.__module__.startswith("relayvm.ops.")


def _home_of_alias(name: str) -> str:
    modules = [module for key, module in sys.modules.items() if key.startswith("relayvm.ops.")]
    [home] = [module for module in modules if name in inspect.get_annotations(module)]
    return home.__name__


def _annotated(function: Callable[..., Any], op: object) -> tuple[list[str], str]:
    """The parameters as text, and the type of the result."""
    signature = inspect.signature(function)
    types = dict(_types(op)) if isinstance(op, Operator) else function.__annotations__
    params = []
    for name, param in signature.parameters.items():
        default = "" if param.default is param.empty else f" = {param.default!r}".replace("'", '"')
        params.append(f"{name}: {types[name]}{default}")
    return params, types["return"]


def _types(op: Operator) -> Iterator[tuple[str, str]]:
    """The definition's annotations, widened to all that `operators.build` takes."""
    stated = {name: parameter.annotation for name, parameter in op.parameters.items()}
    dynamic = all_ops().get(f"dyn.{op.name}")
    computed = {x.name for x in dynamic.inputs} if isinstance(dynamic, Operator) else set()
    for input_ in op.inputs:
        yield input_.name, "Sequence[Expr] | Expr" if input_.is_tuple else "Operand"
    for name in op.attributes:
        if name in operators.LONE_SIZES:
            yield name, "Shape | None" if stated[name].endswith("None") else "Shape"
        elif name in computed or (name == "axis" and "axes" in computed):
            yield name, f"Expr | {stated[name]}"
        else:
            yield name, "Device | str" if name.endswith("virtual_device") else stated[name]
    if op.define.__annotations__["return"].startswith(("list", "tuple")):
        yield "return", "TupleWrapper"
    else:  # The attributes of some, such as `topk`, decide whether there are several results.
        yield "return", "Any" if op.name in operators.RESULT_COUNTS else "Expr"


def _definition(name: str, params: list[str], result: str, doc: str | None) -> str:
    text = f"def {name}(" + ",\n".join(params) + f") -> {result}:" + ("" if doc else " ...")
    head = _filled(text.split("\n"), "", " " * 8)
    return head + "\n" + _filled(f'"""{doc}"""'.split(), " " * 4, " " * 4) if doc else head


def _filled(pieces: list[str], first_indent: str, indent: str) -> str:
    """The pieces with spaces between them, on as many lines as they need."""
    lines = [first_indent + pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) < _WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(indent + piece)
    return "\n".join(lines)
