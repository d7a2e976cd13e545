"""What a result is called when its program gives it no name."""

from __future__ import annotations


def unnamed_output(position: int | str) -> str:
    """A result's name, as in TensorFlow. A position in a nested result is a path, such as `1.0`."""
    return f"output_{position}"
