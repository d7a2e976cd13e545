"""Deciding conditions on sizes from the ranges of their atoms."""

from __future__ import annotations

from functools import lru_cache

from relayvm.sizes.polynomial import Atom, Compound, Size, Symbol, bounds, split_linear, terms

# Each step of a proof removes one atom and may fork. Giving up only costs a run-time check.
_MAX_STEPS = 6


def prove(condition: Size) -> bool | None:
    """Whether `condition` holds for every value of its symbols, for none, or is unknown.

    Comparisons do their proving as they are built, so a decided condition is already an integer.
    """
    return bool(condition) if isinstance(condition, int) else None


def never_negative(size: Size, steps: int = _MAX_STEPS) -> bool:
    low, high = bounds(size)
    if low >= 0 or high < 0 or steps == 0:
        return low >= 0
    return _never_negative_without_an_atom(size, steps - 1)


@lru_cache(maxsize=1 << 14)
def _never_negative_without_an_atom(size: Size, steps: int) -> bool:
    """Replace one atom by whatever minimises `size`, and go on from there."""
    factors = {atom for monomial in terms(size) for atom in monomial}
    # Symbols go first, since an index's extent may cancel other atoms exactly.
    for atom in sorted(factors, key=lambda a: (isinstance(a, Symbol), a.order), reverse=True):
        if not _has_symbolic_bounds(atom) or (line := split_linear(size, atom)) is None:
            continue
        slope, rest = line
        if bounds(slope)[0] >= 0 or bounds(slope)[1] <= 0:
            return _never_negative_at_extreme(atom, slope, rest, steps)
    return False


def _has_symbolic_bounds(atom: Atom) -> bool:
    if isinstance(atom, Compound):
        return atom.operation != "floor_divide" or bounds(atom.args[1])[0] > 0
    return isinstance(atom, Symbol) and atom.extent is not None


def _never_negative_at_extreme(atom: Atom, slope: Size, rest: Size, steps: int) -> bool:
    rising = bounds(slope)[0] >= 0

    def holds_at(value: Size) -> bool:
        return never_negative(slope * value + rest, steps)

    match atom:
        case Symbol(extent=extent) if extent is not None:
            return holds_at(0 if rising else extent - 1)
        case Compound(operation="minimum", args=args):
            return (all if rising else any)(map(holds_at, args))
        case Compound(operation="maximum", args=args):
            return (any if rising else all)(map(holds_at, args))
        case Compound(operation="broadcast", args=args):
            return all(map(holds_at, args))
        case Compound(operation="select", args=args):
            return all(map(holds_at, args[1:]))
        case Compound(operation="floor_divide", args=(a, b)):
            # b * (a // b) lies between a - b + 1 and a. A multiple of b above -b is not negative.
            scaled = slope * (a - b + 1 if rising else a) + b * rest
            return never_negative(scaled + b - 1, steps)
    return holds_at(0 if rising else 1)  # What remains is a condition.
