"""Converts nested values between Python and the VM, without recursion.

Only what conversion needs is checked here. The native core checks the finished value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from relayvm.errors import ExecutionError, InputError
from relayvm.vm._native.core import Handle, plain_handle
from relayvm.vm.arrays import dense_array, on_gpu
from relayvm.vm.types import BoundType
from relayvm.vm.values import ADT, Closure, Opaque, Reference

if TYPE_CHECKING:
    from relayvm.vm.machine import VirtualMachine

# An array that gets here is most often strided. Up to this size, asking costs more than copying.
_SMALL_BYTES = 1 << 16


class Branch(NamedTuple):
    """A value that is built from its converted children."""

    build: Callable[[list[Any]], Any]
    children: Sequence[tuple[Any, BoundType]]


class Visitor(Protocol):
    def identity(self, value: Any, /) -> int | None:
        """What marks a part that several others may hold, or None to convert it each time."""

    def visit(self, value: Any, type_: BoundType, /) -> Any:
        """A finished value or a branch."""


def convert(root: object, type_: BoundType, visitor: Visitor) -> Any:
    """A shared part is converted once for each type that it has, and stays shared."""
    finished: list[Any] = []
    known: dict[tuple[int | None, BoundType], tuple[Any, Any]] = {}
    pending: list[tuple[Any, BoundType]] = [(root, type_)]
    while pending:
        value, type_ = pending.pop()
        if isinstance(value, _Waiting):
            value, identity, (build, children) = value
            start = len(finished) - len(children)
            result = build(finished[start:])
            del finished[start:]
        elif (identity := visitor.identity(value), type_) in known:
            _, result = known[identity, type_]
        elif isinstance(result := visitor.visit(value, type_), Branch):
            pending.append((_Waiting(value, identity, result), type_))
            pending += reversed(result.children)
            continue
        if identity is not None:
            known[identity, type_] = value, result  # Held, so that its address is not reused.
        finished.append(result)
    return finished[0]


class _Waiting(NamedTuple):
    """A branch whose children are being converted."""

    value: object
    identity: int | None
    branch: Branch


def to_vm(machine: VirtualMachine, name: str, given: Any, type_: BoundType) -> Handle:
    is_small_array = type(given) is np.ndarray and given.nbytes <= _SMALL_BYTES
    handle = plain_handle(given.copy() if is_small_array else given, type_, ADT)
    return handle or convert(given, type_, _Inward(machine, name, given))


def to_python(machine: VirtualMachine, handle: Handle, type_: BoundType) -> Any:
    outward = Outward(machine)
    if handle.kind == type_.kind == "tuple":  # Each output apart, so that no two share memory.
        outputs: Branch = outward.visit(handle, type_)
        return tuple(convert(output, declared, outward) for output, declared in outputs.children)
    return convert(handle, type_, outward)


class _Inward:
    def __init__(self, machine: VirtualMachine, name: str, root: object) -> None:
        self._table = machine._types
        self._name = name
        self._root = root
        self._open_lists: set[int] = set()

    def identity(self, given: object) -> int | None:
        return None if isinstance(given, int | float) else id(given)

    def visit(self, given: Any, type_: BoundType) -> Handle | Branch:
        match type_.kind:
            case "tensor":
                return self._tensor(given, type_.name)
            case "tuple" if isinstance(given, tuple | list) and len(given) == len(type_.parts):
                return Branch(Handle.of_tuple, list(zip(given, type_.parts, strict=True)))
            case "data":
                return self._data(given, type_)
            case "function" | "reference" if isinstance(given, Opaque):
                return self._opaque(given, type_)
            case "parameter":
                return self._anything(given, type_)
        raise self._misfit(given, type_)

    def _tensor(self, given: object, dtype: str | None) -> Handle:
        handle = Handle.of_tensor(on_gpu(given, self._where(given)) or given, dtype)
        handle = handle or Handle.of_tensor(dense_array(given, dtype, self._where(given)), dtype)
        assert handle is not None
        return handle

    def _anything(self, given: object, type_: BoundType) -> Handle | Branch:
        if isinstance(given, tuple):
            return Branch(Handle.of_tuple, [(field, type_) for field in given])
        if isinstance(given, Opaque):
            return self._opaque(given, type_)
        if isinstance(given, list) and "List" in self._table.built_in:
            return self._list(given, type_)
        if isinstance(given, ADT):
            return self._adt(given, range(len(self._table.constructors)), type_)
        return self._tensor(given, None)

    def _data(self, given: object, type_: BoundType) -> Handle | Branch:
        members = self._table.data_types[type_.name]
        built_in = type_.name if type_.name in self._table.built_in else None
        if built_in == "List" and isinstance(given, list | tuple):
            return self._list(given, type_)
        if built_in == "Option" and not (isinstance(given, ADT) and given.constructor in members):
            if given is None:
                return Handle.of_data(members["None"], ())
            return self._constructed(members["Some"], [given], type_)
        if isinstance(given, ADT):
            return self._adt(given, list(members.values()), type_)
        raise self._misfit(given, type_)

    def _list(self, items: Sequence[object], type_: BoundType) -> Branch:
        members = self._table.data_types["List"]
        if id(items) in self._open_lists:
            raise InputError(f'input "{self._name}" contains itself')
        self._open_lists.add(id(items))

        def build(heads: list[Handle]) -> Handle:
            self._open_lists.remove(id(items))
            cells = Handle.of_data(members["Nil"], ())
            for head in reversed(heads):
                cells = Handle.of_data(members["Cons"], (head, cells))
            return cells

        item_type = type_.fields(members["Cons"])[0]
        return Branch(build, [(item, item_type) for item in items])

    def _adt(self, given: ADT, candidates: Sequence[int], type_: BoundType) -> Branch:
        constructors = self._table.constructors
        for index in candidates:
            known = constructors[index]
            if given.constructor in (known.name, None) and given.tag in (known.tag, None):
                return self._constructed(index, given.fields, type_)
        names = ", ".join(constructors[index].name for index in candidates)
        used = given.tag if given.constructor is None else given.constructor
        raise InputError(
            f"{self._where(given)} has the constructor {used!r}, but {type_} has only {names}"
        )

    def _constructed(self, index: int, fields: Sequence[object], type_: BoundType) -> Branch:
        types = type_.fields(index)
        if len(fields) != len(types):
            name = self._table.constructors[index].name
            raise InputError(
                f'input "{self._name}" gives {name} {len(fields)} fields, but it takes {len(types)}'
            )
        return Branch(partial(Handle.of_data, index), list(zip(fields, types, strict=True)))

    def _opaque(self, given: Opaque, type_: BoundType) -> Handle:
        if given._machine._types is not self._table:
            raise InputError(f"{self._where(given)} comes from another executable")
        if not type_.admits(given._type):
            raise InputError(f"{self._where(given)} must be {type_}, but is {given._type}")
        return given._handle

    def _where(self, given: object) -> str:
        return f'{"" if given is self._root else "a value inside "}input "{self._name}"'

    def _misfit(self, given: object, type_: BoundType) -> InputError:
        found = f"of type {type(given).__name__}"
        if isinstance(given, tuple | list):
            found = f"a {type(given).__name__} of {len(given)} values"
        return InputError(f"{self._where(given)} must be {type_}, but is {found}")


class Outward:
    def __init__(self, machine: VirtualMachine) -> None:
        self._machine = machine
        self._table = machine._types

    def identity(self, handle: Handle) -> int | None:
        return handle.identity

    def visit(self, handle: Handle, type_: BoundType) -> Any:
        kind = handle.kind
        if kind == "tensor":
            return handle.export()
        if type_.kind not in (kind, "parameter"):
            raise ExecutionError(f"the bytecode is wrong: its result is not the declared {type_}")
        if kind == "tuple":
            fields = handle.fields()
            types = type_.parts if len(type_.parts) == len(fields) else [type_] * len(fields)
            return Branch(tuple, list(zip(fields, types, strict=True)))
        if kind == "data":
            return self._data(handle, type_)
        return (Closure if kind == "function" else Reference)(self._machine, handle, type_)

    def _data(self, handle: Handle, type_: BoundType) -> Branch | list[Any]:
        constructor = self._table.constructors[handle.constructor]
        built_in = constructor.data_type if constructor.data_type in self._table.built_in else None
        if built_in == "List":
            item_type = type_.fields(self._table.data_types["List"]["Cons"])[0]
            items, is_flat = [], item_type.kind == "tensor"
            while cell := handle.fields():
                head, handle = cell
                items.append(self.visit(head, item_type) if is_flat else (head, item_type))
            return items if is_flat else Branch(list, items)
        children = list(zip(handle.fields(), type_.fields(handle.constructor), strict=True))
        if built_in == "Option":
            return Branch(lambda fields: fields[0] if fields else None, children)
        return Branch(partial(ADT, constructor.name, tag=constructor.tag), children)
