"""A budget's samples, and how far a program's outputs on them are from those expected."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from relayvm import dtypes
from relayvm._text import quoted
from relayvm.errors import ExecutionError, InputError
from relayvm.ir.expr import Var
from relayvm.ir.types import TensorType
from relayvm.vm import ADT, NDArray

Sample: TypeAlias = Any  # A dict of inputs by name, a tuple of them in order, or the only one.
Arguments: TypeAlias = tuple[Any, ...]
Outputs: TypeAlias = list[Any]  # The arrays in one result.
_Result = TypeVar("_Result")


def listed(samples: Iterable[Sample] | None) -> list[Sample]:
    is_one = isinstance(samples, Mapping | str | bytes) or hasattr(samples, "shape")
    if is_one or not isinstance(samples, Iterable | None):
        raise InputError(
            "samples is a list, with a dict or a tuple of inputs for each sample, "
            f"not a {type(samples).__name__}"
        )
    if not (found := list(() if samples is None else samples)):
        raise InputError("tolerance needs samples: a list of inputs to measure the error on")
    return found


def for_each(work: Callable[[Any], _Result], samples: Iterable[Any]) -> Iterator[_Result]:
    """An error says which sample it is about."""
    for number, sample in enumerate(samples, 1):
        try:
            yield work(sample)
        except (InputError, ExecutionError) as error:
            error.args = (f"sample {number}: {error}",)
            raise


def as_arguments(sample: Sample, params: Sequence[Var]) -> Arguments:
    """The VM checks the values themselves."""
    names = [param.name_hint for param in params]
    takes = f"the model takes {quoted(names)}"
    if isinstance(sample, Mapping):
        if unknown := [str(name) for name in sample if name not in names]:
            raise InputError(f"unknown input {quoted(unknown)}: {takes}")
        if missing := [name for name in names if name not in sample]:
            raise InputError(f"missing input {quoted(missing)}: {takes}")
        return tuple(sample[name] for name in names)
    is_in_order = isinstance(sample, tuple) or (
        isinstance(sample, list) and (len(params) != 1 or _holds_only(sample, params[0]))
    )
    given = tuple(sample) if is_in_order else (sample,)
    if len(given) != len(names):
        raise InputError(f"too {'many' if len(given) > len(names) else 'few'} inputs: {takes}")
    return given


def _holds_only(sample: list[Any], param: Var) -> bool:
    """Otherwise the list is the input itself."""
    if len(sample) != 1 or not isinstance(param.checked_type, TensorType):
        return False
    return hasattr(sample[0], "shape") and len(sample[0].shape) == param.rank


def outputs_of(result: Any) -> Outputs:
    """Its tensors, and the tags and lengths that give it its form."""
    found, pending = [], [result]
    while pending:  # Lists may be too long for recursion.
        value = pending.pop()
        if isinstance(value, NDArray):
            found.append(value.numpy())
        elif isinstance(value, ADT):
            found.append(np.array(value.tag))
            pending += value.fields
        elif isinstance(value, tuple | list | None):
            found.append(np.array(-1 if value is None else len(value)))
            pending += value or ()
        else:
            raise InputError("a result holds a function or a reference, which has no error")
    return found


def largest_error(
    run: Callable[..., Any], samples: Sequence[Arguments], expected: Sequence[Outputs]
) -> float:
    """The largest relative L2 error of any output on any sample."""
    worst = 0.0
    for sample, wanted in zip(samples, expected, strict=False):
        try:
            found = outputs_of(run(*sample))
        except ExecutionError:
            return math.inf  # The rounding has sent it down another path.
        if len(found) != len(wanted):
            return math.inf
        worst = max([worst, *map(_distance, found, wanted)])
    return worst


def _distance(found: Any, wanted: Any) -> float:
    if found.dtype.name not in dtypes.FLOATS or found.shape != wanted.shape:
        return 0.0 if np.array_equal(found, wanted) else math.inf
    found, wanted = found.astype(float).ravel(), wanted.astype(float).ravel()
    is_finite = np.isfinite(wanted)
    if not np.array_equal(
        np.where(np.isfinite(found), 0, found), np.where(is_finite, 0, wanted), True
    ):
        return math.inf
    found, wanted = found[is_finite], wanted[is_finite]
    if not (peak := abs(wanted).max(initial=0)):
        return math.inf if found.any() else 0.0
    # Not BLAS, whose sums depend on its threads.
    with np.errstate(over="ignore"):
        gap, size = (np.square(x / peak).sum() for x in (found - wanted, wanted))
    return math.sqrt(gap / size)
