"""Running an executable on PyTorch's tensors, which cross through DLPack in both directions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from relayvm.vm import Executable, VirtualMachine


class Runner:
    """Uses as many threads as PyTorch is set to."""

    def __init__(self, exe: Executable) -> None:
        self.exe = exe
        self._machine = VirtualMachine(exe, threads=torch.get_num_threads())

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if self._machine.threads != (threads := torch.get_num_threads()):
            self._machine = VirtualMachine(self.exe, threads=threads)
        results = self._machine.run(*map(_shareable, inputs))
        return list(map(torch.from_dlpack, results if isinstance(results, tuple) else [results]))

    def __reduce__(self) -> tuple[type[Runner], tuple[Executable]]:
        return Runner, (self.exe,)

    def __deepcopy__(self, memo: object) -> Runner:
        return self  # Nothing in it can be changed, so a copy need not repeat the weights.


def _shareable(value: Any) -> Any:
    """DLPack refuses a tensor that has a gradient, and would miss a pending negation."""
    return value.detach().resolve_neg() if isinstance(value, torch.Tensor) else value


def needs_gradients(values: Sequence[Any]) -> bool:
    return bool(torch.is_grad_enabled()) and any(
        isinstance(value, torch.Tensor) and value.requires_grad for value in values
    )
