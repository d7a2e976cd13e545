"""A call that has run, as the rules for rounding see it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import ml_dtypes
import numpy as np

from relayvm import dtypes

LIBRARY_ULPS = 8  # For functions such as `exp`, and short formulas of them.
NOT_ZERO = 1e-320  # An error that is too small to state, but does not mean exact.


class UndecidedError(Exception):
    """Rounding could change the course of this run."""


class Promise(NamedTuple):
    """What a witness states about its arithmetic."""

    plain_terms: float  # The most terms that one float32 total takes.
    is_foreign: bool = False  # Whether it may round every step to half precision, and the like.
    precision: int = 32
    weight_bits: int | None = None

    @property
    def is_reduced(self):
        return self.precision < 32 or self.weight_bits is not None


CPU, GPU, ONNX_RUNTIME = Promise(1024), Promise(2**15), Promise(math.inf, is_foreign=True)


def is_float(array):
    return array.dtype.name in dtypes.FLOATS


@dataclass
class Step:
    """A call that has run. Its operands and results have their tuples opened."""

    name: str
    attrs: dict
    operands: list
    errors: list  # An array for each operand.
    sources: list  # The step that made each operand, if one did.
    results: list
    run: object  # From other operands to their results, in float64.
    promise: Promise

    @property
    def is_foreign(self):
        return self.promise.is_foreign

    @cached_property
    def result(self):
        return self.results[0].astype(float)

    @cached_property
    def wide(self):
        return [x.astype(float) if is_float(x) else x for x in self.operands]

    @cached_property
    def is_exact(self):
        return not any(error.any() for error in self.errors)

    @cached_property
    def format(self):
        """That of the narrowest float involved. relayvm computes half precision in float32."""
        found = [ml_dtypes.finfo(x.dtype) for x in (*self.operands, *self.results) if is_float(x)]
        narrowest = max(found, key=lambda info: float(info.eps))
        return narrowest if narrowest.bits > 16 or self.is_foreign else ml_dtypes.finfo("float32")

    @property
    def ulp(self):
        return float(self.format.eps)

    def summing_error(self, terms):
        """What adding so many terms may lose, as a share of their magnitudes.

        Each addition loses half an ulp, in the witness and perhaps in the interpreter too. relayvm
        adds up the parts of a long float32 sum in float64, so its error stops growing.
        """
        if self.format.bits == 64:
            return terms * self.ulp
        return np.minimum(terms, self.promise.plain_terms / 2) * 2.0**-23

    @property
    def has_wide_total(self):
        """Whether it is a running total of float32 that is kept in float64."""
        return self.name.startswith("cum") and self.format.bits == 32 and not self.is_foreign

    def require_exact(self, positions=None):
        chosen = self.errors if positions is None else [self.errors[at] for at in positions]
        if any(error.any() for error in chosen):
            raise UndecidedError

    def settled(self, error, bulk):
        """`error`, with what underflow loses, and undecided where `bulk` may overflow."""
        error = np.where(error != 0, error + float(self.format.smallest_normal), 0)
        error = np.where(np.isfinite(self.result) | ~np.isfinite(error), error, 0)
        return np.where(bulk > float(self.format.max), np.inf, error)


def magnitude(array):
    return np.where(np.isfinite(array), np.abs(array), 0)


def peak_of(array):
    return magnitude(array).max(initial=0)


def gap(a, b):
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))


def straddles_zero(step, at):
    return (np.abs(step.wide[at]) <= step.errors[at]) & (step.errors[at] != 0)


def grain_of(array):
    """The greatest power of two, up to 1, of which every finite element is a multiple."""
    fractions, exponents = np.frexp(magnitude(array)[magnitude(array) != 0])
    digits = (fractions * 2.0**53).astype(np.int64)
    return np.ldexp((digits & -digits).astype(float), exponents - 53).min(initial=1.0)
