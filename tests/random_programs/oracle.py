"""The interpreter's results, each element with a bound on how far a right answer may differ."""

import math
from dataclasses import dataclass

import numpy as np

from relayvm import sizes
from relayvm.errors import Error, ExecutionError
from relayvm.ir.expr import Call
from relayvm.ir.interpreter import Interpreter
from relayvm.ir.op import Op
from relayvm.ir.values import Converter
from tests.random_programs.rounding.rules import errors_of
from tests.random_programs.rounding.step import Step, UndecidedError, is_float

_MAX_ELEMENTS = 300_000


def leaves(value):
    if isinstance(value, tuple):
        return [leaf for part in value for leaf in leaves(part)]
    return [value]


def are_equal(a, b):
    return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())


def is_of_data(error):
    """Whether the interpreter stopped at an index, a divisor or the like, and not at a size."""
    while isinstance(error, ExecutionError):
        error = error.__context__
    return isinstance(error, IndexError | ValueError | ArithmeticError) and not isinstance(
        error, Error
    )


@dataclass(frozen=True)
class Expected:
    value: np.ndarray
    error: np.ndarray

    def mismatch(self, got):
        """What is wrong with `got`, if anything."""
        want = self.value
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        with np.errstate(all="ignore"):
            is_right = (got == want) | ((got != got) & (want != want)) | np.isinf(self.error)
            if is_float(want):
                is_right |= np.abs(got.astype(float) - want.astype(float)) <= self.error
        if got.dtype == bool:
            is_right &= got.view(np.uint8) < 2
        if is_right.all():
            return None
        at = tuple(map(int, np.argwhere(~is_right)[0]))
        return (
            f"has {got[at]} at {list(at)}, not {want[at]} within {self.error[at]:.2g} "
            f"({(~is_right).sum()} of {want.size} elements differ)"
        )


def _is_operator_call(node):
    return isinstance(node, Call) and isinstance(node.op, Op)


def _has_no_place(name, operands):
    """Whether an image is to be cropped at a position that is not finite, which means nothing."""
    return "resize" in name and not all(np.isfinite(x.astype(float)).all() for x in operands[1:])


def _is_vast_range(start, stop, step):
    return math.isfinite(stop - start) and abs(stop - start) > _MAX_ELEMENTS * abs(step) > 0


class _AsTheyAre(Converter):
    def to_python(self, value, type_):
        return value


class Oracle(Interpreter):
    def __init__(self, module, promise):
        super().__init__(module, converter=_AsTheyAre)
        self.promise = promise
        self.steps = []
        self.has_wrapped = False  # Whether arithmetic on sizes has overflowed.
        self._computed, self._sources = {}, {}

    def expect(self, inputs):
        """An `Expected` for each tensor of the result."""
        self.steps, self._computed, self._sources = [], {}, {}
        self.has_wrapped = False
        results = leaves(self.invoke("main", *inputs))
        return [Expected(result, self._error_of(result)) for result in results]

    def _error_of(self, array):
        known = self._computed.get(id(array))
        return known.error if known else np.zeros(array.shape)

    def _compute(self, node, frame, known, is_tail):
        """Another runtime need not keep half precision in float32 between operators."""
        if not (self.promise.is_foreign and _is_operator_call(node)):
            return (yield from super()._compute(node, frame, known, is_tail))
        operands = []
        for child in node.children():
            operands.append((yield self._evaluate(child, frame, known)))
        return self._apply(node, operands, known)

    def _apply(self, node, operands, known):
        if not _is_operator_call(node):
            return super()._apply(node, operands, known)
        flat, attrs = leaves(tuple(operands)), node.op.attrs_at(node, known, operands)
        errors = list(map(self._error_of, flat))
        if node.op.name == "arange" and _is_vast_range(*(float(x.item()) for x in flat)):
            raise UndecidedError
        try:
            found = node.op.evaluate(operands, attrs)
        except ExecutionError as error:
            is_rounded = any(each.any() for each in errors)
            if is_of_data(error) and (is_rounded or _has_no_place(node.op.name, flat)):
                raise UndecidedError from None
            raise
        results = [result.view() for result in leaves(found)]  # Each needs an identity of its own.
        if any(result.size > _MAX_ELEMENTS for result in results):
            raise UndecidedError

        if values := getattr(node.checked_type, "values", None):
            self.has_wrapped |= [sizes.substitute(v, known) for v in values] != list(found.flat)

        def run(*others):
            others = iter(others)
            args = [
                tuple(next(others) for _ in x) if isinstance(x, tuple) else next(others)
                for x in operands
            ]
            made = node.op.reference(*args, **attrs)
            parts = made if isinstance(found, tuple) else [made]
            return [np.asarray(part).astype(float) for part in parts]

        sources = [self._sources.get(id(x)) for x in flat]
        self.steps.append(
            Step(node.op.name, attrs, flat, errors, sources, results, run, self.promise)
        )
        with np.errstate(all="ignore"):
            for result, error in zip(results, errors_of(self.steps[-1]), strict=True):
                if result.dtype == bool and not result.shape and error:
                    raise UndecidedError  # It may be a condition.
                self._computed[id(result)] = Expected(result, error)
                self._sources[id(result)] = self.steps[-1]
        return tuple(results) if isinstance(found, tuple) else results[0]
