"""TVM's `NDArray`. Scripts write to one again and again, and count on `numpy()` being a copy."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from relayvm import vm
from relayvm.compat import arrays
from relayvm.errors import InputError
from relayvm.target import Device, cpu
from relayvm.vm.arrays import on_gpu


class NDArray(metaclass=ABCMeta):  # noqa: B024
    def __init__(self, held: vm.NDArray | np.ndarray[Any, Any]) -> None:
        self.held: Any = held
        self.shape, self.dtype = held.shape, str(held.dtype)
        self.device = held.device if isinstance(held, vm.NDArray) else cpu()

    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self.held)

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> Self:
        """Overwrite the elements with those of an array of the same shape, cast to this dtype."""
        if (source := np.asarray(source_array)).shape != self.shape:
            raise InputError(f"cannot copy shape {source.shape} into shape {self.shape}")
        self.held[...] = source
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        return array(self.held, target) if isinstance(target, Device) else target.copyfrom(self)

    def same_as(self, other: object) -> bool:
        return isinstance(other, NDArray) and unwrapped(other) is self.held

    def to_dlpack(self) -> Any:
        return self.held.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        return self.held.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.held.__dlpack_device__()

    def __setitem__(self, index: Any, values: Any) -> None:
        self.held[index] = values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.held, dtype, copy=copy)

    def __repr__(self) -> str:
        return repr(self.held)


NDArray.register(vm.NDArray)  # Those inside a value of a data type stay as the VM gives them.


def array(arr: Any, device: Device | None = None) -> NDArray:
    return NDArray(arrays.array(unwrapped(arr), device))


def empty(shape: Sequence[int], dtype: str = "float32", device: Device | None = None) -> NDArray:
    return NDArray(arrays.empty(shape, dtype, device))


def from_dlpack(dltensor: Any) -> NDArray:
    """An array over the memory of another library's tensor, or of a capsule for one on the CPU."""
    is_capsule = not hasattr(dltensor, "__dlpack__")
    source = SimpleNamespace(__dlpack__=lambda **_: dltensor) if is_capsule else dltensor
    return NDArray(on_gpu(source, "the array") or np.from_dlpack(source))


def wrapped(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(wrapped, result))
    return NDArray(result) if isinstance(result, vm.NDArray) else result


def unwrapped(value: Any) -> Any:
    return value.held if type(value) is NDArray else value
