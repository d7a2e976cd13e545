"""Deciding whether two results are the same but for rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from ml_dtypes import finfo

from relayvm.debug.running import Failure
from relayvm.debug.summaries import Array, as_numbers, is_float, summary, type_text
from relayvm.errors import InputError
from relayvm.vm import NDArray

# Well above what reordered sums cost, and well below what a wrong formula does.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
_ROUNDED = {16: 2e-2, 8: 3e-1}


@dataclass
class Judge:
    """An element's error is |got - want| / (|want| + m), where m is the tensor's median magnitude.

    That judges small elements by the size of their neighbours, whatever the tensor's scale, and
    one huge element, as in a mask, excuses no other.
    """

    tolerance: float | None
    largest_error: float = 0.0
    row_bits: int = 32  # That products may round their operands to.
    magnitude: Callable[[Array], Any] = np.median

    def __post_init__(self) -> None:
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError(f"tolerance must be a number of at least 0, not {self.tolerance!r}")

    @property
    def margin(self) -> str:
        """What may follow the word "agree"."""
        return f"; the largest error is {self.largest_error:.1e}" if self.largest_error else ""

    def difference(self, got: Any, want: Any) -> str | None:
        """How `got` differs from `want`, if it does. Functions and references are not compared."""
        if isinstance(got, Failure) and isinstance(want, Failure):
            return None
        if isinstance(got, Failure):
            return f"it fails, but should not: {got}"
        if isinstance(want, Failure):
            return f"it gives a result, but should fail: {want}"
        pending, seen = [(got, want)], dict[tuple[int, int], object]()
        while pending:
            got, want = pair = pending.pop()
            if seen.setdefault((id(got), id(want)), pair) is not pair:
                continue  # Shared parts would take exponential time.
            if _is_tensor(got) and _is_tensor(want):
                if found := self._between_tensors(np.asarray(got), np.asarray(want)):
                    return found
            elif _form(got) != _form(want):
                return f"it gives {summary(got)} instead of {summary(want)}"
            else:
                pending += zip(_fields(got)[::-1], _fields(want)[::-1], strict=True)
        return None

    def _between_tensors(self, got: Array, want: Array) -> str | None:
        if type_text(got) != type_text(want):
            return f"it gives {type_text(got)} instead of {type_text(want)}"
        if is_float(want):
            wide = as_numbers(got).astype(float), as_numbers(want).astype(float)
            least = float(finfo(want.dtype).smallest_normal)  # type: ignore[no-untyped-call]
            errors = _errors(*wide, self.magnitude, least)
            self.largest_error = max(self.largest_error, errors.max(initial=0))
            default = max(_TOLERANCES.get(want.dtype.name, 0), _ROUNDED.get(self.row_bits, 0))
            wrong = errors > (default if self.tolerance is None else self.tolerance)
        else:
            errors = wrong = as_numbers(got) != as_numbers(want)
        if not wrong.any():
            return None
        worst = np.unravel_index(np.argmax(errors), want.shape)
        found, wanted = (str(as_numbers(x)[worst]) for x in (got, want))
        if want.size == 1:
            return f"it gives {found} instead of {wanted}"
        count = f"{np.count_nonzero(wrong):,} of {want.size:,} elements"
        return f"it changes {count}; at {list(map(int, worst))}, {found} should be {wanted}"


def _errors(got: Array, want: Array, magnitude: Callable[[Array], Any], least: float) -> Array:
    """Numbers below `least` have fewer digits, so they are judged as if they were that large."""
    with np.errstate(all="ignore"):
        sizes = np.abs(want)
        usable = sizes[np.isfinite(sizes) & (sizes > 0)]
        usual = max(magnitude(usable), least) if usable.size else 1
        errors = np.abs(got - want) / (sizes + usual)
    is_same = (got == want) | (np.isnan(got) & np.isnan(want))
    return np.where(is_same, 0, np.where(np.isnan(errors), np.inf, errors))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | NDArray)


def _fields(value: Any) -> tuple[Any, ...]:
    return tuple(value if isinstance(value, tuple | list) else getattr(value, "fields", ()))


def _form(value: Any) -> tuple[object, ...]:
    constructor = getattr(value, "constructor", None)
    return value is None, _is_tensor(value), constructor, len(_fields(value))
