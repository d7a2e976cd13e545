"""Lays a program out as an `.rvm` image."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.serialize import layout
from relayvm.serialize.layout import Section
from relayvm.serialize.opcodes import INVOKE_KERNEL, Kind
from relayvm.serialize.program import (
    Accuracy,
    Entry,
    Function,
    Instruction,
    LooseName,
    Program,
    Variant,
)

_Sections = dict[Section, bytes]
_Row = tuple[int, ...]


def write(program: Program) -> bytes:
    """The image of `program`. Nothing is verified here: the loader does that."""
    return b"".join(pieces_of(program))


def pieces_of(program: Program) -> list[memoryview]:
    """The image in order, with no copy of the constants."""
    pool = _Pool()
    tables = _Tables()
    variants = [tables.variant_sections(variant) for variant in program.variants]
    shared = tables.shared_sections(program, pool)
    sections = [
        (kind, variant, content)
        for variant, group in [(layout.SHARED, shared), *enumerate(variants)]
        for kind, content in group.items()
    ]
    return [memoryview(_head(sections, pool)), *pool.pieces]


def _head(sections: Sequence[tuple[Section, int, bytes]], pool: _Pool) -> bytes:
    """All that comes before the pool: header, directory and sections."""
    start = layout.HEADER_BYTES + len(sections) * layout.SECTION_ROW_BYTES
    directory = []
    body = bytearray()
    for kind, variant, content in sections:
        body += _padding(len(body), layout.WORD_BYTES)
        required, offset = kind < layout.FIRST_OPTIONAL, start + len(body)
        directory.append(layout.SectionRow(kind, variant, required, offset, len(content)))
        body += content
    body += _padding(start + len(body), layout.POOL_ALIGNMENT)

    pool_offset = start + len(body)
    header = layout.Header(
        magic=layout.MAGIC,
        version=layout.VERSION,
        checksum=0,
        file_size=pool_offset + pool.size,
        pool_offset=pool_offset,
        pool_checksum=pool.checksum,
        sections=len(sections),
    )
    checked = _pack(header)[layout.CHECKED_FROM :] + _pack_rows(directory) + body
    header = header._replace(checksum=zlib.crc32(checked))
    return _pack(header)[: layout.CHECKED_FROM] + checked


class _Pool:
    """The constants' bytes, held as views."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.size = 0
        self.checksum = 0
        self._stored: dict[int, list[tuple[int, memoryview]]] = defaultdict(list)

    def add(self, constant: np.ndarray[Any, Any]) -> int:
        """The offset of the constant's bytes. Equal bytes are stored once."""
        dense = np.ascontiguousarray(constant, dtypes.to_numpy(constant.dtype.name))
        content = dense.reshape(-1).view(np.uint8).data
        candidates = self._stored[zlib.crc32(content)]
        for offset, stored in candidates:
            if stored == content:
                return offset
        self._append(memoryview(_padding(self.size, layout.CONSTANT_ALIGNMENT)))
        offset = self.size
        self._append(content)
        candidates.append((offset, content))
        return offset

    def _append(self, piece: memoryview) -> None:
        self.pieces.append(piece)
        self.size += len(piece)
        self.checksum = zlib.crc32(piece, self.checksum)


