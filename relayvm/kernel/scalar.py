"""Scalar expressions: what a kernel computes for one element.

Equal expressions are the same object, so a value that is needed twice is computed once. Indices
are symbolic sizes rather than scalars, which lets reshapes and slices simplify away.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, dataclass_transform
from weakref import WeakValueDictionary

import numpy as np

from relayvm import dtypes, sizes
from relayvm._once import once
from relayvm.errors import TypeCheckError
from relayvm.sizes import Size, Symbol, Symbolic

Operand: TypeAlias = "Scalar | Size | float"

# Appears among the symbols of whatever reads a variable or buffer that the kernel changes.
MUTABLE = Symbol("mutable")


class Lane(Symbol):
    """The position in a vector. Whatever depends on a lane is computed for all lanes at once."""

    def __init__(self, width: int) -> None:
        super().__init__("lane", extent=width)
        self.width = width


@dataclass(frozen=True, eq=False)
class Buffer:
    """Dense row-major memory."""

    name: str
    shape: tuple[Size, ...]
    dtype: str
    is_writable: bool = False

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    def offset(self, index: Size | Sequence[Size]) -> Size:
        return flat_index(index if isinstance(index, Sequence) else (index,), self.shape)

    def __getitem__(self, index: Size | Sequence[Size]) -> Scalar:
        return Load(self, self.offset(index))


def flat_index(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    offset: Size = 0
    for position, extent in zip(index, shape, strict=True):
        offset = offset * extent + position
    return offset


def _method(operation: str) -> Callable[[Scalar, Operand], Scalar]:
    return lambda self, other: apply(operation, self, other)


def _reflected(operation: str) -> Callable[[Scalar, Operand], Scalar]:
    return lambda self, other: apply(operation, other, self)


class Scalar:
    """The base of scalar expressions. Python's operators build new ones; use `equal` for `==`."""

    dtype: str
    __array_ufunc__ = None

    def parts(self) -> tuple[Scalar | Size, ...]:
        return ()

    def with_parts(self, parts: Sequence[Any]) -> Scalar:
        return self

    @once
    def symbols(self) -> frozenset[Symbol]:
        """The sizes, indices and lanes that the value depends on."""
        return frozenset().union(*[p.symbols for p in self.parts() if not isinstance(p, int)])

    def astype(self, dtype: str) -> Scalar:
        if dtype == self.dtype:
            return self
        if narrow := [name for name in (self.dtype, dtype) if name in dtypes.NARROW]:
            raise TypeCheckError(f"is not defined for {narrow[0]}; cast it first")
        if dtype == "bool":
            return ~equal(self, 0)
        return Apply("cast", (self,), dtype)

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __lt__, __gt__ = _method("less"), _reflected("less")
    __le__, __ge__ = _method("less_equal"), _reflected("less_equal")
    __and__ = __rand__ = _method("and")
    __or__ = __ror__ = _method("or")
    __xor__ = _method("xor")
    __lshift__ = _method("shift_left")
    __rshift__ = _method("shift_right")

    def __neg__(self) -> Scalar:
        return apply("negative", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __invert__(self) -> Scalar:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's values are not known until it runs; use select() or guard()")

    def __repr__(self) -> str:
        from relayvm.kernel.text import format_scalar

        return format_scalar(self)


@dataclass_transform(eq_default=False, frozen_default=True)
class _Interned(type):
    """Makes a class a dataclass with one instance for each value of its fields.

    Only the type checker holds it frozen, since a frozen one is three times slower to make.
    """

    def __init__(cls, *definition: Any) -> None:
        super().__init__(*definition)
        dataclass(eq=False, repr=False)(cls)  # type: ignore[arg-type]
        cls._instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()

    def __call__(cls, *fields: Any) -> Any:
        instance = cls._instances.get(fields)
        if instance is None:
            instance = cls._instances[fields] = super().__call__(*fields)
        return instance


class Literal(Scalar, metaclass=_Interned):
    bits: bytes
    dtype: str

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, dtypes.to_numpy(self.dtype))[0].item()


class SizeValue(Scalar, metaclass=_Interned):
    """A size as an int64, or a condition on sizes as a bool."""

    size: Size
    dtype: str

    def parts(self) -> tuple[Size]:
        return (self.size,)

    def with_parts(self, parts: Sequence[Any]) -> Scalar:
        return as_scalar(parts[0], self.dtype)


