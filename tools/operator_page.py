"""Writes docs/operators.md and the operators' stubs: `python -m tools.operator_page`."""

from __future__ import annotations

import importlib
import inspect
from collections import defaultdict
from pathlib import Path

from relayvm.ir.op import all_ops
from relayvm.ops.core.operator import Operator
from tools.operator_stubs import stubs

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"

_INTRODUCTION = """\
# Operators

<!-- Generated from the definitions by `python -m tools.operator_page`. -->

Each signature lists tensor inputs, then attributes after the `;`. An input in `[brackets]` is a
tuple of tensors. Defaults are Python's, and where Relay text has another it follows in parentheses.
A few Python functions keep TVM's order of arguments instead; `help()` shows it.

Negative axes count from the end. Every operator takes sizes that are unknown until run time,
including 0, and an index from data is always checked or clamped. Names that begin with `vm.` are
the compiler's own. To write another, see [Adding an operator](adding-an-operator.md).
"""


def _literal(value: object) -> str:
    return repr(value).replace("'", '"')


def _signature(op: Operator) -> str:
    def attribute(name: str) -> str:
        if name not in op.python_defaults:
            return name
        python, text = op.python_defaults[name], op.defaults[name]
        return f"{name}={_literal(python)}" + (f" ({_literal(text)})" if text != python else "")

    inputs = ", ".join(f"[{x.name}]" if x.is_tuple else x.name for x in op.inputs)
    attributes = "; " + ", ".join(map(attribute, op.attributes)) if op.attributes else ""
    return f"{op.name}({inputs}{attributes})"


def _row(op: Operator) -> str:
    meaning = " ".join((op.__doc__ or "").split()).replace("|", r"\|")
    return f"| `{_signature(op)}` | {meaning} |\n"


def page() -> str:
    families = defaultdict(list)
    for _, op in sorted(all_ops().items()):
        assert isinstance(op, Operator)
        if op.define.__module__.startswith("relayvm.ops."):  # A user's own are not listed.
            families[op.define.__module__].append(op)

    sections = [_INTRODUCTION]
    # The modules of a package such as `nn` come after those that stand alone.
    for module in sorted(families, key=lambda name: (name.count("."), name)):
        title = module.removeprefix("relayvm.ops.").replace(".", ": ").replace("_", " ")
        about = inspect.getdoc(importlib.import_module(module))
        rows = "".join(map(_row, families[module]))
        sections.append(f"## {title}\n\n{about}\n\n| operator | meaning |\n| --- | --- |\n{rows}")
    return "\n".join(sections)


if __name__ == "__main__":
    for path, text in {PAGE: page(), **stubs()}.items():
        path.write_text(text)
