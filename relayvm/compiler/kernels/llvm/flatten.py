"""Links ELF objects into a flat block of code, so that loading needs only `mmap`."""

from __future__ import annotations

import struct
from typing import NamedTuple

_SYMBOL_TABLE, _RELOCATIONS = 2, 4  # Section types
_WRITABLE, _ALLOCATED = 1, 2  # Section flags

# Relocation types, from the x86-64 and AArch64 ELF ABIs.
_X86_PC32, _X86_PLT32 = 2, 4
_ARM_PAGE, _ARM_JUMP, _ARM_CALL = 275, 282, 283
_ARM_LOW_BITS_SCALE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    def read(self, data: bytes) -> bytes:
        return data[self.offset : self.offset + self.size]


def append_object(code: bytearray, data: bytes) -> dict[str, int]:
    """Adds an object file's code and constants to `code`. Returns the offset of each symbol."""
    (table,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    sections = [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", data, table + 64 * i)) for i in range(count)
    ]

    starts: dict[int, int] = {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            assert not section.flags & _WRITABLE, "kernels must have no writable data"
            code += bytes(-len(code) % max(section.alignment, 1))
            starts[number] = len(code)
            code += section.read(data)

    symbol_table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    names = sections[symbol_table.link].read(data)
    symbols = [
        (
            names[name : names.index(0, name)].decode(),
            starts[home] + value if home in starts else None,
        )
        for name, _, _, home, value, _ in struct.iter_unpack("<IBBHQQ", symbol_table.read(data))
    ]

    for section in sections:
        if section.kind == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", section.read(data)):
                name, address = symbols[symbol]
                assert address is not None, f"a kernel calls {name}, which is outside the image"
                _relocate(code, kind, starts[section.info] + offset, address + addend)
    return {name: address for name, address in symbols if address is not None}


def _relocate(code: bytearray, kind: int, place: int, target: int) -> None:
    if kind in (_X86_PC32, _X86_PLT32):
        struct.pack_into("<i", code, place, target - place)
        return
    if kind == _ARM_PAGE:
        pages = (target >> 12) - (place >> 12)
        field = (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in (_ARM_JUMP, _ARM_CALL):
        field = (target - place) >> 2 & 0x3FFFFFF
    else:
        field = (target & 0xFFF) >> _ARM_LOW_BITS_SCALE[kind] << 10
    (instruction,) = struct.unpack_from("<I", code, place)
    struct.pack_into("<I", code, place, instruction | field)
