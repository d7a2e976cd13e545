"""Symbolic integers: the sizes of tensors, and the indices into them.

A size is a Python `int` or a polynomial over atoms: symbols, floor divisions, minima, maxima and
conditions. `a == b` compares structure. `a < b` gives a condition, which is a size that is 0 or 1,
and `prove(condition)` answers yes, no or unknown.
"""

# ruff: noqa: F401
# mypy: implicit-reexport
from relayvm.sizes.arithmetic import (
    broadcast,
    ceil_divide,
    clamp,
    divide_exactly,
    equal,
    floor_divide,
    less,
    maximum,
    minimum,
    product,
    select,
    substitute,
    tied,
)
from relayvm.sizes.polynomial import (
    Atom,
    Compound,
    Namesake,
    Polynomial,
    Size,
    Symbol,
    Symbolic,
    atoms,
    bounds,
    sorted_terms,
    split_linear,
    symbols,
    terms,
)
from relayvm.sizes.proofs import prove
from relayvm.sizes.text import format_size
