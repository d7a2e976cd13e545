"""Sample calls, from which each operator's tests follow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Sample:
    inputs: tuple[Any, ...]
    attrs: Mapping[str, Any]


def case(*inputs: Any, **attrs: Any) -> Sample:
    """A sample call.

    An input is a description of random data, a NumPy value that is passed as a constant, or a list
    of either for a tuple. `"f32[n, 3]"` has a named size, which is tested both fixed and symbolic,
    at 0, 1 and larger. `"i64[k] in -n..n"` also gives a half-open range for the values.
    """
    return Sample(inputs, attrs)
