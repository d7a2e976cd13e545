"""The table of rules, by operator name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from relayvm.export.graph import Value
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call
from relayvm.ir.op import Op

Rule: TypeAlias = Callable[..., Value | Sequence[Value] | None]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}
_EXCEPTED: dict[str, str | None] = {}


def exports(*names: str, unless: str | None = None) -> Callable[[_Rule], _Rule]:
    """Registers `rule(scope, result_type, inputs..., attributes...)` for the named operators.

    What it gives is cast to the result's dtype. The rule for a primitive may give None, to leave
    a call that ONNX's operator does not cover to the primitive's definition. A composite is
    expanded before any rule runs, so its rule names in `unless` a dtype that it cannot take.
    """

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        _EXCEPTED.update(dict.fromkeys(names, unless))
        return rule

    return register


def has_rule(call: Call) -> bool:
    assert isinstance(call.op, Op)
    name = call.op.name
    return name in RULES and all(x.dtype != _EXCEPTED[name] for x in flatten(call.args))
