"""Changing the words of an image, under a right checksum."""

import struct
import zlib

from relayvm.serialize import layout


def header_of(image):
    return layout.Header(*struct.unpack_from("<7q", image))


def patched(image, words):
    """Sets words by their offsets, and repairs the checksum."""
    end, image = header_of(image).pool_offset, bytearray(image)
    for offset, word in words.items():
        struct.pack_into("<q", image, offset, word)
    struct.pack_into("<q", image, 16, zlib.crc32(image[24:end]))
    return bytes(image)


def find_section(image, kind):
    """The offset of its row in the directory, and the row."""
    for offset in range(56, 56 + 40 * header_of(image).sections, 40):
        row = layout.SectionRow(*struct.unpack_from("<5q", image, offset))
        if row.kind == kind:
            return offset, row
    raise LookupError(kind)
