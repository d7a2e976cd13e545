"""The tables of an `.rvm` image. The writer, the reader and the native loader derive from them.

A table is a run of rows, and a row is one little-endian int64 for each column. A column's letter
says what it refers to, and so how it is encoded and what range the loader checks. A capital marks a
position in the `lists` section, which holds a count there and then that many items.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from typing import Annotated, NamedTuple, get_type_hints

MAGIC = int.from_bytes(b"\x89RVM\r\n\x1a\n", "little")
VERSION = 1
WORD_BYTES = 8
CHECKED_FROM = 3 * WORD_BYTES  # The header's checksum covers what follows it, up to the pool.
CONSTANT_ALIGNMENT = 64
POOL_ALIGNMENT = 4096
SHARED = -1  # The variant of a section that belongs to all of them.

# A size in a type is itself if it is fixed, ANY_SIZE, or FIRST_SYMBOL - n for the nth symbol.
ANY_SIZE = -1
FIRST_SYMBOL = -2

TYPE_KINDS = ("tensor", "tuple", "data", "parameter", "function", "reference")

Integer = Annotated[int, "i"]
Index = Annotated[int, "n"]
Dtype = Annotated[int, "t"]
Device = Annotated[int, "d"]
FunctionIndex = Annotated[int, "f"]
String = Annotated[int, "s"]
Type = Annotated[int, "y"]
TypeKind = Annotated[int, "q"]
Integers = Annotated[int, "I"]
Indices = Annotated[int, "N"]
Dtypes = Annotated[int, "T"]
Strings = Annotated[int, "S"]
Types = Annotated[int, "Y"]
Sizes = Annotated[int, "Z"]


class Header(NamedTuple):
    magic: Integer
    version: Integer
    checksum: Integer
    file_size: Integer
    pool_offset: Integer
    pool_checksum: Integer
    sections: Integer


class SectionRow(NamedTuple):
    kind: Integer
    variant: Integer
    required: Integer
    offset: Integer
    size: Integer


class StringRow(NamedTuple):
    offset: Index
    length: Index


class SymbolRow(NamedTuple):
    name: String


class TypeRow(NamedTuple):
    kind: TypeKind
    name: String
    dtype: Dtype
    parts: Types
    shape: Sizes
    position: Integer


class ConstructorRow(NamedTuple):
    name: String
    data_type: String
    tag: Index
    fields: Types


class EntryRow(NamedTuple):
    name: String
    function: FunctionIndex
    input_names: Strings
    input_types: Types
    result: Type
    output_names: Strings


class ConstantRow(NamedTuple):
    dtype: Dtype
    shape: Indices
    offset: Index


class VariantRow(NamedTuple):
    target: String
    architecture: String
    features: Strings


class FunctionRow(NamedTuple):
    name: String
    parameters: Index
    registers: Index
    start: Index
    end: Index


class KernelRow(NamedTuple):
    name: String
    offset: Index
    arguments: Index
    results: Dtypes
    device: Device


class FaultRow(NamedTuple):
    source: String
    message: String


class SourceRow(NamedTuple):
    start: Index
    source: String


class LaunchRow(NamedTuple):
    start: Index
    name: String
    sources: Strings
    flops: Integers


class DeviceModuleRow(NamedTuple):
    architecture: Index
    is_ptx: Index
    driver: Index
    offset: Index
    size: Index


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


# An image runs without the sections from this one on, as if they were empty.
FIRST_OPTIONAL = Section.LAUNCHES

# The sections that are not tables hold plain words, or else bytes.
WORD_SECTIONS = (Section.LISTS, Section.CODE)
ROWS: dict[Section, type[tuple[int, ...]]] = {
    Section.STRINGS: StringRow,
    Section.SYMBOLS: SymbolRow,
    Section.TYPES: TypeRow,
    Section.CONSTRUCTORS: ConstructorRow,
    Section.ENTRIES: EntryRow,
    Section.CONSTANTS: ConstantRow,
    Section.VARIANTS: VariantRow,
    Section.FUNCTIONS: FunctionRow,
    Section.KERNELS: KernelRow,
    Section.FAULTS: FaultRow,
    Section.SOURCES: SourceRow,
    Section.LAUNCHES: LaunchRow,
    Section.DEVICE_MODULES: DeviceModuleRow,
}


@cache
def columns(row: type[tuple[int, ...]]) -> dict[str, str]:
    """Each column's name and letter."""
    hints = get_type_hints(row, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}


def row_bytes(row: type[tuple[int, ...]]) -> int:
    return WORD_BYTES * len(row.__annotations__)
