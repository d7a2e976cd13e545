"""What an operator needs of its sizes. Whatever cannot be proven is checked at run time."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.sizes import Size


@dataclass(frozen=True)
class Requirement:
    condition: Size
    message: str  # Continues the operator's name. Each `{}` quotes a detail.
    details: tuple[Size, ...]


# Ambient, so that a definition can state a requirement from any helper without handing it back.
_collected: ContextVar[list[Requirement]] = ContextVar("requirements")


@contextmanager
def collect_requirements() -> Iterator[list[Requirement]]:
    found: list[Requirement] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)


def require(condition: Size, message: str, *details: Size) -> None:
    """State a condition, in a definition itself rather than in its function of the index."""
    proof = sizes.prove(condition)
    if proof is False:
        raise TypeCheckError(message.format(*details))
    if proof is None:
        _collected.get().append(Requirement(condition, message, details))


def require_choice(value: str, choices: Collection[str], what: str) -> None:
    if value not in choices:
        raise TypeCheckError(f'takes a {what} among {", ".join(choices)}, but got "{value}"')


def require_multiple(size: Size, factor: Size, message: str) -> None:
    """Require that `factor` divides `size`. `message` may quote `size`, and then `factor`."""
    require(sizes.equal(size % factor, 0), message, *(size, factor)[: message.count("{}")])


def same_size(a: Size, b: Size, what: str) -> Size:
    """Require two sizes to be equal, and return the simpler."""
    require(sizes.equal(a, b), f"needs equal {what}, but got {{}} and {{}}", a, b)
    return b if isinstance(b, int) else a
