"""Values in a graph that are not tensors of ours."""

from __future__ import annotations

from typing import Any

from relayvm import dtypes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder, Deferred
from relayvm.ir.expr import Expr
from relayvm.ir.types import UNIT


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


def supported(dtype: str) -> str:
    if dtype not in dtypes.ALL:
        raise Opaque(dtype).refusal()
    return dtype
