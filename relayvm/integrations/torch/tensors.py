"""Running an executable on PyTorch's tensors, which cross in both directions with no copy."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from relayvm import dtypes
from relayvm.errors import InputError, UnsupportedError
from relayvm.target import Device, cuda
from relayvm.vm import Executable, VirtualMachine
from relayvm.vm.machine import State

_DTYPES = {getattr(torch, name): dtypes.to_numpy(name) for name in ("bool", *dtypes.NUMBERS)}
_STARTING = threading.Lock()


class Runner:
    """Uses as many threads as PyTorch is set to, and the GPU that the inputs are on."""

    def __init__(self, exe: Executable) -> None:
        self.exe = exe
        self._machines: dict[Device | None, VirtualMachine] = {}
        if not exe._image.needs_gpu:
            self._machine_for(())

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        return _as_tensors(self._machine_for(inputs).run(*map(shareable, inputs)))

    def _machine_for(self, inputs: Sequence[Any]) -> VirtualMachine:
        device = _gpu_of(inputs) if self.exe._image.needs_gpu else None
        machine, threads = self._machines.get(device), torch.get_num_threads()
        if machine is None or machine.threads != threads:
            machine = self._machines[device] = VirtualMachine(self.exe, device, threads=threads)
        return machine

    def __reduce__(self) -> tuple[type[Runner], tuple[Executable]]:
        return Runner, (self.exe,)

    def __deepcopy__(self, memo: object) -> Runner:
        return self  # Nothing in it can be changed, so a copy need not repeat the weights.


class StatefulRunner(Runner):
    """For a module that changes its buffers. Its threads and GPU stay those of its first call."""

    def __init__(self, exe: Executable) -> None:
        super().__init__(exe)
        self._state: State | None = None

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        with _STARTING:
            self._state = self._state or self._machine_for(inputs).new_state()
        if self._state.is_lost:
            raise InputError("the module's buffers were lost when a call failed; call its reset()")
        return _as_tensors(self._state.run(*map(shareable, inputs)))

    def __reduce__(self) -> tuple[type[Runner], tuple[Executable]]:
        if self._state:
            raise UnsupportedError(
                "a module that has changed its buffers cannot be copied; reset it"
            )
        return StatefulRunner, (self.exe,)

    def __deepcopy__(self, memo: object) -> Runner:
        kind, args = self.__reduce__()
        return kind(*args)


def runner_for(exe: Executable) -> Runner:
    return (
        StatefulRunner(exe)
        if "initial_state" in (entry.name for entry in exe._entries)
        else Runner(exe)
    )


def _gpu_of(inputs: Sequence[Any]) -> Device:
    devices = (each.device for each in inputs if isinstance(each, torch.Tensor))
    return cuda(next((device.index for device in devices if device.type == "cuda"), 0))


def _as_tensors(results: Any) -> list[Any]:
    return list(map(_as_tensor, results if isinstance(results, tuple) else [results]))


def _as_tensor(result: Any) -> Any:
    """PyTorch cannot grow memory that is ours, as it does for an empty tensor given as `out=`."""
    tensor = torch.from_dlpack(result)
    return tensor if tensor.numel() else tensor.clone()


def as_pairs(tensor: Any) -> Any:
    return torch.view_as_real(tensor.resolve_conj())


def shareable(value: Any) -> Any:
    """A model's hundreds of weights cross on every call, and DLPack takes too long for that."""
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.dtype in _DTYPES
    is_dense = is_plain and value.is_cpu and value.layout is torch.strided and value.is_contiguous()
    if is_dense and not value.is_neg() and (address := value.data_ptr()):
        return _array_at(address, value.shape, value.dtype)
    # DLPack refuses a tensor that has a gradient, and would miss a pending negation.
    return value.detach().resolve_neg() if isinstance(value, torch.Tensor) else value


@lru_cache(maxsize=4096)
def _array_at(address: int, shape: Sequence[int], dtype: Any) -> Any:
    """It owns nothing, so it may be read only while the caller holds a tensor that is there."""
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, _DTYPES[dtype]).reshape(shape)


def needs_gradients(values: Sequence[Any]) -> bool:
    return bool(torch.is_grad_enabled()) and any(
        isinstance(value, torch.Tensor) and value.requires_grad for value in values
    )
