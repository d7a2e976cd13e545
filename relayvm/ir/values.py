"""The interpreter's values, and their conversion from and to Python's, by the VM's conventions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from relayvm import dtypes
from relayvm.errors import InputError
from relayvm.ir.adt import Constructor, TypeData
from relayvm.ir.expr import Expr, Function
from relayvm.ir.scopes import Scopes
from relayvm.ir.trampoline import Steps, drive, gather
from relayvm.ir.types import (
    FuncType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
    substitute_types,
)
from relayvm.sizes import Size, Symbol

# The data types that Python spells with its own values, and their constructors' numbers of fields.
_BUILT_IN = {"List": {"Cons": 2, "Nil": 0}, "Option": {"Some": 1, "None": 0}}

_Known: TypeAlias = dict[tuple[int, Type], tuple[Any, Any]]


@dataclass(eq=False, slots=True)
class Data:
    """A value of a data type."""

    constructor: str
    tag: int
    fields: tuple[Any, ...] = field(repr=False)

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)


@dataclass(eq=False, slots=True)
class Cell:
    """What a reference refers to."""

    value: Any


@dataclass(eq=False, repr=False, slots=True)
class Closure:
    function: Function
    scopes: Scopes  # Those of the global function that it is part of.
    captured: dict[Expr, Any]
    sizes: dict[Symbol, Size]


@dataclass(frozen=True, repr=False)
class Returned:
    """A function that a run returned, which Python can call or pass back in."""

    callee: Closure | Constructor
    type: FuncType
    enter: Callable[[Closure | Constructor, FuncType, Sequence[Any]], Any]

    def __call__(self, *args: Any) -> Any:
        return self.enter(self.callee, self.type, args)


class Converter:
    """Converts values from and to Python's. Subclasses may choose the classes that come out."""

    def __init__(self, data_types: Mapping[str, TypeData], enter: Callable[..., Any]) -> None:
        self._enter = enter
        self._data_types = data_types
        self._members = {
            name: {constructor.name_hint: constructor for constructor in data.constructors}
            for name, data in data_types.items()
        }
        self._built_in = {
            name
            for name, members in self._members.items()
            if _BUILT_IN.get(name) == {key: len(c.inputs) for key, c in members.items()}
        }

    def from_python(self, given: Any, type_: Type, where: str) -> Any:
        return drive(self._inward(given, type_, where, {}))

    def to_python(self, value: Any, type_: Type) -> Any:
        if isinstance(type_, TupleType):  # Each output apart, so that no two share memory.
            outputs = zip(value, type_.fields, strict=True)
            return tuple(drive(self._outward(*output, {})) for output in outputs)
        return drive(self._outward(value, type_, {}))

    def tensor(self, array: np.ndarray[Any, Any]) -> Any:
        return np.array(array)  # A copy, so that writing to it changes no constant or input.

    def data(self, constructor: str, tag: int, fields: Sequence[Any]) -> Any:
        return Data(constructor, tag, tuple(fields))

    def _inward(self, given: Any, type_: Type, where: str, known: _Known) -> Steps:
        return _once(known, given, type_, self._inward_new(given, type_, where, known))

    def _inward_new(self, given: Any, type_: Type, where: str, known: _Known) -> Steps:
        if isinstance(type_, TypeVar):
            type_ = self._guess_type(given, type_)
        match type_, given:
            case TensorType() as tensor, _:
                return _as_tensor(given, tensor, where)
            case TupleType(fields=types), tuple() | list() if len(given) == len(types):
                pairs = zip(given, types, strict=True)
                return tuple((yield gather([self._inward(*pair, where, known) for pair in pairs])))
            case TypeCall() as data_type, _:
                return (yield self._inward_data(given, data_type, where, known))
            case FuncType(), Returned():
                return given.callee
            case RefType(), Cell():
                return given
        raise InputError(f"{where} must be {type_}, but is of type {type(given).__name__}")

    def _guess_type(self, given: Any, anything: TypeVar) -> Type:
        """The outermost layer of the type of a value that is passed for a type parameter."""
        if isinstance(given, tuple):
            return TupleType([anything] * len(given))
        if isinstance(given, Returned | Cell):
            return given.type if isinstance(given, Returned) else RefType(anything)
        name = "Cons" if isinstance(given, list) else _constructor_of(given)
        for data_type, data in self._data_types.items():
            if name in self._members[data_type]:
                return data.header(*[anything] * len(data.type_vars))
        return TensorType(np.shape(given), np.asarray(given).dtype.name)

    def _inward_data(self, given: Any, type_: TypeCall, where: str, known: _Known) -> Steps:
        name = type_.func.name_hint
        members = self._members[name]
        if name == "List" and name in self._built_in and isinstance(given, list | tuple):
            items = yield gather([self._inward(x, type_.args[0], where, known) for x in given])
            cells = Data("Nil", members["Nil"].tag, ())
            for item in reversed(items):
                cells = Data("Cons", members["Cons"].tag, (item, cells))
            return cells
        key = _constructor_of(given)
        if name == "Option" and name in self._built_in and key not in members:
            key, fields = ("None", ()) if given is None else ("Some", (given,))
        else:
            by_tag = {constructor.tag: key for key, constructor in members.items()}
            key, fields = key or by_tag.get(getattr(given, "tag", -1)), getattr(given, "fields", ())
        if key not in members or len(fields) != len(members[key].inputs):
            forms = ", ".join(f"{key} of {len(c.inputs)} fields" for key, c in members.items())
            raise InputError(f"{where} must be {type_}, which is one of: {forms}")
        pairs = zip(fields, self._field_types(type_, key), strict=True)
        converted = yield gather([self._inward(*pair, where, known) for pair in pairs])
        return Data(key, members[key].tag, tuple(converted))

    def _field_types(self, type_: Type, constructor: str) -> list[Type]:
        data = next(d for name, d in self._data_types.items() if constructor in self._members[name])
        if isinstance(type_, TypeCall):
            data = self._data_types[type_.func.name_hint]
        chosen = dict(zip(data.type_vars, type_.parts(), strict=False))
        inputs = self._members[data.header.name_hint][constructor].inputs
        return [substitute_types(input_, chosen) for input_ in inputs]

    def _outward(self, value: Any, type_: Type, known: _Known) -> Steps:
        steps = self._outward_new(value, type_, known)
        has_fields = value.fields if isinstance(value, Data) else isinstance(value, tuple)
        return _once(known, value, type_, steps) if has_fields else steps

    def _outward_new(self, value: Any, type_: Type, known: _Known) -> Steps:
        match value:
            case tuple():
                pairs = zip(value, type_.parts() or [type_] * len(value), strict=True)
                return tuple((yield gather([self._outward(*pair, known) for pair in pairs])))
            case Data(constructor="Cons" | "Nil") if "List" in self._built_in:
                items, item_type = [], self._field_types(type_, "Cons")[0]
                while value.fields:
                    item, value = value.fields
                    items.append((yield self._outward(item, item_type, known)))
                return items
            case Data():
                pairs = zip(value, self._field_types(type_, value.constructor), strict=True)
                fields = yield gather([self._outward(*pair, known) for pair in pairs])
                if value.constructor in _BUILT_IN["Option"] and "Option" in self._built_in:
                    return fields[0] if fields else None
                return self.data(value.constructor, value.tag, fields)
            case Closure() | Constructor():
                own = (value.function if isinstance(value, Closure) else value).checked_type
                stated = type_ if isinstance(type_, FuncType) else own
                assert isinstance(stated, FuncType)
                return Returned(value, stated, self._enter)
        return value if isinstance(value, Cell) else self.tensor(value)


