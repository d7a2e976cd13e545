"""Reads an image's tables back into a program."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar, cast

import numpy as np

from relayvm import dtypes
from relayvm.errors import FormatError
from relayvm.serialize import layout
from relayvm.serialize.layout import Section
from relayvm.serialize.opcodes import OPCODES, Kind, Opcode
from relayvm.serialize.program import (
    Constructor,
    DeviceCode,
    Entry,
    Fault,
    Function,
    Instruction,
    Kernel,
    Program,
    ValueType,
    Variant,
    Work,
)

_Row = TypeVar("_Row")


def read(image: bytes | memoryview) -> Program:
    """The program in `image`, for any processor. Its constants are views of `image`."""
    view = memoryview(image)
    _check_container(view)
    try:
        return Reader(view).program()
    except (LookupError, TypeError, ValueError, struct.error) as error:
        raise FormatError(f"the executable's tables are malformed: {error}") from error


def _check_container(image: memoryview) -> None:
    size = layout.row_bytes(layout.Header)
    header = layout.Header(*_words(memoryview(bytes(image[:size]).ljust(size, b"\0"))))
    if header.magic != layout.MAGIC:
        raise FormatError("this is not a relayvm executable")
    if header.version != layout.VERSION:
        raise FormatError(f"the executable has format version {header.version}, which is unknown")
    if (
        header.file_size != len(image)
        or header.checksum != zlib.crc32(image[layout.CHECKED_FROM : header.pool_offset])
        or header.pool_checksum != zlib.crc32(image[header.pool_offset :])
    ):
        raise FormatError("the executable is truncated or damaged")


class Reader:
    """Decodes the parts of an image that are asked for. It trusts the image."""

    def __init__(self, image: memoryview) -> None:
        directory = layout.row_bytes(layout.Header)
        header = layout.Header(*_words(image[:directory]))
        end = directory + header.sections * layout.row_bytes(layout.SectionRow)
        self._pool = image[header.pool_offset :]
        self._sections = {
            (row.kind, row.variant): image[row.offset : row.offset + row.size]
            for row in _rows(image[directory:end], layout.SectionRow)
        }
        self._lists = _words(self._section(Section.LISTS))
        self._strings = self._table(Section.STRINGS, layout.StringRow)

    def program(self) -> Program:
        count = len(self._table(Section.VARIANTS, layout.VariantRow))
        variants = tuple(map(self.variant, range(count)))
        return Program(self.entries, self.constructors, self.constants, variants)

    @cached_property
    def types(self) -> tuple[ValueType, ...]:
        symbols = self._table(Section.SYMBOLS, layout.SymbolRow)

        def size(word: int) -> int | str | None:
            if word <= layout.FIRST_SYMBOL:
                return self._string(symbols[layout.FIRST_SYMBOL - word].name)
            return None if word == layout.ANY_SIZE else word

        types: list[ValueType] = []
        for row in self._table(Section.TYPES, layout.TypeRow):
            kind = cast(Any, layout.TYPE_KINDS[row.kind])
            parts = tuple(types[part] for part in self._list(row.parts))
            shape = tuple(map(size, self._list(row.shape)))
            types.append(ValueType(kind, self._string(row.name), parts, shape, row.position))
        return tuple(types)

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(map(self._entry, self._table(Section.ENTRIES, layout.EntryRow)))

    @cached_property
    def constructors(self) -> tuple[Constructor, ...]:
        return tuple(
            Constructor(
                name=self._string(row.name),
                data_type=self._string(row.data_type),
                tag=row.tag,
                fields=self._type_list(row.fields),
            )
            for row in self._table(Section.CONSTRUCTORS, layout.ConstructorRow)
        )

    @cached_property
    def constants(self) -> tuple[np.ndarray[Any, Any], ...]:
        return tuple(
            np.ndarray(
                shape=self._list(row.shape),
                dtype=dtypes.to_numpy(dtypes.ALL[row.dtype]),
                buffer=self._pool[row.offset :],
            )
            for row in self._table(Section.CONSTANTS, layout.ConstantRow)
        )

    @property
    def targets(self) -> tuple[str, ...]:
        rows = self._table(Section.VARIANTS, layout.VariantRow)
        return tuple(self._string(row.target) for row in rows)

    @property
    def pool_bytes(self) -> int:
        return len(self._pool)

    def variant(self, index: int) -> Variant:
        row = self._table(Section.VARIANTS, layout.VariantRow)[index]
        return Variant(
            target=self._string(row.target),
            architecture=self._string(row.architecture),
            features=self._string_list(row.features),
            functions=tuple(self._functions(index)),
            kernels=tuple(map(self._kernel, self._table(Section.KERNELS, layout.KernelRow, index))),
            faults=tuple(
                Fault(self._string(fault.source), self._string(fault.message))
                for fault in self._table(Section.FAULTS, layout.FaultRow, index)
            ),
            machine_code=bytes(self._section(Section.MACHINE_CODE, index)),
            device_source=str(self._section(Section.DEVICE_SOURCE, index), "utf-8", "replace"),
            device_code=tuple(self._device_code(index)),
        )

    def _device_code(self, variant: int) -> Iterator[DeviceCode]:
        code = self._section(Section.DEVICE_CODE, variant)
        for row in self._table(Section.DEVICE_MODULES, layout.DeviceModuleRow, variant):
            content = bytes(code[row.offset : row.offset + row.size])
            yield DeviceCode(row.architecture, bool(row.is_ptx), row.driver, content)

    def _entry(self, row: layout.EntryRow) -> Entry:
        names, types = self._string_list(row.input_names), self._type_list(row.input_types)
        return Entry(
            name=self._string(row.name),
            function=row.function,
            inputs=tuple(zip(names, types, strict=True)),
            result=self.types[row.result],
            output_names=self._string_list(row.output_names),
        )

    def _kernel(self, row: layout.KernelRow) -> Kernel:
        results = tuple(dtypes.ALL[code] for code in self._list(row.results))
        return Kernel(self._string(row.name), row.offset, row.arguments, results, row.device)

    def _work(self, row: layout.LaunchRow) -> Work:
        words = iter(self._list(row.flops))
        flops = tuple(tuple(islice(words, max(length, 0))) for length in words)
        return Work(self._string(row.name), self._string_list(row.sources), flops)

    def _functions(self, variant: int) -> Iterator[Function]:
        words = _words(self._section(Section.CODE, variant))
        sources = {
            row.start: self._string(row.source)
            for row in self._table(Section.SOURCES, layout.SourceRow, variant)
        }
        works = {
            row.start: self._work(row)
            for row in self._table(Section.LAUNCHES, layout.LaunchRow, variant)
        }
        source = ""
        for row in self._table(Section.FUNCTIONS, layout.FunctionRow, variant):
            decoded = dict(_decode(words, row.start, row.end))
            labels = {start: label for label, start in enumerate(decoded)}
            code = []
            for start, (opcode, values) in decoded.items():
                source = sources.get(start, source)
                operands = tuple(
                    labels[value] if operand.kind is Kind.LABEL else value
                    for operand, value in zip(opcode.operands, values, strict=True)
                )
                code.append(Instruction(opcode, operands, source, works.get(start, Work())))
            yield Function(self._string(row.name), row.parameters, row.registers, tuple(code))

    def _section(self, kind: Section, variant: int = layout.SHARED) -> memoryview:
        if kind >= layout.FIRST_OPTIONAL:
            return self._sections.get((kind, variant), memoryview(b""))
        return self._sections[kind, variant]

    def _table(
        self, kind: Section, row: Callable[..., _Row], variant: int = layout.SHARED
    ) -> list[_Row]:
        return _rows(self._section(kind, variant), row)

    def _string(self, index: int) -> str:
        offset, length = self._strings[index]
        return str(self._section(Section.TEXT)[offset : offset + length], "utf-8", "replace")

    def _list(self, position: int) -> list[int]:
        return self._lists[position + 1 : position + 1 + self._lists[position]]

    def _string_list(self, position: int) -> tuple[str, ...]:
        return tuple(map(self._string, self._list(position)))

    def _type_list(self, position: int) -> tuple[ValueType, ...]:
        return tuple(self.types[index] for index in self._list(position))


def _decode(
    words: list[int], start: int, end: int
) -> Iterator[tuple[int, tuple[Opcode, list[Any]]]]:
    """Each instruction's position, with its opcode and operands."""
    stream = enumerate(words[start:end], start)
    for position, number in stream:
        values: list[Any] = []
        for operand in OPCODES[number].operands:
            [(_, word)] = islice(stream, 1)
            values.append(tuple(w for _, w in islice(stream, word)) if operand.is_list else word)
        yield position, (OPCODES[number], values)


def _words(content: memoryview) -> list[int]:
    return [word for (word,) in struct.iter_unpack("<q", content)]


def _rows(content: memoryview, row: Callable[..., _Row]) -> list[_Row]:
    return [row(*words) for words in struct.iter_unpack(f"<{len(row.__annotations__)}q", content)]
