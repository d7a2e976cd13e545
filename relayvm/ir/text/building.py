"""Making nodes, which check their types, so that a mistake shows at its place in the text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from relayvm.errors import TypeCheckError
from relayvm.ir.text.scanner import Scanner

_Built = TypeVar("_Built")

# An operator's definition trusts its attributes to be of the kinds that it names.
WRONG_KINDS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)


def build(scanner: Scanner, start: int, make: Callable[..., _Built], *parts: Any) -> _Built:
    try:
        return make(*parts)
    except TypeCheckError as error:
        message = str(error).removesuffix(f"\n  at {scanner.span(start)}")
    except WRONG_KINDS as error:
        message = wrong_kind(error)
    raise scanner.error(message, start, TypeCheckError)


def wrong_kind(error: Exception) -> str:
    return f"an attribute or operand is of the wrong kind: {error}"
