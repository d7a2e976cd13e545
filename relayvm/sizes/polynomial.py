"""How a size is stored: a sum of products of atoms, in one normal form."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from math import inf
from operator import attrgetter
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

from relayvm import sizes
from relayvm._once import once
from relayvm.errors import TypeCheckError

Monomial: TypeAlias = "tuple[Atom, ...]"
Bounds: TypeAlias = tuple[float, float]

# These limits are far above any model's needs. Without them, repeated squaring would never end.
_MAX_FACTORS, _MAX_PRODUCTS = 256, 10_000

_serials = itertools.count(1)
_order_of = attrgetter("order")
_NONE: frozenset[Symbol] = frozenset()


class Symbolic:
    """A size that is not a known integer."""

    terms: Mapping[Monomial, int]
    symbols: frozenset[Symbol]
    bounds: Bounds
    order: tuple[Any, ...]  # Sorts atoms the same way in every process.

    __array_ufunc__ = None  # Makes NumPy's integers defer to the methods below.

    def __add__(self, other: Size) -> Size:
        return _add(self, other, 1) if isinstance(other, Size) else NotImplemented

    def __sub__(self, other: Size) -> Size:
        return _add(self, other, -1) if isinstance(other, Size) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return _add(other, self, -1) if isinstance(other, Size) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other) if isinstance(other, Size) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return _add(0, self, -1)

    def __floordiv__(self, other: Size) -> Size:
        return sizes.floor_divide(self, other) if isinstance(other, Size) else NotImplemented

    def __rfloordiv__(self, other: int) -> Size:
        return sizes.floor_divide(other, self)

    # A remainder has no atom of its own, so that `a // b * b + a % b` cancels to `a`.
    def __mod__(self, other: Size) -> Size:
        return self - self // other * other if isinstance(other, Size) else NotImplemented

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __lt__(self, other: Size) -> Size:
        return sizes.less(self, other) if isinstance(other, Size) else NotImplemented

    def __gt__(self, other: Size) -> Size:
        return sizes.less(other, self) if isinstance(other, Size) else NotImplemented

    def __le__(self, other: Size) -> Size:
        return 1 - sizes.less(other, self) if isinstance(other, Size) else NotImplemented

    def __ge__(self, other: Size) -> Size:
        return 1 - sizes.less(self, other) if isinstance(other, Size) else NotImplemented

    def __and__(self, other: Size) -> Size:
        return sizes.minimum(self, other) if isinstance(other, Size) else NotImplemented

    def __or__(self, other: Size) -> Size:
        return sizes.maximum(self, other) if isinstance(other, Size) else NotImplemented

    __rand__ = __and__
    __ror__ = __or__

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until run time; use prove() or select()")

    def __repr__(self) -> str:
        return sizes.format_size(self)


Size: TypeAlias = int | Symbolic


class Atom(Symbolic):
    """A factor of a polynomial. Equal atoms are the same object."""

    def __init__(self) -> None:
        self.terms = {(self,): 1}


class Symbol(Atom):
    """An unknown integer. It is not negative unless `signed`, and is below `extent` if it has one.

    Each call makes a new symbol, whose name is only a hint. `Symbol.named` gives the shared ones.
    """

    _named: ClassVar[WeakValueDictionary[str, Symbol]] = WeakValueDictionary()

    def __init__(self, name: str, *, extent: Size | None = None, signed: bool = False) -> None:
        super().__init__()
        self.name, self.extent, self.signed = name, extent, signed
        self.is_named = False
        self.symbols = frozenset([self])
        self.bounds = (
            -inf if signed else 0,
            inf if extent is None else max(bounds(extent)[1] - 1, 0),
        )
        self.order = (1, next(_serials))

    @classmethod
    def named(cls, name: str) -> Symbol:
        """The size that users mean by `name`: the same object wherever they write it."""
        symbol = cls._named.get(name)
        if symbol is None:
            symbol = cls._named[name] = cls(name)
            symbol.is_named, symbol.order = True, (0, name)
        return symbol

    def __reduce__(self) -> tuple[Any, ...]:
        unnamed = partial(Symbol, extent=self.extent, signed=self.signed)
        return Symbol.named if self.is_named else unnamed, (self.name,)


class Namesake(Symbol):
    """A size that a model gives the name of another, `first`, with no promise that they agree."""

    def __init__(self, first: Symbol) -> None:
        super().__init__(first.name)
        self.first = first

    def __reduce__(self) -> tuple[Any, ...]:
        return Namesake, (self.first,)


class Compound(Atom):
    """An operation that polynomials cannot express. The functions of `arithmetic` make these."""

    _made: ClassVar[WeakValueDictionary[tuple[Any, ...], Compound]] = WeakValueDictionary()
    operation: str
    args: tuple[Size, ...]

    @classmethod
    def make(cls, operation: str, args: tuple[Size, ...], limits: Bounds) -> Size:
        if limits[0] == limits[1]:
            return int(limits[0])
        atom = cls._made.get((operation, args))
        if atom is None:
            atom = cls._made[operation, args] = cls()
            atom.operation, atom.args, atom.bounds = operation, args, limits
            atom.symbols = symbols(*args)
            atom.order = (2, operation, *map(order, args))
        return atom

    def __reduce__(self) -> tuple[Any, ...]:
        return Compound.make, (self.operation, self.args, self.bounds)


class Polynomial(Symbolic):
    """A size that is neither an integer nor a lone atom."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Polynomial, (self.terms,)

    @once
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    @once
    def symbols(self) -> frozenset[Symbol]:  # type: ignore[override]
        return _NONE.union(*[atom.symbols for monomial in self.terms for atom in monomial])

    @once
    def order(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (3, *((monomial_order(m), c) for m, c in sorted_terms(self)))

    @once
    def bounds(self) -> Bounds:  # type: ignore[override]
        low: float = 0
        high: float = 0
        for monomial, coefficient in self.terms.items():
            term: Bounds = (coefficient, coefficient)
            for atom in monomial:
                term = _product_bounds(term, atom.bounds)
            low, high = low + term[0], high + term[1]
        return low, high


def _product_bounds(a: Bounds, b: Bounds) -> Bounds:
    if a[0] == a[1] != 0:
        return (a[0] * b[0], a[0] * b[1]) if a[0] > 0 else (a[0] * b[1], a[0] * b[0])
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def terms(size: Size) -> Mapping[Monomial, int]:
    """The coefficient of each product of atoms. The constant term's product is empty."""
    if isinstance(size, Symbolic):
        return size.terms
    if size != int(size):
        raise TypeCheckError(f"needs a whole number for a size, but got {size}")
    return {(): int(size)} if size else {}


def sorted_terms(size: Size) -> list[tuple[Monomial, int]]:
    """The terms from the highest degree to the constant, in an order that multiplying keeps."""
    found = list(terms(size).items())
    return found if len(found) < 2 else sorted(found, key=lambda term: monomial_order(term[0]))


def from_terms(coefficients: Mapping[Monomial, int]) -> Size:
    """The size may keep `coefficients`, so they must not change afterwards."""
    if 0 in coefficients.values():
        coefficients = {monomial: c for monomial, c in coefficients.items() if c}
    if len(coefficients) != 1:
        return Polynomial(coefficients) if coefficients else 0
    [(monomial, coefficient)] = coefficients.items()
    if not monomial:
        return coefficient
    return monomial[0] if len(monomial) == 1 and coefficient == 1 else Polynomial(coefficients)


def symbols(*values: Size) -> frozenset[Symbol]:
    found = [value.symbols for value in values if isinstance(value, Symbolic)]
    return found[0] if len(found) == 1 else _NONE.union(*found)


def atoms(size: Size) -> Iterator[Atom]:
    """Each atom of `size` once, those inside others included."""
    seen: set[Atom] = set()
    pending = [size]
    while pending:
        for monomial, _ in sorted_terms(pending.pop()):
            for atom in monomial:
                if atom not in seen:
                    seen.add(atom)
                    yield atom
                    pending += atom.args if isinstance(atom, Compound) else ()


def bounds(size: Size) -> Bounds:
    """An interval that holds every value of `size`."""
    return size.bounds if isinstance(size, Symbolic) else (size, size)


def order(size: Size) -> tuple[Any, ...]:
    return size.order if isinstance(size, Symbolic) else (-1, size)


def monomial_order(monomial: Monomial) -> tuple[Any, ...]:
    return (-len(monomial), *map(_order_of, monomial))


def split_linear(size: Size, atom: Atom) -> tuple[Size, Size] | None:
    """`(a, b)` such that `size == a * atom + b`, or None if either would depend on `atom`."""
    slope: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in terms(size).items():
        if atom in monomial:
            place = monomial.index(atom)
            slope[others := monomial[:place] + monomial[place + 1 :]] = coefficient
        else:
            rest[others := monomial] = coefficient
        for other in others:
            if other is atom or atom in other.symbols:
                return None
    return from_terms(slope), from_terms(rest)


def sides_of(gap: Size) -> tuple[Size, Size]:
    """`(a, b)` with `gap == a - b`. Comparing them cannot overflow as subtracting might."""
    plus = from_terms({monomial: c for monomial, c in terms(gap).items() if c > 0})
    return plus, plus - gap


def _add(a: Size, b: Size, sign: int) -> Size:
    if isinstance(b, int) and b == 0:
        return a
    total = dict(terms(a))
    for monomial, coefficient in terms(b).items():
        total[monomial] = total.get(monomial, 0) + sign * coefficient
    return from_terms(total)


def _multiply(a: Size, b: Size) -> Size:
    if isinstance(b, int):
        return a if b == 1 else from_terms({monomial: c * b for monomial, c in terms(a).items()})
    total: dict[Monomial, int] = {}
    lefts, rights = terms(a), terms(b)
    for left, x in lefts.items():
        for right, y in rights.items():
            monomial = left + right
            if left and right:
                if len(monomial) > _MAX_FACTORS or len(lefts) * len(rights) > _MAX_PRODUCTS:
                    raise TypeCheckError("a size is too large a product to multiply out")
                monomial = tuple(sorted(monomial, key=_order_of))
            total[monomial] = total.get(monomial, 0) + x * y
    return from_terms(total)
