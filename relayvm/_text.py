"""Users' names as plain text that cannot drive or flood a terminal, and tables of such text."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

_NOT_PLAIN = re.compile(r"[^\n -~]")
_MAX_QUOTED_WIDTH = 200
_MIN_COLUMN_WIDTH = 20


def escaped(text: str) -> str:
    """`text` with its control characters spelled out, except for line breaks."""
    return _NOT_PLAIN.sub(lambda c: c[0] if c[0].isprintable() else repr(c[0])[1:-1], text)


def one_line(text: str) -> str:
    return escaped(text).replace("\n", r"\n")


def clipped(text: str, width: int) -> str:
    """Cuts the middle out of a long text, since a model's names tend to share their beginnings."""
    start = (width - 3) // 2
    return text if len(text) <= width else f"{text[:start]}...{text[start + 3 - width :]}"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{clipped(name, _MAX_QUOTED_WIDTH)}"' for name in names) or "none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Sequence[Any], limit: int, show: Callable[[Any], str] = one_line) -> str:
    """The first `limit` items, and a count of the others."""
    listed = ", ".join(map(show, items[:limit]))
    return f"{listed} and {len(items) - limit:,} more" if len(items) > limit else listed


def aligned(rows: Iterable[Sequence[str]], right: Container[int] = (), fit: int = 0) -> list[str]:
    """A table's lines. The columns at the positions `right` hold numbers.

    With `fit`, the widest columns are clipped until a line has at most that many characters.
    """
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if limit := fit:
        while limit > _MIN_COLUMN_WIDTH and sum(min(width, limit) + 2 for width in widths) > fit:
            limit -= 1
        widths = [min(width, limit) for width in widths]

    def padded(position: int, cell: str) -> str:
        pad = str.rjust if position in right else str.ljust
        return pad(clipped(cell, widths[position]), widths[position])

    return ["  ".join(map(padded, range(len(row)), row)).rstrip() for row in cells]
