"""A module that calls a compiled program in place of the original."""

from __future__ import annotations

import os
from functools import partial, update_wrapper
from typing import Any

import torch

from relayvm.errors import UnsupportedError
from relayvm.integrations.torch.interface import Interface
from relayvm.integrations.torch.tensors import Runner, needs_gradients, runner_for
from relayvm.vm import Executable


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Fails a backward pass, which would otherwise leave out this module's part of a gradient."""

    @staticmethod
    def forward(context: Any, runner: Runner, *inputs: Any) -> tuple[Any, ...]:
        return tuple(runner(inputs))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> None:
        raise UnsupportedError(
            "gradients do not flow through a module that relayvm compiled; "
            "detach its results, or call it under torch.no_grad()"
        )


class CompiledModule(torch.nn.Module):  # type: ignore[misc]
    """What `compile` gives. It holds no parameters: the weights are inside `executable`."""

    def __init__(self, executable: Executable, interface: Interface) -> None:
        super().__init__()
        self._runner, self._interface = runner_for(executable), interface
        self.eval()

    @property
    def executable(self) -> Executable:
        return self._runner.exe

    def reset(self) -> None:
        """Give the buffers that the module changes the values that they were compiled with."""
        self._runner = runner_for(self.executable)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the `.rvm` file, which runs without PyTorch."""
        self.executable.save(path)

    @property
    def forward(self) -> Any:
        """Libraries such as Transformers choose what to pass by looking at this signature."""
        function: Any = update_wrapper(partial(self._forward), self._forward)
        function.__signature__ = self._interface.signature
        return function

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _forward(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._interface.flatten(args, kwargs)
        if needs_gradients(inputs):
            outputs = _NoGradient.apply(self._runner, *inputs)
        else:
            outputs = self._runner(inputs)
        return self._interface.unflatten(outputs, args, kwargs)

    def extra_repr(self) -> str:
        return ", ".join(port.name for port in self.executable.inputs)