class _Tables:
    """Turns a program's parts into rows, storing each string, list, symbol and type once."""

    def __init__(self) -> None:
        self._strings: dict[str, int] = {}
        self._symbols: dict[tuple[_Row, int], int] = {}
        self._types: dict[_Row, int] = {}
        self._lists: dict[tuple[int, ...], int] = {}
        self._list_words: list[int] = []

    def variant_sections(self, variant: Variant) -> _Sections:
        functions, sources, launches, formats = [], [], [], []
        code: list[int] = []
        source = None
        for function in variant.functions:
            start = len(code)
            for instruction, words in zip(function.code, _encode(function, start), strict=True):
                if instruction.source != source:
                    source = instruction.source
                    sources.append(self._row(Section.SOURCES, start=len(code), source=source))
                if instruction.opcode is INVOKE_KERNEL:
                    work = instruction.work
                    flops = [word for term in work.flops for word in (len(term), *term)]
                    launches.append(self._row(Section.LAUNCHES, work, start=len(code), flops=flops))
                    if work.format:
                        formats.append(self._row(Section.LAUNCH_FORMATS, work, start=len(code)))
                code += words
            functions.append(self._row(Section.FUNCTIONS, function, start=start, end=len(code)))
        return {
            Section.FUNCTIONS: _pack_rows(functions),
            Section.CODE: _pack(code),
            Section.KERNELS: self._table(Section.KERNELS, variant.kernels),
            Section.FAULTS: self._table(Section.FAULTS, variant.faults),
            Section.SOURCES: _pack_rows(sources),
            Section.MACHINE_CODE: variant.machine_code,
            Section.LAUNCHES: _pack_rows(launches),
            **self._device_sections(variant),
            **self._accuracy_sections(variant.accuracy),
            **({Section.LAUNCH_FORMATS: _pack_rows(formats)} if formats else {}),
        }

    def shared_sections(self, program: Program, pool: _Pool) -> _Sections:
        """Call this last: it closes the tables that all other rows point into."""
        return {
            Section.VARIANTS: self._table(Section.VARIANTS, program.variants),
            Section.CONSTANTS: _pack_rows(
                self._row(Section.CONSTANTS, array, dtype=array.dtype.name, offset=pool.add(array))
                for array in map(np.asarray, program.constants)
            ),
            Section.ENTRIES: _pack_rows(map(self._entry, program.entries)),
            Section.CONSTRUCTORS: self._table(Section.CONSTRUCTORS, program.constructors),
            Section.TYPES: _pack_rows(self._types),
            Section.SYMBOLS: _pack_rows(row for row, _ in self._symbols),
            Section.LISTS: _pack(self._list_words),
            **self._string_sections(),
        }

    def _string_sections(self) -> _Sections:
        rows = []
        text = bytearray()
        for string in self._strings:
            encoded = string.encode(errors="backslashreplace")
            rows.append(self._row(Section.STRINGS, offset=len(text), length=len(encoded)))
            text += encoded + b"\0"
        return {Section.STRINGS: _pack_rows(rows), Section.TEXT: bytes(text)}

    def _device_sections(self, variant: Variant) -> _Sections:
        rows, code = [], b""
        for each in variant.device_code:
            size = len(each.content)
            rows.append(self._row(Section.DEVICE_MODULES, each, offset=len(code), size=size))
            code += each.content + _padding(size, layout.WORD_BYTES)
        sections = {
            Section.DEVICE_MODULES: _pack_rows(rows),
            Section.DEVICE_CODE: code,
            Section.DEVICE_SOURCE: variant.device_source.encode(),
        }
        return sections if rows else {}

    def _accuracy_sections(self, accuracy: Accuracy) -> _Sections:
        tolerance, error = np.array([accuracy.tolerance, accuracy.error], "<f8").view("<i8")
        row = self._row(Section.ACCURACY, accuracy, tolerance=tolerance, error=error)
        layers = self._table(Section.LAYERS, accuracy.layers)
        return (
            {} if accuracy == Accuracy() else {Section.ACCURACY: _pack(row), Section.LAYERS: layers}
        )

    def _entry(self, entry: Entry) -> _Row:
        names, types = [name for name, _ in entry.inputs], [type_ for _, type_ in entry.inputs]
        return self._row(Section.ENTRIES, entry, input_names=names, input_types=types)

    def _table(self, section: Section, parts: Iterable[object]) -> bytes:
        return _pack_rows(self._row(section, part) for part in parts)

    def _row(self, section: Section, part: object = None, **given: object) -> _Row:
        """A column that is not given is the attribute of `part` with the same name."""
        return tuple(
            self._word(letter, given[name] if name in given else getattr(part, name))
            for name, letter in layout.ROWS[section].columns.items()
        )

    def _word(self, letter: str, value: Any) -> int:
        if letter.isupper():
            return self._list(self._word(letter.lower(), item) for item in value)
        match letter:
            case layout.STRING:
                return self._strings.setdefault(value, len(self._strings))
            case layout.DTYPE:
                return dtypes.ALL.index(value)
            case layout.TYPE_KIND:
                return layout.TYPE_KINDS.index(value)
            case layout.TYPE:
                dtype = value.name if value.kind == "tensor" else dtypes.ALL[0]
                row = self._row(Section.TYPES, value, dtype=dtype)
                return self._types.setdefault(row, len(self._types))
            case layout.SIZE if isinstance(value, str):
                row = self._row(Section.SYMBOLS, name=value)
                key = row, id(value) if isinstance(value, LooseName) else 0
                return layout.FIRST_SYMBOL - self._symbols.setdefault(key, len(self._symbols))
            case layout.SIZE if value is None:
                return layout.ANY_SIZE
        return int(value)

    def _list(self, items: Iterable[int]) -> int:
        key = tuple(items)
        if key not in self._lists:
            self._lists[key] = len(self._list_words)
            self._list_words += (len(key), *key)
        return self._lists[key]


def _encode(function: Function, start: int) -> Iterable[list[int]]:
    """Each instruction's words, with labels turned into positions in the code section."""
    starts = list(accumulate(map(_length, function.code), initial=start))
    for instruction in function.code:
        words = [instruction.opcode.number]
        for operand, value in zip(instruction.opcode.operands, instruction.operands, strict=True):
            if isinstance(value, tuple):
                words += (len(value), *value)
            elif operand.kind is Kind.LABEL:
                # A label past the function stays wrong, for the verifier to report.
                words.append(starts[value] if 0 <= value < len(starts) else -1)
            elif operand.kind is Kind.INTEGER and value >= 2**63:
                words.append(value - 2**64)
            else:
                words.append(value)
        yield words


def _length(instruction: Instruction) -> int:
    lists = (value for value in instruction.operands if isinstance(value, tuple))
    return 1 + len(instruction.operands) + sum(map(len, lists))


def _pack(words: Iterable[int]) -> bytes:
    return np.fromiter(words, "<i8").tobytes()


def _pack_rows(rows: Iterable[_Row]) -> bytes:
    return _pack(chain.from_iterable(rows))


def _padding(size: int, alignment: int) -> bytes:
    return bytes(-size % alignment)
