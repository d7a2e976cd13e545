"""Marks that say where values are computed. A program for the CPU alone ignores them."""

from __future__ import annotations

from relayvm.errors import TypeCheckError
from relayvm.kernel.tensor import Tensor, compute
from relayvm.ops.core.operator import op
from relayvm.ops.core.samples import case

DEVICES = ("cpu", "cuda")  # In the order of their numbers in bytecode.


def _unchanged(data: Tensor, *devices: str) -> Tensor:
    for device in devices:
        if device not in DEVICES:
            raise TypeCheckError(f'takes the device "cpu" or "cuda", but got {device!r}')
    return compute(data.shape, data.__getitem__)


@op(reference=lambda body, **_: body, samples=[case("f32[n, 3]", virtual_device="cpu")])
def on_device(body: Tensor, *, virtual_device: str) -> Tensor:
    """`body`, computed on that device, with all operators that it is connected to up to a mark."""
    return _unchanged(body, virtual_device)


@op(
    reference=lambda data, **_: data,
    samples=[case("f32[n]", src_virtual_device="cpu", dst_virtual_device="cuda")],
)
def device_copy(data: Tensor, *, src_virtual_device: str, dst_virtual_device: str) -> Tensor:
    """`data`, which is computed on one device, for operators on another."""
    return _unchanged(data, src_virtual_device, dst_virtual_device)


MARKS = (on_device, device_copy)
