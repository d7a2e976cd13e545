"""Places in an executable's bytecode: finding them by name, and showing them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from relayvm._text import one_line, some
from relayvm.debug.text import Table, Text, matcher
from relayvm.errors import InputError
from relayvm.serialize.disassembler import Listing
from relayvm.serialize.opcodes import GOTO, INVOKE_KERNEL, Kind
from relayvm.serialize.program import Function, Instruction
from relayvm.vm import Executable

_PLACE_IN_TEXT = re.compile(r"(.*:[0-9]+):[0-9]+", re.DOTALL)


class Stop(NamedTuple):
    function: str
    instruction: int

    def __str__(self) -> str:
        return f"@{one_line(self.function)}:{self.instruction}"


class Bytecode:
    def __init__(self, exe: Executable) -> None:
        [variant] = exe._program.variants
        self.functions = {function.name: function for function in variant.functions}
        self._listing = Listing(exe._program, variant)

    def function(self, name: str) -> Function:
        if name not in self.functions:
            known = some([f"@{each}" for each in self.functions], 10)
            raise InputError(f"there is no function @{one_line(name)}; there are {known}")
        return self.functions[name]

    def text(self, function: str) -> Text:
        return Text(self._listing.function(self.function(function)))

    def line(self, stop: Stop) -> str:
        return self._listing.instruction(self._at(stop))

    def table(self, stops: Sequence[tuple[str, int]]) -> Table:
        found = [(stop, self._at(stop)) for stop in map(Stop._make, stops)]
        return Table((str(stop), each.opcode.name, each.source) for stop, each in found)

    def registers_read(self, stop: Stop) -> list[int]:
        instruction, found = self._at(stop), list[int]()
        for operand, value in zip(instruction.opcode.operands, instruction.operands, strict=True):
            if operand.kind is Kind.READS:
                found += value if isinstance(value, tuple) else [value]
        return list(dict.fromkeys(found))

    def numbered(self, function: str, number: int) -> Stop:
        count = len(self.function(function).code)
        if not 0 <= number < count:
            raise InputError(f"@{one_line(function)} has the instructions 0 to {count - 1}")
        return Stop(function, number)

    def find(self, name: str) -> list[Stop]:
        """Where `@f`, `@f:12` or a node or line is. A part of a name finds all that have it."""
        if name.startswith("@"):
            match = name[1:] not in self.functions and re.fullmatch(r"@(.*):([0-9]{1,9})", name)
            return [self.numbered(match[1], int(match[2])) if match else self._top(name[1:])]

        def is_exact(source: str) -> bool:
            place = _PLACE_IN_TEXT.fullmatch(source)
            forms = (source, place[1]) if place else ()
            return source == name or any(f"/{form}".endswith(f"/{name}") for form in forms)

        # Line 1 of a file is no part of its line 12.
        is_line = re.search(r":[0-9]+$", name)
        if stops := self._where(is_exact) or (not is_line and self._where(matcher(name))):
            return stops
        raise InputError(
            f'no instruction comes from "{one_line(name)}": there is no such node or line, or it '
            "was compiled away; a function is written @name"
        )

    def sources(self) -> list[str]:
        """Every name that `find` knows."""
        every = (x for f in self.functions.values() for i in f.code for x in _sources(i))
        return list(dict.fromkeys(every))

    def _top(self, function: str) -> Stop:
        """Where each call begins. For a loop, that is just after its invariant instructions."""
        code = enumerate(self.function(function).code)
        jumps = ((n, each.operands[0]) for n, each in code if each.opcode is GOTO)
        tops = (label for n, label in jumps if isinstance(label, int) and label <= n)
        return Stop(function, min(tops, default=0))

    def _where(self, fits: Callable[[str], object]) -> list[Stop]:
        """A node's kernels or, if it has none, the start of each run of its instructions."""
        found: dict[str, list[Stop]] = {}
        for function in self.functions.values():
            for number, instruction in enumerate(function.code):
                for source in filter(fits, _sources(instruction)):
                    found.setdefault(source, []).append(Stop(function.name, number))
        chosen: set[Stop] = set()
        for stops in found.values():
            kernels = [stop for stop in stops if self._at(stop).opcode is INVOKE_KERNEL]
            following = {Stop(name, number + 1) for name, number in stops}
            chosen.update(kernels or set(stops) - following)
        return sorted(chosen)

    def _at(self, stop: Stop) -> Instruction:
        return self.functions[stop.function].code[stop.instruction]


def _sources(instruction: Instruction) -> Iterator[str]:
    yield from instruction.work.sources
    if source := instruction.source:
        yield source[len('node "') : -1] if source.startswith('node "') else source
