"""Python's side of the values that are neither tensors nor tuples."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from relayvm.errors import InputError
from relayvm.vm._native.core import Handle
from relayvm.vm.types import BoundType

if TYPE_CHECKING:
    from relayvm.vm.machine import VirtualMachine


class ADT:
    """A value of a data type, such as `ADT("Node", [left, right])`.

    One that is built to be passed in gives its constructor's name or its tag, and the other is
    None. One that a run returns has both.
    """

    __slots__ = ("constructor", "fields", "tag")

    def __init__(
        self, constructor: str | int, fields: Iterable[Any] = (), *, tag: int | None = None
    ) -> None:
        if not isinstance(constructor, str | int):
            raise InputError(f"an ADT needs a constructor's name or tag, not {constructor!r}")
        self.constructor = constructor if isinstance(constructor, str) else None
        self.tag = tag if isinstance(constructor, str) else constructor
        self.fields = tuple(fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return _ShortRepr().repr(self)


class _ShortRepr(reprlib.Repr):
    """Data can be a million cells deep."""

    def __init__(self) -> None:
        super().__init__()
        self.maxother = 80

    def repr_ADT(self, value: ADT, level: int) -> str:
        name = value.tag if value.constructor is None else value.constructor
        return f"ADT({name!r}, {self.repr_list(list(value.fields), level)})"


class Opaque:
    """A value that stays in the VM. It can be passed back to any machine of its executable."""

    def __init__(self, machine: VirtualMachine, handle: Handle, type_: BoundType) -> None:
        handle.share()
        self._machine = machine
        self._handle = handle
        self._type = type_

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._type}>"


class Reference(Opaque):
    """A mutable cell that a run returned."""


class Closure(Opaque):
    """A function that a run returned. Calling it runs it on the same machine."""

    def __call__(self, *args: object) -> Any:
        return self._machine._call(self, args)
