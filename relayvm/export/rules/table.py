"""The table of rules, by operator name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from relayvm.export.graph import Value

Rule: TypeAlias = Callable[..., Value | Sequence[Value] | None]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}


def exports(*names: str) -> Callable[[_Rule], _Rule]:
    """Registers `rule(scope, result_type, inputs..., attributes...)` for the named operators.

    What it gives is cast to the result's dtype. The rule for a primitive may give None, to leave
    a call that ONNX's operator does not cover to the primitive's definition.
    """

    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register
