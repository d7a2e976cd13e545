"""The attributes of a call or function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.sizes import Size, Symbol, Symbolic


class Attrs(Mapping[str, Any]):
    """An immutable mapping that is also read with a dot. Values may hold symbolic sizes."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = {name: _freeze(value) for name, value in (values or {}).items()}
        self._key = frozenset((name, _key(value)) for name, value in self._values.items())

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attrs) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Attrs, (self._values,)

    def __repr__(self) -> str:
        return f"Attrs({self._values})"

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return sizes.symbols(*_symbolic_in(tuple(self._values.values())))

    def substitute(self, values: Mapping[Symbol, Size]) -> Attrs:
        if not values or not any(symbol in values for symbol in self.symbols):
            return self
        return Attrs({name: _substituted(value, values) for name, value in self._values.items()})


def _substituted(value: Any, values: Mapping[Symbol, Size]) -> Any:
    if isinstance(value, tuple):
        return tuple(_substituted(item, values) for item in value)
    return sizes.substitute(value, values) if isinstance(value, Symbolic) else value


def _freeze(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple | range) else value


def _key(value: Any) -> Any:
    """A key with floats as their bits, so that 0.0 differs from -0.0 and NaN equals itself."""
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return (float, value.hex()) if isinstance(value, float) else value


def _symbolic_in(value: Any) -> Iterator[Symbolic]:
    if isinstance(value, tuple):
        for item in value:
            yield from _symbolic_in(item)
    elif isinstance(value, Symbolic):
        yield value
