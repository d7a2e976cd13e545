"""What `check` asks of a framework."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeAlias

from relayvm.errors import ExecutionError
from relayvm.ir.module import IRModule

Feed: TypeAlias = Mapping[str, Any]  # Arrays, lists of them, or None.


class NodeValue(NamedTuple):
    """What a node gave in its framework. `inside` has each run of a graph that the node holds."""

    node: str
    operator: str
    value: Any
    inside: Callable[[], Iterator[tuple[str, Exposed]]] = lambda: iter(())


class Exposed(NamedTuple):
    """A model imported so as to return all of `values`, which are in the order of its nodes."""

    module: IRModule
    inputs: Feed
    values: Sequence[NodeValue]


class Original(Protocol):
    framework: str

    @property
    def module(self) -> IRModule:
        """The model as relayvm imports it."""

    def run(self, inputs: Feed) -> list[Any]:
        """The framework's outputs, in the module's order and forms."""

    def expose(self, inputs: Feed) -> Exposed: ...


@contextmanager
def running() -> Iterator[None]:
    """A framework fails with errors of many kinds, and here each means the same."""
    try:
        yield
    except Exception as error:
        raise ExecutionError(str(error)) from error
