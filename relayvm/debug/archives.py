"""Named arrays as a .npz file."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any
from zipfile import ZipFile

import numpy as np

from relayvm.errors import UnsupportedError


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's files have no names for bfloat16 and the narrow types, which go as untyped bytes."""
    is_added_to_numpy = dtype.isbuiltin == 2
    return np.dtype(f"V{dtype.itemsize}") if is_added_to_numpy else dtype


def npz_bytes(arrays: Iterable[tuple[str, np.ndarray[Any, Any]]]) -> bytes:
    """`np.savez` would take an array called "file" for its own parameter."""
    content, names = io.BytesIO(), set()
    with ZipFile(content, "w") as archive:
        for name, array in arrays:
            if name in names:
                raise UnsupportedError(f'a .npz file cannot hold two arrays called "{name}"')
            names.add(name)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.view(stored_dtype(array.dtype)))
    return content.getvalue()