def _constructor_of(given: Any) -> Any:
    """The name of a data value's constructor, which it may hold as a name or as the node."""
    constructor = getattr(given, "constructor", None)
    return getattr(constructor, "name_hint", constructor)


def _once(known: _Known, value: Any, type_: Type, steps: Steps) -> Steps:
    """A part that several others hold is converted once, and stays shared."""
    key = id(value), type_
    if key not in known:
        known[key] = value, (yield steps)  # Holding the value keeps its address from being reused.
    return known[key][1]


def _as_tensor(given: Any, type_: TensorType, where: str) -> np.ndarray[Any, Any]:
    """An array must have the dtype already, and Python's numbers must fit it."""
    dtype = dtypes.to_numpy(type_.dtype)
    try:
        array = np.asarray(given)
        if not hasattr(given, "dtype") and _holds(type_.dtype, array):
            array = np.array(given, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{where} must be {type_}: {error}") from None
    if (array.dtype.name, array.ndim) != (type_.dtype, type_.rank):
        found = f"dtype {array.dtype.name} and shape {array.shape}"
        raise InputError(f"{where} must be {type_}, but has {found}")
    for axis, (size, actual) in enumerate(zip(type_.shape, array.shape, strict=True)):
        if isinstance(size, int) and size != actual:
            raise InputError(
                f"{where} must have {size} as the size of axis {axis}, but has {actual}"
            )
    return array.astype(dtype, copy=False)


def _holds(dtype: str, numbers: np.ndarray[Any, Any]) -> bool:
    kinds = "biuf" if dtype in dtypes.FLOATS else "biu" if dtype in dtypes.INTEGERS else "b"
    return numbers.size == 0 or numbers.dtype.kind in kinds
