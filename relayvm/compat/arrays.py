"""Making `NDArray`s, under TVM's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.errors import InputError
from relayvm.target import Device, cpu
from relayvm.vm._native.core import NDArray
from relayvm.vm.arrays import dense_array, on_gpu


def array(arr: Any, device: Device | None = None) -> NDArray:
    """A copy of an array, or of Python numbers. One of rank 0 stays on the host."""
    if (shared := on_gpu(arr, "the array")) is not None:
        return shared.copyto(device or shared.device)
    copy = NDArray(dense_array(arr, None, "the array"))
    return copy if device in (None, cpu()) else copy.copyto(device)


def empty(shape: Sequence[int], dtype: str = "float32", device: Device | None = None) -> NDArray:
    """An array to copy into."""
    if dtype not in dtypes.ALL:
        raise InputError(f"{dtype!r} is not a dtype; choose from {', '.join(dtypes.ALL)}")
    if np.any(np.less(shape, 0)):
        raise InputError(f"the shape {shape} has a negative size")
    return array(np.zeros(shape, dtypes.to_numpy(dtype)), device)


def from_dlpack(dltensor: Any) -> NDArray:
    """A copy of a tensor that offers `__dlpack__`."""
    return array(dltensor)
