"""A value with its type, as the prompt shows it."""

from __future__ import annotations

from textwrap import indent
from typing import Any

import numpy as np

from relayvm.debug.summaries import as_numbers, fields_text, summary
from relayvm.vm import NDArray

_MAX_ELEMENTS, _MAX_FIELDS, _MAX_DEPTH = 40, 12, 6


def typed_value(value: Any, type_: object, name: str = "") -> str:
    """A tensor that needs several lines goes below its type."""
    text = _inline(value, 0)
    if isinstance(value, np.ndarray | NDArray) and np.asarray(value).size > _MAX_FIELDS:
        return f"{name}{name and ' = '}{elements(value)}"
    return f"{name}: {type_} = {text}" if name else f"{text} : {type_}"


def elements(value: Any) -> str:
    """A summary and, if that does not show them all, the elements at a tensor's corners."""
    if not isinstance(value, np.ndarray | NDArray) or np.asarray(value).size <= 8:
        return summary(value)
    array = as_numbers(np.asarray(value))
    edge = 3 if sum(size > 1 for size in array.shape) <= 2 else 1
    corners = np.array2string(array, 98, 5, threshold=_MAX_ELEMENTS, edgeitems=edge)
    return f"{summary(value)}\n{indent(corners, '  ')}"


def _inline(value: Any, depth: int) -> str:
    if isinstance(value, np.ndarray | NDArray):
        array = as_numbers(np.asarray(value))
        return f"<{summary(value)}>" if array.size > _MAX_FIELDS else _nested(array)
    if isinstance(value, list):
        return f"[{_fields(value, depth)}]"
    if isinstance(value, tuple):
        return f"({_fields(value, depth)}{',' * (len(value) == 1)})"
    if getattr(value, "fields", None):
        return f"{value.constructor}({_fields(value.fields, depth)})"
    return summary(value)


def _nested(array: Any) -> str:
    if array.ndim == 0 or array.size == 0:
        return str(array[()])
    return f"[{', '.join(map(_nested, array))}]"


def _fields(fields: Any, depth: int) -> str:
    if depth == _MAX_DEPTH and fields:
        return "..."
    return fields_text(fields, _MAX_FIELDS, lambda field: _inline(field, depth + 1))
