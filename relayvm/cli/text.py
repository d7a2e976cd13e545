"""Plain text for the terminal. Nothing here reads a user's name as markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_LONGEST_NAME = 200


def printable(text: str) -> str:
    """Spells out control characters, with which a name could redraw the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{_shortened(name)}"' for name in names) or "none"


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."


def tensor_text(dtype: str, shape: Sequence[int | str | None]) -> str:
    return f"{dtype}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def bytes_text(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def seconds_text(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.2f} us"


def print_table(rows: Iterable[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
