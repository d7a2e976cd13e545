"""Small values packed into words, and read back from them."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.expr import Expr
from relayvm.kernel import idioms
from relayvm.kernel.scalar import Scalar, guard, reinterpret
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import Integers, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, normalize_axis, replaced
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn.padding import padded
from relayvm.ops.shape import transpose
from relayvm.sizes import Size

_Place = TypeVar("_Place", int, Size)


def _first_bit(place: _Place, bits: int) -> _Place:
    """Fields shorter than a byte go round the four bytes, so that one mask frees four in a row."""
    return place * bits if bits >= 8 else place % 4 * 8 + place // 4 * bits


def _pack_reference(data: Array, count: int, dtype: str) -> Any:
    bits, part = dtypes.bits(dtype) // count, -(-data.shape[-1] // count)
    raw = data.view("uint8") if data.dtype.name in dtypes.NARROW else data
    words = np.zeros((*data.shape[:-1], part), f"u{dtype}")
    for place in range(count):
        fields = raw[..., place * part : (place + 1) * part].astype(words.dtype) & (1 << bits) - 1
        words[..., : fields.shape[-1]] |= fields << _first_bit(place, bits)
    return words.view(dtype)


@op(
    "vm.bundle",
    reference=_pack_reference,
    samples=[
        case("i8[n, k]", count=2),
        case("u8[n, 64]", count=4),
        case("i8[2, k]", count=4),
        case("u8[n, k]", count=8),
        case("i8[n, 2]", count=2, dtype="int16"),
    ],
)
def pack_words(data: Tensor, *, count: int, dtype: str = "int32") -> Tensor:
    """Cuts each row in `count` parts, and puts the low bits of one element of each in a word."""
    counts = {"int16": (2,), "int32": (2, 4, 8, 16)}.get(dtype, ())
    require(count in counts, f"cannot put {count} elements in {dtype}")
    require(data.dtype in (*dtypes.INTEGERS, *dtypes.NARROW), f"is not defined for {data.dtype}")
    length, bits = data.shape[-1], dtypes.bits(dtype) // count
    part = sizes.ceil_divide(length, count)

    def field(i: Index, place: int) -> Scalar:
        at = i[-1] + place * part
        value = data[(*i[:-1], at)]
        raw = reinterpret(value, "uint8") if value.dtype in dtypes.NARROW else value
        return (guard(at < length, raw, 0).astype(dtype) & (1 << bits) - 1) << _first_bit(
            place, bits
        )

    def element(i: Index) -> Scalar:
        return sum((field(i, place) for place in range(1, count)), field(i, 0))

    return compute((*data.shape[:-1], part), element)


def in_words(data: Expr, axis: int, count: int, dtype: str = "int32") -> Expr:
    """Each `count` neighbours along an axis in one word. The last is filled out with zeros."""
    axis = normalize_axis(axis, data.rank)
    length = data.shape[axis]
    words = sizes.ceil_divide(length, count)
    if words != 1:
        data = padded(data, replaced([(0, 0)] * data.rank, axis, (0, words * count - length)))
    cut = in_shape(data, replaced(data.shape, axis, words, length if words == 1 else count))
    moved = transpose(cut, [*replaced(range(cut.rank), axis + 1), axis + 1])
    return in_shape(pack_words(moved, count, dtype), replaced(data.shape, axis, words))


def unpack_reference(words: Array, axis: int, length: int, dtype: str) -> Any:
    bits, axis = dtypes.bits(dtype), axis % words.ndim
    places = range(8 * words.itemsize // bits)
    raw = f"uint{8 * dtypes.itemsize(dtype)}"
    fields = [(words >> _first_bit(place, bits)).astype(raw) & (1 << bits) - 1 for place in places]
    shape = replaced(words.shape, axis, words.shape[axis] * len(places))
    whole = np.stack(fields, axis + 1).reshape(shape).view(dtypes.to_numpy(dtype))
    return whole[(*[slice(None)] * axis, slice(length))]


_ANY_WORD = "in -2147483648..2147483647"


@op(
    "vm.unbundle",
    reference=unpack_reference,
    samples=[
        case(f"i32[2, n] {_ANY_WORD}", axis=0, length=7, dtype="int8"),
        case(f"i32[n, 3] {_ANY_WORD}", axis=1, length=24, dtype="uint4"),
        case(f"i32[n, 2, 17] {_ANY_WORD}", axis=-2, length=19, dtype="int2"),
    ],
)
def unpack_words(words: Integers, *, axis: int, length: Size, dtype: str) -> Tensor:
    """The `length` neighbours along an axis that its words hold, in the order of `vm.bundle`."""
    require(dtype in dtypes.ALL and dtype != "bool", f"cannot unpack {dtype}")
    axis, bits = normalize_axis(axis, words.rank), dtypes.bits(dtype)
    is_known = (words.dtype, bits) == ("int16", 8) or words.dtype == "int32"
    require(is_known and bits in (2, 4, 8, 16), f"cannot unpack {dtype} from {words.dtype}")
    count = dtypes.bits(words.dtype) // bits
    same_size(words.shape[axis], sizes.ceil_divide(length, count), "numbers of words")

    def element(i: Index) -> Scalar:
        word = words[replaced(i, axis, i[axis] // count)].astype("int32")
        field = word >> _first_bit(i[axis] % count, bits) & (1 << bits) - 1
        return reinterpret(idioms.shortened(field, f"uint{max(bits, 8)}"), dtype)

    return compute(replaced(words.shape, axis, length), element)