class Load(Scalar, metaclass=_Interned):
    buffer: Buffer
    offset: Size

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.buffer.dtype

    @once
    def symbols(self) -> frozenset[Symbol]:
        return sizes.symbols(self.offset, MUTABLE if self.buffer.is_writable else 0)

    def parts(self) -> tuple[Size]:
        return (self.offset,)

    def with_parts(self, parts: Sequence[Any]) -> Scalar:
        return Load(self.buffer, parts[0])


class Apply(Scalar, metaclass=_Interned):
    """One of `OPERATIONS` or of `dots.DOTS`, an idiom, a `cast`, a `reinterpret` or a `select`."""

    operation: str
    args: tuple[Scalar, ...]
    dtype: str

    def parts(self) -> tuple[Scalar, ...]:
        return self.args

    def with_parts(self, parts: Sequence[Any]) -> Scalar:
        if self.operation == "select":
            return select(*parts)
        return Apply(self.operation, tuple(parts), self.dtype)


class Guard(Scalar, metaclass=_Interned):
    """A choice that evaluates only one arm, so the other may read out of bounds."""

    condition: Scalar
    then: Scalar
    otherwise: Scalar
    dtype: str

    def parts(self) -> tuple[Scalar, ...]:
        return (self.condition, self.then, self.otherwise)

    def with_parts(self, parts: Sequence[Any]) -> Scalar:
        return guard(*parts)


class Choice(Scalar, metaclass=_Interned):
    """One of `options`. Schedules unroll the index, so that the options share their work."""

    index: Size
    options: tuple[Scalar, ...]
    dtype: str

    def parts(self) -> tuple[Scalar | Size, ...]:
        return (self.index, *self.options)

    def with_parts(self, parts: Sequence[Any]) -> Scalar:
        return choose(parts[0], parts[1:])


class Checked(Scalar, metaclass=_Interned):
    """`value`, once `condition` has been seen to hold. `origin` numbers the operator that asks."""

    condition: Scalar
    value: Scalar
    message: str
    details: tuple[Scalar, ...]
    origin: int | None
    dtype: str

    def parts(self) -> tuple[Scalar, ...]:
        return (self.condition, self.value, *self.details)

    def with_parts(self, parts: Sequence[Any]) -> Scalar:
        return Checked(parts[0], parts[1], self.message, tuple(parts[2:]), self.origin, self.dtype)


class Reduce(Scalar, metaclass=_Interned):
    """`body` combined over all values of `axes`, in any order."""

    operation: str
    axes: tuple[Symbol, ...]
    body: Scalar
    dtype: str

    @once
    def symbols(self) -> frozenset[Symbol]:
        inside = self.body.symbols | sizes.symbols(*map(extent_of, self.axes))
        return frozenset(symbol for symbol in inside if symbol.symbols.isdisjoint(self.axes))

    def parts(self) -> tuple[Scalar]:
        return (self.body,)

    def with_parts(self, parts: Sequence[Any]) -> Scalar:
        return Reduce(self.operation, self.axes, parts[0], self.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Variable(Scalar):
    """A local of a nest. With a lane, it holds a vector."""

    name: str
    dtype: str
    lane: Lane | None = None
    is_mutable: bool = False
    _identity: Symbol = field(default_factory=lambda: Symbol("variable"))

    @once
    def symbols(self) -> frozenset[Symbol]:
        lane = 0 if self.lane is None else self.lane
        return sizes.symbols(MUTABLE if self.is_mutable else self._identity, lane)


class Lookup(Symbol):
    """An index that is read from data."""

    _made: ClassVar[WeakValueDictionary[Scalar, Lookup]] = WeakValueDictionary()

    def __init__(self, value: Scalar) -> None:
        super().__init__("lookup", signed=True)
        self.value = value
        self.symbols |= value.symbols


def as_index(value: Scalar) -> Size:
    """An integer scalar as an index. The caller makes sure that it is in range."""
    if isinstance(value, SizeValue):
        return value.size
    if isinstance(value, Literal):
        return int(value.value)
    value = value.astype("int64")
    return Lookup._made.setdefault(value, Lookup(value))


def extent_of(axis: Symbol) -> Size:
    assert axis.extent is not None
    return axis.extent


def lane_of(value: Scalar | Size) -> Lane | None:
    """The lane that makes `value` a vector."""
    for symbol in () if isinstance(value, int) else value.symbols:
        if isinstance(symbol, Lane):
            return symbol
    return None


def as_scalar(value: Operand, dtype: str) -> Scalar:
    """A number or size as a scalar of `dtype`. A scalar stays as it is."""
    if isinstance(value, Scalar):
        return value
    if isinstance(value, Symbolic):
        return SizeValue(value, "bool" if dtype == "bool" else "int64").astype(dtype)
    with np.errstate(all="ignore"):
        return Literal(np.array(value).astype(dtypes.to_numpy(dtype)).tobytes(), dtype)


def _same_type(operands: Sequence[Operand]) -> tuple[Scalar, ...]:
    found = {x.dtype: None for x in operands if isinstance(x, Scalar)}
    if len(found) > 1:
        raise TypeCheckError(f"needs operands of one dtype, but got {' and '.join(found)}")
    [dtype] = found or ["int64"]
    return tuple([as_scalar(operand, dtype) for operand in operands])


_BITS = ("bool", *dtypes.INTEGERS)
_COMPARISONS = ("equal", "less", "less_equal")

# The dtypes that each operation takes. Integers wrap. `divide` rounds integers toward zero, and
# `remainder` has the dividend's sign; the caller checks that an integer divisor is not 0. `minimum`
# and `maximum` pass NaN on. A shift by the width or more moves every bit out. `multiply_add` may
# round once or twice. A float that does not fit an integer saturates in a cast, and NaN gives 0.
OPERATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("add", "subtract", "multiply", "multiply_add"), dtypes.NUMBERS),
    **dict.fromkeys(("divide", "remainder", "negative", "abs"), dtypes.NUMBERS),
    **dict.fromkeys(("minimum", "maximum", *_COMPARISONS), ("bool", *dtypes.NUMBERS)),
    **dict.fromkeys(("and", "or", "xor", "not"), _BITS),
    "decay": dtypes.FLOATS,  # `exp` of what is not positive. A denormal result may be 0.
    **dict.fromkeys(("shift_left", "shift_right"), dtypes.INTEGERS),
    **dict.fromkeys(("sqrt", "floor", "ceil", "trunc", "round_even", "copysign"), dtypes.FLOATS),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "log2", "log10", "erf", "pow"), dtypes.FLOATS),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "atan2"), dtypes.FLOATS),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), dtypes.FLOATS),
}


