"""Relay's types."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from typing import TypeAlias, cast

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.display import Displayed
from relayvm.sizes import Size, Symbol

Dim: TypeAlias = Size | None  # None is Relay's `?`: some size, not known to equal any other.

# Integer tensors of up to this many elements can carry their values in their types.
MAX_VALUES = 32
MAX_AXES = 64  # NumPy's limit.
# Types are walked as trees, and a few lines of a program can double one again and again.
MAX_DEPTH, MAX_PARTS = 128, 50_000
TOO_DEEP = f"a type may be nested at most {MAX_DEPTH} deep"


class Type(Displayed):
    """The base of all types. Types are immutable, and equal when their structure is."""

    _depth = _part_count = 0

    def _measure(self) -> None:
        depth = count = 0
        for part in self.parts():
            depth, count = max(depth, part._depth + 1), count + part._part_count + 1
        if depth > MAX_DEPTH:
            raise TypeCheckError(TOO_DEEP)
        if count > MAX_PARTS:
            raise TypeCheckError(f"a type may have at most {MAX_PARTS} parts")
        vars(self).update(_depth=depth, _part_count=count)

    def parts(self) -> tuple[Type, ...]:
        return ()

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return self

    def __str__(self) -> str:
        from relayvm.ir.text.types import format_type

        return format_type(self)


@dataclass(frozen=True, init=False, repr=False)
class TensorType(Type):
    """A tensor of known rank. A size is an integer, a name, a symbolic size, or None for any.

    `values` holds the elements of a small integer or bool tensor, in row-major order, where they
    are known as sizes. On a variable, a symbol among them that is not in scope takes its value
    from that element, just as one in `shape` takes it from that axis.
    """

    shape: tuple[Dim, ...]
    dtype: str
    values: tuple[Size, ...] | None = field(compare=False)

    def __init__(
        self,
        shape: Iterable[Dim | str],
        dtype: str = "float32",
        values: Iterable[Size] | None = None,
    ) -> None:
        if dtype not in dtypes.ALL:
            raise TypeCheckError(f"{dtype!r} is not a dtype; choose from {', '.join(dtypes.ALL)}")
        object.__setattr__(self, "shape", tuple(map(_as_dim, shape)))
        if len(self.shape) > MAX_AXES:
            raise TypeCheckError(f"a tensor may have {MAX_AXES} axes, not {len(self.shape)}")
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "values", None if values is None else tuple(values))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The shape of a type in which every `?` has been given a symbol."""
        assert None not in self.shape, self
        return cast(tuple[Size, ...], self.shape)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if not all(isinstance(dim, int) for dim in self.shape):
            raise TypeCheckError(f"{self} has sizes that are not known until run time")
        return cast(tuple[int, ...], self.shape)


def _as_dim(dim: Dim | str) -> Dim:
    if isinstance(dim, str):
        return Symbol.named(dim)
    if dim is None or isinstance(dim, sizes.Symbolic):
        return dim
    if not 0 <= operator.index(dim) < 2**63:
        hint = "write an unknown one as None or a name" if dim < 0 else "it must fit int64"
        raise TypeCheckError(f"a size cannot be {dim}; {hint}")
    return operator.index(dim)


@dataclass(frozen=True, repr=False)
class TupleType(Type):
    """The type of a tuple with these `fields`."""

    fields: Sequence[Type]

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(self.fields))
        self._measure()

    def parts(self) -> tuple[Type, ...]:
        return tuple(self.fields)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return TupleType(parts)


@dataclass(frozen=True, eq=False, repr=False)
class TypeVar(Type):
    """A parameter of a polymorphic function or data type. Its name is only a hint."""

    name_hint: str


@dataclass(frozen=True, repr=False)
class GlobalTypeVar(Type):
    """The name of a data type. Calling it applies it to type arguments."""

    name_hint: str

    def __call__(self, *args: Type) -> TypeCall:
        return TypeCall(self, args)


@dataclass(frozen=True, repr=False)
class TypeCall(Type):
    """A data type with its type arguments, such as `List[int32]`."""

    func: GlobalTypeVar
    args: Sequence[Type]

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", tuple(self.args))
        self._measure()

    def parts(self) -> tuple[Type, ...]:
        return tuple(self.args)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return TypeCall(self.func, parts)


