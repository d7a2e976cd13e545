"""Making `NDArray`s, under TVM's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.errors import InputError, UnsupportedError
from relayvm.target import Device, cpu
from relayvm.vm._native.core import NDArray
from relayvm.vm.arrays import dense_array


def array(arr: Any, device: Device | None = None) -> NDArray:
    """A copy of an array, or of Python numbers."""
    if device not in (None, cpu()):
        raise UnsupportedError(f"arrays live on {cpu()}, not on {device!r}")
    return NDArray(dense_array(arr, None, "the array"))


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
