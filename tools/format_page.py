"""Rewrites the generated tables of docs/format.md: `python -m tools.format_page`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from relayvm.serialize import layout
from relayvm.serialize.opcodes import OPCODES, Operand

PAGE = Path(__file__).parents[1] / "docs" / "format.md"


def refresh(page: str) -> str:
    """`page`, with a fresh table after each `<!-- generated: NAME -->`."""
    tables = {"sections": _sections(), "opcodes": _opcodes()}
    marked_table = r"(<!-- generated: (\w+) -->\n)(?:\|.*\n)*"
    return re.sub(marked_table, lambda found: found[1] + tables[found[2]], page)


def _sections() -> str:
    def content(kind: layout.Section) -> str:
        if kind in layout.ROWS:
            columns = layout.ROWS[kind].columns.items()
            return ", ".join(f"`[{n}]`" if letter.isupper() else f"`{n}`" for n, letter in columns)
        return "words" if kind in layout.WORD_SECTIONS else "bytes"

    rows = ((f"{kind:d}", kind.name.lower(), content(kind)) for kind in layout.Section)
    return _table(("kind", "section", "columns"), rows)


def _opcodes() -> str:
    def show(operand: Operand) -> str:
        kind = operand.kind.value
        return f"`{operand.name}:[{kind}]`" if operand.is_list else f"`{operand.name}:{kind}`"

    rows = (
        (str(number), f"`{opcode.name}`", " ".join(map(show, opcode.operands)), opcode.effect)
        for number, opcode in OPCODES.items()
    )
    return _table(("number", "opcode", "operands", "effect"), rows)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


if __name__ == "__main__":
    PAGE.write_text(refresh(PAGE.read_text()))
