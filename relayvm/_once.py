"""A cached property for the compiler's many small objects."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class once(cached_property[_Value]):  # noqa: N801
    """Without the lock that Python 3.11 takes, which costs more than most of these values."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self.attrname] = self.func(instance)
        return value
