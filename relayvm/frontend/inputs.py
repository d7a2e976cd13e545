"""The sizes that a user gives for a model's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from relayvm.errors import InputError
from relayvm.ir.types import Dim
from relayvm.sizes import Symbol, Symbolic

Shapes: TypeAlias = Mapping[str, Iterable[Dim | str]]


def given_shapes(shapes: Shapes | None, inputs: Sequence[str]) -> dict[str, list[Dim]]:
    """The `shape=` argument, checked against the names of the model's inputs."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        raise InputError('shape= maps input names to sizes, as in {"x": ("batch", 3)}')
    for name, shape in shapes.items():
        if name not in inputs:
            known = ", ".join(f'"{known}"' for known in inputs) or "none"
            raise InputError(f'shape= names "{name}", but the model\'s inputs are {known}')
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise InputError(f'shape= needs a list of sizes for "{name}", but got {shape!r}')
    return {name: [_as_dim(dim, name) for dim in shape] for name, shape in shapes.items()}


def _as_dim(dim: object, name: str) -> Dim:
    if dim is None or isinstance(dim, Symbolic):
        return dim
    if isinstance(dim, str):
        return None if dim in ("", "?") else Symbol.named(dim)
    if isinstance(dim, int | np.integer) and dim >= -1:
        return None if dim == -1 else int(dim)
    raise InputError(f'shape= gives "{name}" the size {dim!r}; use an integer, a name or None')