def apply(operation: str, *operands: Operand) -> Scalar:
    args = _same_type(operands)
    dtype = args[0].dtype
    if dtype not in OPERATIONS[operation]:
        raise TypeCheckError(f"is not defined for {dtype}")
    return Apply(operation, args, "bool" if operation in _COMPARISONS else dtype)


def function(operation: str) -> Callable[..., Scalar]:
    """One of `OPERATIONS` as a Python function."""
    return lambda *operands: apply(operation, *operands)


equal, minimum, maximum = function("equal"), function("minimum"), function("maximum")
exp, log, sqrt, tanh, erf = map(function, ("exp", "log", "sqrt", "tanh", "erf"))
floor, ceil = function("floor"), function("ceil")


def is_nan(value: Scalar) -> Scalar:
    return ~equal(value, value)


def reinterpret(value: Scalar, dtype: str) -> Scalar:
    """The same bits as another dtype of the same width."""
    return Apply("reinterpret", (value,), dtype)


def select(condition: Operand, then: Operand, otherwise: Operand) -> Scalar:
    """Chooses between two values, both of which are evaluated."""
    test, (a, b) = as_scalar(condition, "bool"), _same_type((then, otherwise))
    if isinstance(test, Literal):
        return a if test.value else b
    return Apply("select", (test.astype("bool"), a, b), a.dtype)


def guard(condition: Operand, then: Operand, otherwise: Operand) -> Scalar:
    """Chooses between two values, and evaluates only that one."""
    test, (a, b) = as_scalar(condition, "bool"), _same_type((then, otherwise))
    if isinstance(test, Literal):
        return a if test.value else b
    return Guard(test, a, b, a.dtype)


def choose(index: Size, options: Sequence[Scalar]) -> Scalar:
    """`options[index]`. All of them may be evaluated."""
    if isinstance(index, int):
        return options[index]
    return Choice(index, tuple(options), options[0].dtype)


def checked(value: Scalar, condition: Operand, message: str, *details: Operand) -> Scalar:
    """`value`, or else a failed run. Each `{}` in `message` quotes one of up to four integers."""
    test = as_scalar(condition, "bool")
    if isinstance(test, Literal) and test.value:
        return value
    quoted = tuple(as_scalar(detail, "int64").astype("int64") for detail in details)
    return Checked(test, value, message, quoted, None, value.dtype)


def identity_of(operation: str, dtype: str) -> Scalar:
    """The result of reducing nothing."""
    low, high = dtypes.limits(dtype)
    starts = {"add": 0, "multiply": 1, "minimum": high, "maximum": low, "and": 1, "or": 0}
    return as_scalar(starts[operation], dtype)
