"""Storing float weights in fewer bits, with no data to calibrate on."""

from __future__ import annotations

import numpy as np

from relayvm import dtypes
from relayvm.compiler.passes.weights import Coded
from relayvm.ops.core.shapes import Array

BLOCK_SIZES = {8: 64, 7: 64, 4: 32}
# The codes that a block's largest weight might be given. It may pay to clip that one.
_PEAK_CODES = {8: (128, 127, 126), 7: (64, 63), 4: (8, 7, 7.3, 7.6, 8.3, 8.6, 9, 9.5)}
_CHUNK = 1 << 16  # So many weights stay in the cache while all scales are tried.
_HALF_SCALES = 2.0**-18, 2.0**14  # In between, float16 has digits enough.


def in_blocks(values: Array, axis: int, bits: int) -> Coded:
    """Blocks along an axis, each with the scale that gives it the least squared error."""
    size, middle = BLOCK_SIZES[bits], 1 << bits - 1
    rows = np.moveaxis(values, axis, -1)
    *others, length = rows.shape
    blocks = np.pad(rows, [*[(0, 0)] * len(others), (0, -length % size)]).reshape(-1, size)
    rough = abs(blocks).max(1) / middle
    is_half = ((rough == 0) | ((rough >= _HALF_SCALES[0]) & (rough <= _HALF_SCALES[1]))).all()
    scales = np.empty(len(blocks), "float16" if is_half else "float32")
    codes = np.empty(blocks.shape, "uint8")
    for start in range(0, len(blocks), _CHUNK // size):
        part = slice(start, start + _CHUNK // size)
        chunk = np.ascontiguousarray(blocks[part].T)
        scales[part] = _best_scales(chunk, bits, scales.dtype.name)
        codes[part] = (_steps(chunk, scales[part], middle)[1] + middle).T
    stored = codes.reshape(*others, -1)[..., :length].astype(
        dtypes.to_numpy("uint4" if bits == 4 else "uint8")
    )
    zero = np.full([1] * values.ndim, middle, stored.dtype)
    parts = (np.moveaxis(x, -1, axis) for x in (stored, scales.reshape(*others, -1)))
    return Coded(next(parts), next(parts), zero, axis, size)


def _best_scales(blocks: Array, bits: int, dtype: str) -> Array:
    """Each column is a block. Negative codes reach further, so its peak is given one of those."""
    low, high = blocks.min(0), blocks.max(0)
    peaks = np.where(high > -low, -high, -low)
    candidates = (peaks / np.array(_PEAK_CODES[bits], "float32")[:, None]).astype(dtype)
    errors = []
    for scales in candidates:
        exact, whole = _steps(blocks, scales, 1 << bits - 1)
        exact -= whole
        squares = np.einsum("kn,kn->n", exact, exact) * scales.astype(float) ** 2
        errors.append(np.where(scales == 0, np.inf, squares))
    return np.asarray(np.take_along_axis(candidates, np.argmin(errors, 0)[None], 0)[0])


def _steps(blocks: Array, scales: Array, middle: int) -> tuple[Array, Array]:
    exact = blocks / np.where(scales == 0, 1, scales).astype("float32")
    return exact, np.clip(np.rint(exact), -middle, middle - 1)


def by_channel(values: Array, axis: int) -> Coded:
    """In int16, with a scale for each position on an axis."""
    others = tuple(n for n in range(values.ndim) if n != axis)
    scales = np.maximum(abs(values).max(others, keepdims=True) / 32767, np.finfo("float32").tiny)
    codes = np.rint(values / scales)
    # Only a weight of 0 may turn an infinity into NaN.
    codes = np.where(codes == 0, np.sign(values), codes).astype("int16")
    return Coded(codes, scales, np.zeros([1] * values.ndim, "int16"), axis)
