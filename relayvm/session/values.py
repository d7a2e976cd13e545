"""Feeds and results in ONNX Runtime's forms, where those differ from a machine's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from relayvm import vm
from relayvm._text import quoted
from relayvm.errors import InputError
from relayvm.session.description import Description, Labels, NodeArg

Shapes: TypeAlias = tuple[tuple[str, tuple[int | str | None, ...]], ...]
"""The inputs that a feed makes the model be compiled for anew, with their sizes."""

_ELEMENT_NAMES = {"float32": "float", "float64": "double"}


class MissingInputError(InputError, ValueError):
    """Programs that were written for ONNX Runtime catch a `ValueError`."""


class Feeds:
    def __init__(self, description: Description) -> None:
        inputs = description.inputs
        self._names = [arg.name for arg in inputs]
        self.absent = {arg.name: None for arg in inputs if arg.type.startswith("optional")}
        self._defaults = {arg.name: tuple(arg.shape) for arg in description.initializers}
        self._unranked = description.unranked
        # ONNX Runtime lets a tensor of any rank stand for a scalar.
        self._scalars = [x.name for x in inputs if x.type.startswith("tensor") and not x.shape]

    def read(self, given: Mapping[str, Any]) -> tuple[Shapes, dict[str, Any]]:
        """What to compile for, and that machine's inputs. A value of None is one left out."""
        if not isinstance(given, Mapping):
            kind = type(given).__name__
            raise InputError(f"the feed must be a dict of inputs by name, not a {kind}")
        feed: dict[str, Any] = {name: _plain(x) for name, x in given.items() if x is not None}
        feed = self.absent | feed
        if unknown := [str(x) for x in feed if x not in self._defaults and x not in self._names]:
            raise InputError(f"unknown input {quoted(unknown)}: {self._takes()}")
        if missing := [name for name in self._names if name not in feed]:
            raise MissingInputError(f"missing input {quoted(missing)}: {self._takes()}")
        ranks = {name: rank for name in self._scalars if (rank := np.ndim(feed[name]))}
        ranks |= {name: rank_of(feed[name], name not in self._scalars) for name in self._unranked}
        shapes: dict[str, tuple[int | str | None, ...]] = {
            name: shape or (None,) * np.ndim(feed[name])
            for name, shape in self._defaults.items()
            if name in feed
        }
        return (*shapes.items(), *((name, (None,) * rank) for name, rank in ranks.items())), feed

    def _takes(self) -> str:
        return f"the model takes {quoted(self._names)}"


def _plain(value: Any) -> Any:
    is_ort_value = hasattr(value, "is_tensor") and hasattr(value, "data_ptr")
    return value.numpy() if is_ort_value else value


def rank_of(value: Any, is_sequence: bool = True) -> int:
    """That of an array, or of the arrays in a sequence."""
    return np.ndim(value[0] if is_sequence and isinstance(value, list) and value else value)


def to_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [item.numpy() for item in value]
    return None if value is None else value.numpy()


def reader_of(output: NodeArg, labels: Labels | None) -> Callable[[Any], Any]:
    """What turns the machine's result into this output."""
    if labels is None:
        return vm.NDArray.numpy if output.type.startswith("tensor") else to_numpy
    if labels.are_keys:
        return lambda scores: _as_maps(labels.values, scores.numpy())
    table = np.array(labels.values, object)
    return lambda positions: table[positions.numpy(), ...]


def _as_maps(keys: Sequence[int | str], scores: Any) -> list[dict[int | str, float]]:
    """Starting a loop costs more than a few items do, so the inner one is the longer."""
    if len(scores) <= len(keys):
        return [dict(zip(keys, row, strict=True)) for row in scores.tolist()]
    maps: list[dict[int | str, float]] = [{} for _ in range(len(scores))]
    for key, column in zip(keys, scores.T.tolist(), strict=True):
        for each, score in zip(maps, column, strict=True):
            each[key] = score
    return maps


def refined(description: Description, exe: vm.Executable) -> list[NodeArg]:
    """The outputs, with what compiling has found out about those that the model leaves open."""
    names = {size for arg in description.inputs for size in arg.shape}

    def merged(declared: int | str | None, found: int | str | None) -> int | str | None:
        if isinstance(found, int) and not isinstance(declared, int):
            return found
        return found if declared is None and found in names else declared

    def refine(arg: NodeArg, port: vm.Port) -> NodeArg:
        labels = description.labels.get(arg.name)
        if port.shape is None or (labels and labels.are_keys):
            return arg
        declared = arg.shape or [None] * len(port.shape)
        is_alike = len(declared) == len(port.shape)
        shape = list(map(merged, declared, port.shape)) if is_alike else arg.shape
        element = (
            "string" if labels else _ELEMENT_NAMES.get(port.dtype, port.dtype.replace("_", ""))
        )
        return NodeArg(arg.name, arg.type or f"tensor({element})", shape)

    return list(map(refine, description.outputs, exe.outputs))
