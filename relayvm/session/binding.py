"""ONNX Runtime's `IOBinding`, for tensors in the host's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relayvm.errors import InputError, UnsupportedError

_Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Value:
    """An output, with the members of an `OrtValue` that read it."""

    _array: _Array

    def numpy(self) -> _Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _Array:
        """So it can be fed to another run."""
        return np.asarray(self._array, dtype, copy=copy)


class IOBinding:
    """Inputs and outputs that stay bound from one run to the next."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, _Array | None] = {}
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: _Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _array_at(buffer_ptr, device_type, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, each run gives a new array."""
        self._buffers[name] = (
            None if buffer_ptr is None else _array_at(buffer_ptr, device_type, element_type, shape)
        )

    def get_outputs(self) -> list[Value]:
        return list(map(Value, self._results))

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """The host's memory is always up to date."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        if not self._buffers:
            raise InputError("no output is bound; call bind_output first")
        results = run(list(self._buffers), self._inputs)
        for (name, buffer), result in zip(self._buffers.items(), results, strict=True):
            if buffer is not None and (buffer.dtype, buffer.shape) != (result.dtype, result.shape):
                raise InputError(
                    f'the output "{name}" is {result.dtype}{list(result.shape)}, '
                    f"but is bound to {buffer.dtype}{list(buffer.shape)}"
                )
        for position, buffer in enumerate(self._buffers.values()):
            if buffer is not None:
                buffer[...], results[position] = results[position], buffer
        self._results = results


def _array_at(address: int, device: str, element_type: Any, shape: Sequence[int]) -> _Array:
    if device != "cpu":
        raise UnsupportedError(
            f'a session cannot bind memory on "{device}"; call run, or give Optimum '
            "use_io_binding=False"
        )
    if isinstance(element_type, int):
        from relayvm.frontend.onnx.tensors import numpy_dtype

        element_type = numpy_dtype(element_type)
    if not address and 0 not in shape:  # NumPy would put memory of its own there.
        raise InputError("buffer_ptr is 0, but must be the address of the tensor's memory")
    dtype = np.dtype(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(tuple(shape), dtype, memoryview(memory))
