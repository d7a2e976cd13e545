"""The declared types of values that cross into and out of the VM."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from relayvm.serialize.program import Constructor, ValueType

# The data types that Python spells with its own values, and their constructors' numbers of fields.
_BUILT_IN = {"List": {"Cons": 2, "Nil": 0}, "Option": {"Some": 1, "None": 0}}


def describe(type_: ValueType) -> str:
    """The type as Relay text."""
    parts = [describe(part) for part in type_.parts]
    match type_.kind:
        case "tensor" if type_.shape:
            sizes = ", ".join("?" if size is None else str(size) for size in type_.shape)
            return f"Tensor[({sizes}), {type_.name}]"
        case "tuple":
            return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
        case "data" if parts:
            return f"{type_.name}[{', '.join(parts)}]"
        case "function":
            return f"fn ({', '.join(parts[:-1])}) -> {parts[-1]}"
        case "reference":
            return f"ref({parts[0]})"
        case _:
            return type_.name


class TypeTable:
    """An executable's types and constructors."""

    def __init__(self, types: Sequence[ValueType], constructors: Sequence[Constructor]) -> None:
        self.constructors = constructors
        self.indices = {type_: index for index, type_ in enumerate(types)}
        self.any = BoundType(self, ValueType("parameter", "any"), ())

        # For each data type, its constructors' indices by name.
        self.data_types: dict[str, dict[str, int]] = defaultdict(dict)
        for index, constructor in enumerate(constructors):
            self.data_types[constructor.data_type][constructor.name] = index
        self.built_in = {
            name
            for name, members in self.data_types.items()
            if _BUILT_IN.get(name) == {k: len(constructors[i].fields) for k, i in members.items()}
        }
        self._bound: dict[tuple[ValueType, tuple[BoundType, ...]], BoundType] = {}

    def bind(self, type_: ValueType, scope: tuple[BoundType, ...] = ()) -> BoundType:
        """`type_`, with its parameters standing for the types in `scope`."""
        if type_.kind == "parameter":
            return scope[type_.position] if 0 <= type_.position < len(scope) else self.any
        # With the scope dropped where it is not needed, recursive types have finitely many keys.
        key = (type_, scope if type_.parts else ())
        return self._bound.get(key) or self._bound.setdefault(key, BoundType(self, *key))


class Member(NamedTuple):
    """A constructor, in one instance of its data type."""

    number: int  # In the table of constructors.
    tag: int
    fields: tuple[BoundType, ...]


class BoundType:
    """A type within a data type's fields, together with that data type's arguments."""

    def __init__(self, table: TypeTable, type_: ValueType, scope: tuple[BoundType, ...]) -> None:
        self.kind = type_.kind
        self.name = type_.name
        self.is_list = (self.kind, self.name) == ("data", "List") and "List" in table.built_in
        self._table = table
        self._type = type_
        self._scope = scope
        self._fields: dict[int, tuple[BoundType, ...]] = {}

    @cached_property
    def parts(self) -> tuple[BoundType, ...]:
        return tuple(self._table.bind(part, self._scope) for part in self._type.parts)

    def fields(self, constructor: int) -> tuple[BoundType, ...]:
        """The types of a constructor's fields, in this instance of its data type."""
        if constructor not in self._fields:
            declared = self._table.constructors[constructor].fields
            self._fields[constructor] = tuple(self._table.bind(f, self.parts) for f in declared)
        return self._fields[constructor]

    @cached_property
    def members(self) -> dict[str, Member]:
        """A data type's constructors, by name."""
        return {
            name: Member(number, self._table.constructors[number].tag, self.fields(number))
            for name, number in self._table.data_types[self.name].items()
        }

    def admits(self, other: BoundType) -> bool:
        """Whether a closure or reference of type `other` is safe to use at this type."""
        return self.kind == "parameter" or self.substituted == other.substituted

    @cached_property
    def substituted(self) -> ValueType:
        parts = tuple(part.substituted for part in self.parts)
        return ValueType(self.kind, self.name, parts, self._type.shape)

    @cached_property
    def native(self) -> tuple[int, tuple[object, ...]]:
        """The form that the native checker takes."""
        index = -1 if self.kind == "parameter" else self._table.indices[self._type]
        return index, tuple(argument.native for argument in self._scope)

    def __str__(self) -> str:
        return describe(self.substituted)
