"""Reads an image's tables back into a program."""

from __future__ import annotations

import struct
from collections.abc import Container, Iterator, Sized
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.serialize import layout
from relayvm.serialize.layout import Section
from relayvm.serialize.opcodes import OPCODES, Kind, Opcode
from relayvm.serialize.program import (
    Accuracy,
    Constructor,
    DeviceCode,
    Entry,
    Fault,
    Function,
    Instruction,
    Kernel,
    Layer,
    LooseName,
    Program,
    ValueType,
    Variant,
    Work,
)


class Reader:
    """Decodes the parts of an image that are asked for. It checks nothing: the loader has."""

    def __init__(self, image: memoryview) -> None:
        header = layout.Header(*_words(image[: layout.HEADER_BYTES]))
        directory = image[layout.HEADER_BYTES :][: header.sections * layout.SECTION_ROW_BYTES]
        self.pool = image[header.pool_offset :]
        self._sections = {
            (row.kind, row.variant): image[row.offset : row.offset + row.size]
            for row in map(layout.SectionRow._make, _rows(directory, layout.SectionRow._fields))
        }
        self._lists = _words(self._section(Section.LISTS))
        self._strings = _rows(self._section(Section.STRINGS), layout.ROWS[Section.STRINGS].columns)
        names = [row["name"] for row in self._table(Section.SYMBOLS)]
        firsts = {name: number for number, name in reversed(list(enumerate(names)))}
        self._symbols = [x if firsts[x] == at else LooseName(x) for at, x in enumerate(names)]
        self.types: list[ValueType] = []
        for row in self._table(Section.TYPES):  # A type's parts come before it.
            del row["dtype"]  # A tensor's name says the same.
            self.types.append(ValueType(**row))
        self.constructors = tuple(Constructor(**row) for row in self._table(Section.CONSTRUCTORS))
        self.entries = tuple(map(_entry, self._table(Section.ENTRIES)))

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(row["target"] for row in self._table(Section.VARIANTS))

    def program(self, variants: Container[int] | None = None) -> Program:
        """The program with all its variants, or some. Its constants are views of the image."""
        constants = tuple(
            np.ndarray(row["shape"], dtypes.to_numpy(row["dtype"]), self.pool[row["offset"] :])
            for row in self._table(Section.CONSTANTS)
        )
        rows = enumerate(self._table(Section.VARIANTS))
        chosen = (self._variant(n, row) for n, row in rows if variants is None or n in variants)
        return Program(self.entries, self.constructors, constants, tuple(chosen))

    def _variant(self, index: int, columns: dict[str, Any]) -> Variant:
        return Variant(
            **columns,
            functions=tuple(self._functions(index)),
            kernels=tuple(Kernel(**row) for row in self._table(Section.KERNELS, index)),
            faults=tuple(Fault(**row) for row in self._table(Section.FAULTS, index)),
            machine_code=bytes(self._section(Section.MACHINE_CODE, index)),
            device_source=str(self._section(Section.DEVICE_SOURCE, index), "utf-8", "replace"),
            device_code=tuple(self._device_code(index)),
            accuracy=self._accuracy(index),
        )

    def _accuracy(self, variant: int) -> Accuracy:
        layers = tuple(Layer(**row) for row in self._table(Section.LAYERS, variant))
        for row in self._table(Section.ACCURACY, variant):
            floats = np.array([row["tolerance"], row["error"]], "<i8").view("<f8").tolist()
            return Accuracy(row["precision"], row["weight_bits"], layers, *floats)
        return Accuracy()

    def _device_code(self, variant: int) -> Iterator[DeviceCode]:
        code = self._section(Section.DEVICE_CODE, variant)
        for row in self._table(Section.DEVICE_MODULES, variant):
            content = bytes(code[row["offset"] :][: row["size"]])
            yield DeviceCode(row["architecture"], bool(row["is_ptx"]), row["driver"], content)

    def _functions(self, variant: int) -> Iterator[Function]:
        words = _words(self._section(Section.CODE, variant))
        sources = {row["start"]: row["source"] for row in self._table(Section.SOURCES, variant)}
        formats = {x["start"]: x["format"] for x in self._table(Section.LAUNCH_FORMATS, variant)}
        works = {
            row["start"]: replace(_work(row), format=formats.get(row["start"], ""))
            for row in self._table(Section.LAUNCHES, variant)
        }
        source = ""
        for row in self._table(Section.FUNCTIONS, variant):
            decoded = dict(_decode(words, row["start"], row["end"]))
            labels = {start: label for label, start in enumerate(decoded)}
            code = []
            for start, (opcode, values) in decoded.items():
                source = sources.get(start, source)
                operands = tuple(
                    labels[value] if operand.kind is Kind.LABEL else value
                    for operand, value in zip(opcode.operands, values, strict=True)
                )
                code.append(Instruction(opcode, operands, source, works.get(start, Work())))
            yield Function(row["name"], row["parameters"], row["registers"], tuple(code))

    def _section(self, kind: Section, variant: int = layout.SHARED) -> memoryview:
        return self._sections.get((kind, variant), memoryview(b""))  # Some are optional.

    def _table(self, kind: Section, variant: int = layout.SHARED) -> Iterator[dict[str, Any]]:
        """Each row's values, by the names of their columns."""
        columns = layout.ROWS[kind].columns
        for words in _rows(self._section(kind, variant), columns):
            yield dict(zip(columns, map(self._value, columns.values(), words), strict=True))

    def _value(self, letter: str, word: int) -> Any:
        if letter.isupper():
            items = self._lists[word + 1 : word + 1 + self._lists[word]]
            return tuple(self._value(letter.lower(), item) for item in items)
        match letter:
            case layout.STRING:
                start, length = self._strings[word]
                return str(self._section(Section.TEXT)[start : start + length], "utf-8", "replace")
            case layout.DTYPE:
                return dtypes.ALL[word]
            case layout.TYPE_KIND:
                return layout.TYPE_KINDS[word]
            case layout.TYPE:
                return self.types[word]
            case layout.SIZE if word <= layout.FIRST_SYMBOL:
                return self._symbols[layout.FIRST_SYMBOL - word]
            case layout.SIZE if word == layout.ANY_SIZE:
                return None
        return word


def _entry(row: dict[str, Any]) -> Entry:
    inputs = tuple(zip(row["input_names"], row["input_types"], strict=True))
    return Entry(row["name"], row["function"], inputs, row["result"], row["output_names"])


def _work(row: dict[str, Any]) -> Work:
    words = iter(row["flops"])
    flops = tuple(tuple(islice(words, max(length, 0))) for length in words)
    return Work(row["name"], row["sources"], flops)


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


def _rows(content: memoryview, columns: Sized) -> list[tuple[int, ...]]:
    return list(struct.iter_unpack(f"<{len(columns)}q", content))
