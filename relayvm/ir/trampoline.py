"""Recursion without Python's stack: a generator yields the generator whose result it needs."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, TypeAlias

Steps: TypeAlias = Generator["Steps", Any, Any]


def drive(steps: Steps) -> Any:
    stack, value = [steps], None
    while stack:
        try:
            stack.append(stack[-1].send(value))
            value = None
        except StopIteration as finished:
            stack.pop()
            value = finished.value
    return value


def gather(each: list[Steps]) -> Steps:
    """The results of several generators, run in order."""
    results = []
    for steps in each:
        results.append((yield steps))
    return results
