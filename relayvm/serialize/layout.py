"""The tables of an `.rvm` image. The writer, the reader and the native loader derive from them.

A table is a run of rows, and a row is one little-endian int64 for each column. A column's letter
says what it refers to, and so how it is encoded and what range the loader checks. A capital marks a
position in the `lists` section, which holds a count there and then that many items.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

MAGIC = int.from_bytes(b"\x89RVM\r\n\x1a\n", "little")
VERSION = 2
WORD_BYTES = 8
CHECKED_FROM = 3 * WORD_BYTES  # The header's checksum covers what follows it, up to the pool.
CONSTANT_ALIGNMENT = 64
POOL_ALIGNMENT = 4096
SHARED = -1  # The variant of a section that belongs to all of them.

# A size in a type is itself if it is fixed, ANY_SIZE, or FIRST_SYMBOL - n for the nth symbol.
ANY_SIZE = -1
FIRST_SYMBOL = -2

TYPE_KINDS = ("tensor", "tuple", "data", "parameter", "function", "reference")


class Header(NamedTuple):
    magic: int
    version: int
    checksum: int
    file_size: int
    pool_offset: int
    pool_checksum: int
    sections: int


class SectionRow(NamedTuple):
    kind: int
    variant: int
    required: int
    offset: int
    size: int


HEADER_BYTES = WORD_BYTES * len(Header._fields)
SECTION_ROW_BYTES = WORD_BYTES * len(SectionRow._fields)


class Section(IntEnum):
    """The kinds of section. Each variant has its own from `FUNCTIONS` on."""

    TEXT = 0
    STRINGS = 1
    LISTS = 2
    SYMBOLS = 3
    TYPES = 4
    CONSTRUCTORS = 5
    ENTRIES = 6
    CONSTANTS = 7
    VARIANTS = 8
    FUNCTIONS = 9
    CODE = 10
    KERNELS = 11
    FAULTS = 12
    SOURCES = 13
    MACHINE_CODE = 14
    LAUNCHES = 15
    DEVICE_MODULES = 16
    DEVICE_CODE = 17
    DEVICE_SOURCE = 18
    ACCURACY = 19
    LAYERS = 20
    LAUNCH_FORMATS = 21


# An image runs without the sections from this one on, as if they were empty.
FIRST_OPTIONAL = Section.LAUNCHES

# The sections that are not tables hold plain words, or else bytes.
WORD_SECTIONS = (Section.LISTS, Section.CODE)


class Row(NamedTuple):
    name: str  # Of its struct in the native core.
    columns: dict[str, str]  # Each one's letter, by its name.


def _row(name: str, /, **columns: str | list[str]) -> Row:
    letters = {key: x[0].upper() if isinstance(x, list) else x for key, x in columns.items()}
    return Row(name, letters)


# The columns' letters. The first five mean what they do for an operand in opcodes.py.
INTEGER, INDEX, DTYPE, DEVICE, FUNCTION = "i", "n", "t", "d", "f"
STRING, TYPE, TYPE_KIND, SIZE = "s", "y", "q", "z"

ROWS = {
    Section.STRINGS: _row("StringRow", offset=INDEX, length=INDEX),
    Section.SYMBOLS: _row("SymbolRow", name=STRING),
    Section.TYPES: _row(
        "TypeRow",
        kind=TYPE_KIND,
        name=STRING,
        dtype=DTYPE,
        parts=[TYPE],
        shape=[SIZE],
        position=INTEGER,
    ),
    Section.CONSTRUCTORS: _row(
        "ConstructorRow", name=STRING, data_type=STRING, tag=INDEX, fields=[TYPE]
    ),
    Section.ENTRIES: _row(
        "EntryRow",
        name=STRING,
        function=FUNCTION,
        input_names=[STRING],
        input_types=[TYPE],
        result=TYPE,
        output_names=[STRING],
    ),
    Section.CONSTANTS: _row("ConstantRow", dtype=DTYPE, shape=[INDEX], offset=INDEX),
    Section.VARIANTS: _row("VariantRow", target=STRING, architecture=STRING, features=[STRING]),
    Section.FUNCTIONS: _row(
        "FunctionRow", name=STRING, parameters=INDEX, registers=INDEX, start=INDEX, end=INDEX
    ),
    Section.KERNELS: _row(
        "KernelRow", name=STRING, offset=INDEX, arguments=INDEX, results=[DTYPE], device=DEVICE
    ),
    Section.FAULTS: _row("FaultRow", source=STRING, message=STRING),
    Section.SOURCES: _row("SourceRow", start=INDEX, source=STRING),
    Section.LAUNCHES: _row(
        "LaunchRow", start=INDEX, name=STRING, sources=[STRING], flops=[INTEGER]
    ),
    Section.DEVICE_MODULES: _row(
        "DeviceModuleRow", architecture=INDEX, is_ptx=INDEX, driver=INDEX, offset=INDEX, size=INDEX
    ),
    Section.ACCURACY: _row(
        "AccuracyRow", precision=INDEX, weight_bits=INDEX, tolerance=INTEGER, error=INTEGER
    ),
    Section.LAYERS: _row(
        "LayerRow", source=STRING, weight_bytes=INDEX, precision=INDEX, weight_bits=INDEX
    ),
    Section.LAUNCH_FORMATS: _row("LaunchFormatRow", start=INDEX, format=STRING),
}
