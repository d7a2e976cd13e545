"""Writing any string as a name, and keeping names apart."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Hashable

from relayvm import dtypes
from relayvm.ir.text.literals import NUMBER

# Words that mean something else where a size, type or constructor could stand.
RESERVED = frozenset(
    {
        *("def", "type", "extern", "let", "free_var", "fn", "if", "else", "match", "fatal"),
        *("ref", "ref_read", "ref_write", "True", "False", "_", "meta", "Tensor"),
        *dtypes.ALL,
    }
)
RESERVED_FOR_SIZES = RESERVED | {"None", "nullptr"}

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NUMBER = re.compile(NUMBER)


def quote(text: str) -> str:
    """A JSON string that fits on one line and is safe inside a comment."""
    quoted = json.dumps(text, ensure_ascii=not text.isprintable())
    return quoted.replace("*", r"\u002a") if "/*" in text or "*/" in text else quoted


def spell(name: str, reserved: Container[str] = ()) -> str:
    """`name` as it stands if that reads back as the same name, and else in quotes."""
    is_plain = _IDENTIFIER.fullmatch(name) and name not in reserved and not _NUMBER.fullmatch(name)
    return name if is_plain else quote(name)


class Names:
    """Gives each object a name of its own: its hint, with a number if that is taken."""

    def __init__(self, default: str) -> None:
        self._default = default
        self._given: dict[Hashable, str] = {}
        self._counts: dict[str, int] = {}  # For each name taken, the last number tried after it.

    def get(self, key: Hashable, hint: str) -> str:
        if key not in self._given:
            name = stem = hint or self._default
            while name in self._counts:
                self._counts[stem] += 1
                name = f"{stem}{'_' * stem[-1].isdigit()}{self._counts[stem]}"
            self._given[key], self._counts[name] = name, 0
        return self._given[key]

    def is_taken(self, name: str) -> bool:
        return name in self._counts
