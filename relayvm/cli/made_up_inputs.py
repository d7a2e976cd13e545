"""Makes up the inputs that a benchmark was not given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm._text import quoted
from relayvm.cli.options import Sizes
from relayvm.errors import InputError
from relayvm.serialize.program import Entry, LooseName
from relayvm.vm.arrays import dense_array
from relayvm.vm.types import describe


def complete_inputs(
    entry: Entry, given: Mapping[str, Any], sizes: Mapping[str, int], shapes: Mapping[str, Sizes]
) -> dict[str, Any]:
    """A value for every input. Tensors are arrays, so that no call has to convert one."""
    declared = {name: type_ for name, type_ in entry.inputs if type_.kind == "tensor"}
    inputs = dict(given)
    for name in given.keys() & declared.keys():
        inputs[name] = dense_array(given[name], declared[name].name, f'input "{name}"')

    wanted = [name for name in declared if name not in given]
    for name, shape in shapes.items():
        if name not in wanted:
            raise InputError(f'--shape names "{name}"; the inputs to make up are {quoted(wanted)}')
        if not all(isinstance(size, int) for size in shape):
            raise InputError(f'--shape needs a number for each size of "{name}"')
    known = {**shapes, **{name: inputs[name].shape for name in declared if name in given}}
    values = _named_sizes({name: type_.shape for name, type_ in declared.items()}, known, sizes)

    random = np.random.default_rng(0)
    for name, type_ in entry.inputs:
        if name in wanted:
            shape = shapes.get(name, type_.shape)
            lengths = [size if isinstance(size, int) else values.get(size, 1) for size in shape]
            inputs[name] = _make_up(name, type_.name, lengths, random)
        elif name not in given:
            raise InputError(f'cannot make up input "{name}", a {describe(type_)}; give its value')
    return {name: inputs[name] for name, _ in entry.inputs}


def _named_sizes(
    declared: Mapping[str, Sizes], known: Mapping[str, Sizes], chosen: Mapping[str, int]
) -> dict[str | None, Any]:
    """The sizes that were chosen, and those that follow from the shapes that are known."""
    names = sorted({size for shape in declared.values() for size in shape if isinstance(size, str)})
    if unknown := [name for name in chosen if name not in names]:
        raise InputError(f"--size names {quoted(unknown)}; the named sizes are {quoted(names)}")
    values: dict[str | None, Any] = dict(chosen.items())
    loose = {size for shape in declared.values() for size in shape if isinstance(size, LooseName)}
    for name, shape in known.items():
        for size, length in zip(declared[name], shape, strict=False):
            if not isinstance(size, str):
                continue
            if values.setdefault(size, length) != length and (size in chosen or size not in loose):
                raise InputError(f'{size} is {values[size]}, but input "{name}" makes it {length}')
    return values


def _make_up(
    name: str, dtype: str, shape: list[int], random: np.random.Generator
) -> np.ndarray[Any, Any]:
    try:
        if dtype in dtypes.FLOATS:
            return random.standard_normal(shape).astype(dtypes.to_numpy(dtype))
        return np.ones(shape, dtype)  # One serves as a token, a mask, a count and a divisor.
    except (ValueError, MemoryError) as error:
        raise InputError(f'input "{name}" is too large at the shape {shape}') from error
