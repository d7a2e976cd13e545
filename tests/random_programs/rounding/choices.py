"""Rules for operators that only move, pick or compare elements."""

import numpy as np

from tests.random_programs.rounding.step import (
    UndecidedError,
    grain_of,
    is_float,
    peak_of,
)


def chosen(step):
    """Elements are only picked or compared."""
    step.require_exact()
    return [np.zeros(result.shape) for result in step.results]


def moved(step):
    """Errors go where their elements go. The greatest of some is off by their greatest at most."""
    dtype = step.results[0].dtype
    is_data = [at == 0 or (is_float(x) and x.dtype == dtype) for at, x in enumerate(step.operands)]
    if step.name in (
        "concatenate",
        "stack",
        "vm.append",
        "vm.extend",
        "nn.pad",
        "set_slice",
        "vm.write_slice",
    ):
        is_data = [True] * len(is_data)
    step.require_exact([at for at, found in enumerate(is_data) if not found])
    sign = -1 if step.name == "min" else 1
    triples = zip(step.operands, step.errors, is_data, strict=True)
    found = step.run(*(sign * error if moves else x for x, error, moves in triples))
    return [np.maximum(sign * error, 0) for error in found]


def where(step):
    return [np.where(step.errors[0] != 0, np.inf, np.where(step.operands[0], *step.errors[1:]))]


def shape_only(step):
    return [np.zeros(step.result.shape)]


def arange(step):
    """Exact if its bounds and step have few digits."""
    step.require_exact()
    if max(map(peak_of, step.wide)) * step.ulp > min(map(grain_of, step.wide)) / 4:
        raise UndecidedError
    return [np.zeros(step.result.shape)]
