"""The difference between two modules, without the noise of renumbered names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from relayvm.debug.text import Text
from relayvm.ir.expr import Constant
from relayvm.ir.module import IRModule, format_module

# The names that the printer counts out. Removing one step renumbers all that follow.
_NUMBERED = re.compile(r"%[0-9]+\b|%v[0-9]*\b|%p[0-9_]+\b|[$~][a-z]+[0-9]*\b")
_CONTEXT = 1


def module_diff(old: IRModule, new: IRModule, labels: Sequence[str]) -> Text:
    constants: dict[Constant, int] = {}
    before, after = (
        format_module(module, header=False, metadata=False, constants=constants).splitlines()
        for module in (old, new)
    )
    lines = []
    matcher = SequenceMatcher(None, _renumbered(before, after), after, autojunk=False)
    for group in matcher.get_grouped_opcodes(_CONTEXT):
        (_, start, _, new_start, _), (_, _, end, _, new_end) = group[0], group[-1]
        lines.append(f"@@ -{start + 1},{end - start} +{new_start + 1},{new_end - new_start} @@")
        for kind, i, j, k, m in group:
            if kind != "equal":
                lines += ["-" + line for line in before[i:j]]
            lines += [(" " if kind == "equal" else "+") + line for line in after[k:m]]
    heading = [f"--- {labels[0]}", f"+++ {labels[1]}"]
    return Text("\n".join(heading + lines) if lines else "(no difference)", "diff")


def _renumbered(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """`before`, in which each numbered name is the one that `after` gives the same step."""
    old, new = ([_NUMBERED.sub("%", line) for line in lines] for lines in (before, after))
    partners = _partners(old, new)
    lines, names = [], dict[str, str]()
    for position, line in enumerate(before):
        if line.startswith("def "):
            names.clear()
        # A name first appears where it is defined, and stands for nothing if that line is gone.
        theirs = iter(_NUMBERED.findall(after[partners[position]] if position in partners else ""))
        for name in _NUMBERED.findall(line):
            names.setdefault(name, next(theirs, "%?"))
        lines.append(_NUMBERED.sub(lambda found: names[found[0]], line))
    return lines


def _partners(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Which lines match. Equal ends are set aside, since repeated lines slow the matcher down."""
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    found = SequenceMatcher(None, *middles, autojunk=False).get_matching_blocks()
    runs = [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    runs += ((head + i, head + j, size) for i, j, size in found)
    return {i + n: j + n for i, j, size in runs for n in range(size)}


def _common_length(a: Sequence[str], b: Sequence[str]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((n for n, (x, y) in pairs if x != y), min(len(a), len(b)))
