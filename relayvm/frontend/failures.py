"""How importers word their failures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from relayvm.errors import Error, TypeCheckError, UnsupportedError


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


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """A context for importing a framework, which names the extra to install if it is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f'this model needs {error.name}: install relayvm with its extra "{extra}"'
        ) from error
