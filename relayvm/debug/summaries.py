"""Describing the values of a run, whether the interpreter or the VM made them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from relayvm import dtypes
from relayvm._text import one_line
from relayvm.ir.values import Cell
from relayvm.vm import NDArray
from relayvm.vm.stepping import Address, ClosureCopy, ReferenceCopy
from relayvm.vm.values import Reference

Array: TypeAlias = np.ndarray[Any, Any]

_MAX_ELEMENTS, _MAX_FIELDS, _MAX_DEPTH = 8, 4, 3


def tensors_in(value: Any) -> Iterator[Array]:
    """A tensor, or those of a tuple. Other values hold only tensors that were seen before."""
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for field in value:
            yield from tensors_in(field)


def is_float(array: Array) -> bool:
    return array.dtype.name in (*dtypes.FLOATS, *dtypes.NARROW_FLOATS)


def as_numbers(array: Array) -> Array:
    """`array` in one of NumPy's own dtypes, which hold every value of the narrow ones."""
    if array.dtype.isbuiltin == 1:
        return array
    return array.astype(np.float32 if is_float(array) else np.int64)


def type_text(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape) or ''}"


def number_text(number: Any) -> str:
    return f"{number:.6g}" if isinstance(number, float) else str(number)


def summary(value: Any, depth: int = 0) -> str:
    """One line: a small tensor's elements, a large one's range, or the start of a structure."""
    if isinstance(value, NDArray | np.ndarray):
        array = np.asarray(value)
        return f"{type_text(array)} {_contents(as_numbers(array))}".rstrip()
    if isinstance(value, tuple | list):
        inner = _fields(value, depth)
        return f"({inner})" if isinstance(value, tuple) else f"[{inner}]"
    if constructor := getattr(value, "constructor", None):
        return one_line(constructor) + (f"({_fields(value.fields, depth)})" if value.fields else "")
    if value is None:
        return "None"
    if isinstance(value, Address):
        return f"<{value.kind} at {value.address:#x}>"
    if isinstance(value, ClosureCopy):
        return f"<closure of @{one_line(value.function)}>"
    if isinstance(value, ReferenceCopy):
        return f"ref({_fields([] if value.content is ... else [value.content], depth)})"
    return "<reference>" if isinstance(value, Cell | Reference) else "<function>"


def fields_text(fields: Sequence[Any], limit: int, show: Callable[[Any], str]) -> str:
    shown, left = map(show, fields[:limit]), len(fields) - limit
    return ", ".join([*shown, f"and {left:,} more"] if left > 0 else shown)


def _fields(fields: Any, depth: int) -> str:
    if depth == _MAX_DEPTH:
        return "..." if fields else ""
    return fields_text(fields, _MAX_FIELDS, lambda field: summary(field, depth + 1))


def _contents(array: Array) -> str:
    if array.size == 0:
        return ""
    if array.size <= _MAX_ELEMENTS:
        elements = ", ".join(map(number_text, array.ravel().tolist()))
        return f"[{elements}]" if array.ndim else elements
    if array.dtype == bool:
        return f"{np.count_nonzero(array):,} true"
    extent = Extent()
    extent.add(array)
    return str(extent)


class Extent:
    """The range of the finite elements of any number of tensors, and how many others there are."""

    def __init__(self) -> None:
        self.low: float = math.inf
        self.high: float = -math.inf
        self.nans = self.infinities = 0

    def add(self, array: Array) -> None:
        if array.size == 0:
            return
        array = as_numbers(array)
        low, high = array.min().item(), array.max().item()
        if not (math.isfinite(low) and math.isfinite(high)):
            finite, nans = array[np.isfinite(array)], int(np.count_nonzero(np.isnan(array)))
            self.nans += nans
            self.infinities += array.size - finite.size - nans
            self.add(finite)
        else:
            self.low, self.high = min(self.low, low), max(self.high, high)

    def __str__(self) -> str:
        ends = dict.fromkeys(map(number_text, (self.low, self.high)))
        parts = [" to ".join(ends)] if self.low <= self.high else []
        counts = {"NaN": self.nans, "infinite": self.infinities}
        return ", ".join(parts + [f"{n:,} {kind}" for kind, n in counts.items() if n])
