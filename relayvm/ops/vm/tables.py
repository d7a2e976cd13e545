"""Functions of a byte, as tables."""

from __future__ import annotations

from relayvm.kernel.scalar import as_index, reinterpret
from relayvm.kernel.tensor import Tensor, compute
from relayvm.ops.core.operator import Integers, op
from relayvm.ops.core.requirements import require
from relayvm.ops.core.samples import case


@op(
    "vm.look_up",
    reference=lambda data, table: table[data.view("uint8")],
    samples=[
        case("u8[n, 40] in 0..256", "i8[256] in -128..128"),
        case("i8[n] in -128..128", "f32[256]"),
    ],
)
def look_up(data: Integers, table: Tensor) -> Tensor:
    """The entry of `table` that each byte's bits number."""
    require(data.dtype in ("int8", "uint8"), f"needs bytes, but got {data.dtype}")
    require(table.shape == (256,), "needs a table of 256 entries")
    return compute(data.shape, lambda i: table[as_index(reinterpret(data[i], "uint8"))])
