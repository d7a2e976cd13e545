"""Shapes, sizes, times and tables, as the commands print them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from relayvm._text import aligned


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
    for line in aligned(rows):
        print(line)
