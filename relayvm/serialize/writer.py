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
    Constructor,
    Entry,
    Function,
    Instruction,
    Kernel,
    Program,
    ValueType,
    Variant,
    Work,
)

_Sections = dict[Section, bytes]


def write(program: Program) -> bytes:
    """The image of `program`. Nothing is verified here: the loader does that."""
    pool = _Pool()
    tables = _Tables()
    variants = [tables.variant_sections(variant) for variant in program.variants]
    shared = tables.shared_sections(program, pool)
    sections = [
        (kind, variant, content)
        for variant, group in [(layout.SHARED, shared), *enumerate(variants)]
        for kind, content in group.items()
    ]
    return b"".join([_head(sections, pool), *pool.pieces])


def _head(sections: Sequence[tuple[Section, int, bytes]], pool: _Pool) -> bytes:
    """All that comes before the pool: header, directory and sections."""
    start = layout.row_bytes(layout.Header) + len(sections) * layout.row_bytes(layout.SectionRow)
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
    """The constants' bytes, held as views until the image is joined."""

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
        self._symbols: dict[layout.SymbolRow, int] = {}
        self._types: dict[layout.TypeRow, int] = {}
        self._lists: dict[tuple[int, ...], int] = {}
        self._list_words: list[int] = []

    def variant_sections(self, variant: Variant) -> _Sections:
        functions = []
        code: list[int] = []
        sources: list[layout.SourceRow] = []
        launches: list[layout.LaunchRow] = []
        for function in variant.functions:
            start = len(code)
            for instruction, words in zip(function.code, _encode(function, start), strict=True):
                source = self._string(instruction.source)
                if not sources or sources[-1].source != source:
                    sources.append(layout.SourceRow(len(code), source))
                if instruction.opcode is INVOKE_KERNEL:
                    launches.append(self._launch(len(code), instruction.work))
                code += words
            name = self._string(function.name)
            functions.append(
                layout.FunctionRow(name, function.parameters, function.registers, start, len(code))
            )
        return {
            Section.FUNCTIONS: _pack_rows(functions),
            Section.CODE: _pack(code),
            Section.KERNELS: _pack_rows(map(self._kernel, variant.kernels)),
            Section.FAULTS: _pack_rows(
                layout.FaultRow(self._string(fault.source), self._string(fault.message))
                for fault in variant.faults
            ),
            Section.SOURCES: _pack_rows(sources),
            Section.MACHINE_CODE: variant.machine_code,
            Section.LAUNCHES: _pack_rows(launches),
            **_device_sections(variant),
        }

    def shared_sections(self, program: Program, pool: _Pool) -> _Sections:
        """Call this last: it closes the tables that all other rows point into."""
        return {
            Section.VARIANTS: _pack_rows(map(self._variant, program.variants)),
            Section.CONSTANTS: _pack_rows(self._constant(c, pool) for c in program.constants),
            Section.ENTRIES: _pack_rows(map(self._entry, program.entries)),
            Section.CONSTRUCTORS: _pack_rows(map(self._constructor, program.constructors)),
            Section.TYPES: _pack_rows(self._types),
            Section.SYMBOLS: _pack_rows(self._symbols),
            Section.LISTS: _pack(self._list_words),
            **self._string_sections(),
        }

    def _string_sections(self) -> _Sections:
        rows = []
        text = bytearray()
        for string in self._strings:
            encoded = string.encode(errors="backslashreplace")
            rows.append(layout.StringRow(len(text), len(encoded)))
            text += encoded + b"\0"
        return {Section.STRINGS: _pack_rows(rows), Section.TEXT: bytes(text)}

    def _variant(self, variant: Variant) -> layout.VariantRow:
        return layout.VariantRow(
            target=self._string(variant.target),
            architecture=self._string(variant.architecture),
            features=self._list(map(self._string, variant.features)),
        )

    def _constant(self, constant: np.ndarray[Any, Any], pool: _Pool) -> layout.ConstantRow:
        return layout.ConstantRow(
            dtype=dtypes.ALL.index(constant.dtype.name),
            shape=self._list(constant.shape),
            offset=pool.add(constant),
        )

    def _entry(self, entry: Entry) -> layout.EntryRow:
        return layout.EntryRow(
            name=self._string(entry.name),
            function=entry.function,
            input_names=self._list(self._string(name) for name, _ in entry.inputs),
            input_types=self._list(self._type(type_) for _, type_ in entry.inputs),
            result=self._type(entry.result),
            output_names=self._list(map(self._string, entry.output_names)),
        )

    def _constructor(self, constructor: Constructor) -> layout.ConstructorRow:
        return layout.ConstructorRow(
            name=self._string(constructor.name),
            data_type=self._string(constructor.data_type),
            tag=constructor.tag,
            fields=self._list(map(self._type, constructor.fields)),
        )

    def _kernel(self, kernel: Kernel) -> layout.KernelRow:
        return layout.KernelRow(
            name=self._string(kernel.name),
            offset=kernel.offset,
            arguments=kernel.arguments,
            results=self._list(map(dtypes.ALL.index, kernel.results)),
            device=kernel.device,
        )

    def _launch(self, start: int, work: Work) -> layout.LaunchRow:
        return layout.LaunchRow(
            start=start,
            name=self._string(work.name),
            sources=self._list(map(self._string, work.sources)),
            flops=self._list(word for term in work.flops for word in (len(term), *term)),
        )

    def _type(self, type_: ValueType) -> int:
        row = layout.TypeRow(
            kind=layout.TYPE_KINDS.index(type_.kind),
            name=self._string(type_.name),
            dtype=dtypes.ALL.index(type_.name) if type_.kind == "tensor" else 0,
            parts=self._list(map(self._type, type_.parts)),
            shape=self._list(map(self._size, type_.shape)),
            position=type_.position,
        )
        return self._types.setdefault(row, len(self._types))

    def _size(self, size: int | str | None) -> int:
        if isinstance(size, str):
            row = layout.SymbolRow(self._string(size))
            return layout.FIRST_SYMBOL - self._symbols.setdefault(row, len(self._symbols))
        return layout.ANY_SIZE if size is None else size

    def _string(self, string: str) -> int:
        return self._strings.setdefault(string, len(self._strings))

    def _list(self, items: Iterable[int]) -> int:
        key = tuple(items)
        if key not in self._lists:
            self._lists[key] = len(self._list_words)
            self._list_words += (len(key), *key)
        return self._lists[key]


def _device_sections(variant: Variant) -> _Sections:
    rows, code = [], b""
    for each in variant.device_code:
        place = len(code), len(each.content)
        rows.append(layout.DeviceModuleRow(each.architecture, each.is_ptx, each.driver, *place))
        code += each.content + _padding(len(each.content), layout.WORD_BYTES)
    sections = {
        Section.DEVICE_MODULES: _pack_rows(rows),
        Section.DEVICE_CODE: code,
        Section.DEVICE_SOURCE: variant.device_source.encode(),
    }
    return sections if rows else {}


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


def _pack_rows(rows: Iterable[tuple[int, ...]]) -> bytes:
    return _pack(chain.from_iterable(rows))


def _padding(size: int, alignment: int) -> bytes:
    return bytes(-size % alignment)
