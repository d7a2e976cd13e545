"""Operators as the language sees them, and their registry. `relayvm.ops` defines them."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from relayvm.errors import UnsupportedError
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Call, Callee
from relayvm.ir.op_kinds import kind_of
from relayvm.ir.types import TensorType
from relayvm.sizes import Size, Symbol

_REGISTRY: dict[str, Op] = {}


class Op(Callee):
    """A named primitive, free of effects. Calling it builds a `Call`."""

    is_pure = True  # Whether the same operands always give the same result.

    def __init__(self, name: str) -> None:
        if name in _REGISTRY:
            raise ValueError(f"an operator named {name} already exists")
        self.name = name
        _REGISTRY[name] = self

    @staticmethod
    def get(op_name: str) -> Op:
        return get_op(op_name)

    @staticmethod
    def list_op_names() -> list[str]:
        return list(all_ops())

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == "TOpPattern"

    def get_attr(self, attr_name: str) -> int:
        if not self.has_attr(attr_name):
            raise UnsupportedError(f"an operator has no {attr_name}, but only a TOpPattern")
        return kind_of(self.name)

    @property
    def defaults(self) -> Attrs:
        """The attributes that Relay text may leave out."""
        raise NotImplementedError

    def evaluate(self, args: Sequence[Any], attrs: Attrs) -> Any:
        """Run the NumPy reference on arrays, or tuples of them. `attrs` holds no symbols."""
        raise NotImplementedError

    def attrs_at(self, call: Call, values: Mapping[Symbol, Size], args: Sequence[Any]) -> Attrs:
        """What `call`'s attributes mean with `values` for its sizes, on new atoms or on arrays."""
        return call.attrs.substitute(values)

    def only_moves(self, call: Call) -> bool:
        """Whether the call's floats are all copied from its operands, with no arithmetic."""
        return False

    def weight_types(self, data: TensorType, attrs: Attrs) -> Sequence[TensorType]:
        """The types of the inputs after the first, if the first and the attributes fix them."""
        return ()

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return get_op, (self.name,)


def all_ops() -> dict[str, Op]:
    importlib.import_module("relayvm.ops")  # Importing the definitions fills the registry.
    return _REGISTRY


def get_op(name: str) -> Op:
    if name not in _REGISTRY and name not in all_ops():
        close = difflib.get_close_matches(name, _REGISTRY, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise UnsupportedError(f"there is no operator named {name}{hint}")
    return _REGISTRY[name]
