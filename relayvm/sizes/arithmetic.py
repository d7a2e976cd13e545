"""The operations on sizes beyond sums and products. Each simplifies as it builds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from math import inf

from relayvm.sizes.polynomial import (
    Atom,
    Bounds,
    Compound,
    Monomial,
    Namesake,
    Size,
    Symbol,
    bounds,
    from_terms,
    order,
    sorted_terms,
    symbols,
    terms,
)
from relayvm.sizes.proofs import never_negative


def product(values: Iterable[Size]) -> Size:
    result: Size = 1
    for value in values:
        result = result * value
    return result


def less(a: Size, b: Size) -> Size:
    gap = a - b
    if never_negative(gap):
        return 0
    return 1 if never_negative(-gap - 1) else Compound.make("is_negative", (gap,), (0, 1))


def equal(a: Size, b: Size) -> Size:
    gap = a - b
    if isinstance(gap, int):
        return int(gap == 0)
    if never_negative(gap - 1) or never_negative(-gap - 1):
        return 0
    return Compound.make("is_zero", (gap if sorted_terms(gap)[0][1] > 0 else -gap,), (0, 1))


def minimum(a: Size, b: Size) -> Size:
    if never_negative(b - a):
        return a
    return b if never_negative(a - b) else _extreme("minimum", min, a, b)


def maximum(a: Size, b: Size) -> Size:
    if never_negative(a - b):
        return a
    return b if never_negative(b - a) else _extreme("maximum", max, a, b)


def _extreme(operation: str, pick: Callable[[float, float], float], a: Size, b: Size) -> Size:
    low, high = map(pick, bounds(a), bounds(b))
    return Compound.make(operation, tuple(sorted((a, b), key=order)), (low, high))


def clamp(value: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(value, low), high)


def select(condition: Size, a: Size, b: Size) -> Size:
    if isinstance(condition, int):
        return a if condition else b
    return a if a == b else Compound.make("select", (condition, a, b), _hull([a, b]))


def broadcast(*values: Size) -> Size:
    """One of `values` that is not 1, if any. The caller checks that the others fit it."""
    candidates: set[Size] = set()
    for value in values:
        if isinstance(value, Compound) and value.operation == "broadcast":
            candidates.update(value.args)
        else:
            candidates.add(value)
    kept = sorted(candidates - {1}, key=order)
    for value in kept:
        if len(kept) == 1 or all(_is_one_whenever(value, other) for other in kept):
            return value
    return Compound.make("broadcast", tuple(kept), _hull(kept)) if kept else 1


def _is_one_whenever(value: Size, other: Size) -> bool:
    if isinstance(value, Symbol):
        return substitute(other, {value: 1}) == 1
    return value == other or equal(value, 1) == 0


def _hull(values: list[Size]) -> Bounds:
    return min(bounds(v)[0] for v in values), max(bounds(v)[1] for v in values)


def ceil_divide(a: Size, b: Size) -> Size:
    """`a / b` rounded up, for a positive `b`."""
    return floor_divide(a + b - 1, b)


@lru_cache(maxsize=1 << 14)
def floor_divide(a: Size, b: Size) -> Size:
    """`a // b`. Dividing by 0 gives some integer, so the caller checks the divisor."""
    if b == 0:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if isinstance(b, int) and b < 0:
        return floor_divide(-a, -b)
    whole, rest = _long_divide(a, b)
    if rest == 0 or (never_negative(rest) and never_negative(b - 1 - rest)):
        return whole
    if isinstance(b, int):
        return whole + _divide_by_constant(rest, b)
    return whole + Compound.make("floor_divide", (rest, b), _quotient_bounds(rest, b))


def _divide_by_constant(a: Size, b: int) -> Size:
    # (x // c + k) // b is one division, which keeps chains of strided windows short.
    constant = terms(a).get((), 0)
    match a - constant:
        case Compound(operation="floor_divide", args=(x, int(c))):
            return floor_divide(x + constant * c, b * c)
    # (g * x + y) // (g * c) is x // c when y is below g.
    for g in sorted({math.gcd(b, c) for c in terms(a).values()} - {1}, reverse=True):
        x, y = _long_divide(a, g)
        if bounds(y)[0] >= 0 and bounds(y)[1] < g:
            return floor_divide(x, b // g)
    return Compound.make("floor_divide", (a, b), _quotient_bounds(a, b))


def _quotient_bounds(a: Size, b: Size) -> Bounds:
    low, high = bounds(a)
    if isinstance(b, int):
        return (low if low == -inf else low // b), (high if high == inf else high // b)
    return (0, high) if bounds(b)[0] >= 0 and never_negative(a) else (-inf, inf)


def divide_exactly(a: Size, b: Size) -> Size | None:
    """`a / b` if that is a polynomial."""
    if b == 0:
        return None
    whole, rest = _long_divide(a, b)
    return whole if rest == 0 else None


def _long_divide(a: Size, b: Size) -> tuple[Size, Size]:
    """`(whole, rest)` such that `a == whole * b + rest`."""
    lead, lead_coefficient = sorted_terms(b)[0]
    whole: Size = 0
    rest: Size = 0
    while a != 0:
        monomial, coefficient = sorted_terms(a)[0]
        others = _without(monomial, lead)
        if others is not None and coefficient % lead_coefficient == 0:
            step = from_terms({others: coefficient // lead_coefficient})
            whole, a = whole + step, a - step * b
        else:
            step = from_terms({monomial: coefficient})
            rest, a = rest + step, a - step
    if isinstance(b, int):
        carry = terms(rest).get((), 0) // b
        return whole + carry, rest - carry * b
    return whole, rest


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


_OPERATIONS: dict[str, Callable[..., Size]] = {
    "floor_divide": floor_divide,
    "minimum": minimum,
    "maximum": maximum,
    "select": select,
    "broadcast": broadcast,
    "is_negative": lambda gap: less(gap, 0),
    "is_zero": lambda gap: equal(gap, 0),
}


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """`size` with symbols replaced, and simplified again. Given them all, this evaluates it."""
    return _substituted(size, values, {})


def _substituted(size: Size, values: Mapping[Symbol, Size], done: dict[Atom, Size]) -> Size:
    replaced = values.keys()
    if isinstance(size, int) or replaced.isdisjoint(size.symbols):
        return size
    if isinstance(size, Symbol):
        return values.get(size, size)
    if isinstance(size, Compound):
        if size not in done:
            args = [_substituted(arg, values, done) for arg in size.args]
            done[size] = _OPERATIONS[size.operation](*args)
        return done[size]
    total: dict[Monomial, int] = {}
    for monomial, coefficient in size.terms.items():
        factors = tuple([_substituted(atom, values, done) for atom in monomial])
        parts = {monomial: 1} if factors == monomial else terms(product(factors))
        for each, factor in parts.items():
            total[each] = total.get(each, 0) + coefficient * factor
    return from_terms(total)


def tied(size: Size) -> Size:
    """What `size` is if all the sizes of one name agree."""
    return substitute(size, {s: s.first for s in symbols(size) if isinstance(s, Namesake)})
