"""Calling a function with inputs that came as one argument."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from relayvm.errors import ExecutionError, InputError
from relayvm.vm._native.core import resolved

Inputs: TypeAlias = Mapping[str, Any] | Sequence[Any]


@dataclass(frozen=True)
class Failure:
    """What stands for the result of a run that failed."""

    message: str

    def __str__(self) -> str:
        return " ".join(self.message.split())


def call(invoke: Callable[..., Any], function: str, inputs: Inputs) -> Any:
    if isinstance(inputs, Mapping):
        return invoke(function, **{name: _plain(value) for name, value in inputs.items()})
    if not isinstance(inputs, list | tuple):
        kind = type(inputs).__name__
        raise InputError(f"the inputs must be a dict by name or a list in order, not a {kind}")
    return invoke(function, *map(_plain, inputs))


def _plain(value: Any) -> Any:
    """The interpreter reads tensors through NumPy, to which PyTorch gives no pending negation."""
    return tuple(map(_plain, value)) if type(value) is tuple else resolved(value)


def outcome(invoke: Callable[..., Any], function: str, inputs: Inputs) -> Any:
    """The result, or a `Failure`."""
    try:
        return call(invoke, function, inputs)
    except ExecutionError as error:
        return Failure(str(error))