@dataclass(frozen=True, eq=False, repr=False)
class FuncType(Type):
    """A function's type. Each call binds `type_params`, and the symbols in `arg_types`, anew."""

    arg_types: Sequence[Type]
    ret_type: Type
    type_params: Sequence[TypeVar] = ()
    type_constraints: InitVar[Sequence[object] | None] = None

    def __post_init__(self, type_constraints: Sequence[object] | None) -> None:
        if type_constraints:
            raise TypeCheckError("a function's type takes no constraints")
        object.__setattr__(self, "arg_types", tuple(self.arg_types))
        object.__setattr__(self, "type_params", tuple(self.type_params or ()))
        self._measure()

    def parts(self) -> tuple[Type, ...]:
        return (*self.arg_types, self.ret_type)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return FuncType(parts[:-1], parts[-1], self.type_params)

    def __eq__(self, other: object) -> bool:
        """Type parameters are told apart only by their positions."""
        if not isinstance(other, FuncType) or len(self.type_params) != len(other.type_params):
            return False
        shared = [TypeVar("") for _ in self.type_params]
        return self._parts_with(shared) == other._parts_with(shared)

    def __hash__(self) -> int:
        return hash(len(self.arg_types) if self.type_params else self.parts())

    def _parts_with(self, type_args: Sequence[Type]) -> list[Type]:
        values = dict(zip(self.type_params, type_args, strict=True))
        return [substitute_types(part, values) if values else part for part in self.parts()]


@dataclass(frozen=True, repr=False)
class RefType(Type):
    """The type of a reference that holds a `value`."""

    value: Type

    def __post_init__(self) -> None:
        self._measure()

    def parts(self) -> tuple[Type, ...]:
        return (self.value,)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return RefType(parts[0])


@dataclass(frozen=True, eq=False, repr=False)
class IncompleteType(Type):
    """A type for inference to find."""


@dataclass(frozen=True, eq=False, repr=False)
class IncompleteTensor(IncompleteType):
    """A tensor whose shape is for inference to find."""

    dtype: str


UNIT = TupleType(())


def scalar_type(dtype: str) -> TensorType:
    """The type of a tensor of rank 0."""
    return TensorType((), dtype)


def walk_type(type_: Type) -> Iterator[Type]:
    yield type_
    for part in type_.parts():
        yield from walk_type(part)


def map_type(type_: Type, change: Callable[[Type], Type]) -> Type:
    """Rebuild `type_` from the leaves up, passing each part through `change`."""
    if parts := type_.parts():
        type_ = type_.with_parts([map_type(part, change) for part in parts])
    return change(type_)


def type_symbols(type_: Type) -> frozenset[Symbol]:
    tensors = [part for part in walk_type(type_) if isinstance(part, TensorType)]
    found = [size for t in tensors for size in (*t.shape, *(t.values or ())) if size is not None]
    return sizes.symbols(*found)


def substitute_sizes(type_: Type, values: Mapping[Symbol, Dim]) -> Type:
    """Replace symbols. A size that depends on one that maps to None widens to `?`."""
    known = {s: value for s in type_symbols(type_) if (value := values.get(s)) is not None}
    lost = {s for s in type_symbols(type_) if s in values and s not in known}

    def in_dim(dim: Dim) -> Dim:
        return None if dim is None or sizes.symbols(dim) & lost else sizes.substitute(dim, known)

    def in_tensor(part: Type) -> Type:
        if not isinstance(part, TensorType):
            return part
        kept = [new for value in part.values or () if (new := in_dim(value)) is not None]
        is_whole = part.values is not None and len(kept) == len(part.values)
        return TensorType(map(in_dim, part.shape), part.dtype, kept if is_whole else None)

    return map_type(type_, in_tensor) if known or lost else type_


def substitute_types(type_: Type, values: Mapping[TypeVar, Type]) -> Type:
    return map_type(type_, lambda t: values.get(t, t) if isinstance(t, TypeVar) else t)


def without_sizes(type_: Type) -> Type:
    if isinstance(type_, TupleType):
        return TupleType(list(map(without_sizes, type_.fields)))
    return TensorType([None] * type_.rank, type_.dtype) if isinstance(type_, TensorType) else type_


def without_values(type_: Type) -> Type:
    return map_type(type_, lambda t: replace(t, values=None) if isinstance(t, TensorType) else t)


def exact_key(type_: Type) -> object:
    """A dictionary key that, unlike `==`, tells apart types that differ only in their values."""
    if isinstance(type_, TensorType):
        return type_.shape, type_.dtype, type_.values
    return type_, tuple(t.values for t in walk_type(type_) if isinstance(t, TensorType))
