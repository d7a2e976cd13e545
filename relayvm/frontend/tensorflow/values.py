"""Values in a graph that are not tensors of ours."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder, Deferred
from relayvm.ir.expr import Expr
from relayvm.ir.types import UNIT, TensorType

# A complex tensor is a real one of pairs, with one more axis.
PART_TYPES = {"complex64": "float32", "complex128": "float64"}


class Opaque(Deferred):
    """A value that may be passed around, as the text of an assertion is, but not computed with."""

    def __init__(self, kind: str, content: Any = None) -> None:
        self.kind, self.content, self.known_type = kind, content, UNIT

    def build(self, block: Builder) -> Expr:
        raise self.refusal()

    def refusal(self) -> UnsupportedError:
        return UnsupportedError(f"values of type {self.kind} are not supported")

    @property
    def tensor_type(self) -> Any:
        raise self.refusal()


class Table(Opaque):
    def __init__(self, keys: np.ndarray[Any, Any], values: np.ndarray[Any, Any]) -> None:
        super().__init__("table")
        self.keys, self.values = keys, values


class Changing(Opaque):
    """A variable whose updates were dropped."""

    def __init__(self, name: str, value: np.ndarray[Any, Any]) -> None:
        super().__init__("variable")
        self.name, self.known_type = name, TensorType(value.shape, value.dtype.name)

    def refusal(self) -> UnsupportedError:
        return state_refusal(f'"{self.name}"')


def state_refusal(place: str) -> UnsupportedError:
    return UnsupportedError(
        f"the graph changes its variables, at node {place}, but they become constants; "
        "trace it for inference, with any state as inputs and outputs"
    )


def supported(dtype: str) -> str:
    if dtype not in dtypes.ALL:
        raise Opaque(dtype).refusal()
    return dtype
