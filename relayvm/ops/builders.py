"""Operators as Python functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relayvm.ir.op import all_ops


def builders_under(prefix: str) -> dict[str, Callable[..., Any]]:
    """The functions of one namespace, such as "nn.", by their names within it."""
    inside = {
        name.removeprefix(prefix): f for name, f in all_ops().items() if name.startswith(prefix)
    }
    return {name: builder for name, builder in inside.items() if "." not in name}
