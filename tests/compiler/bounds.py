"""The most that a product may lose by rounding its operands, as `precision` and `weight_bits` do.

`multiply` is any product or convolution, and takes float64. `a` and `b` are the magnitudes of its
operands, and each of its outputs sums over the `axes` of `b`.
"""

import numpy as np

_ROW_STEPS, _COLUMN_STEPS, _PEAK_STEPS = 24_000, 88_000, 8_700
_SLACK = 1.01  # The scales are rounded too.
_LEAST_STEP = 2.0**-149


def _norms(b, axes):
    return np.sqrt((b * b).sum(axes, keepdims=True))


def _row_norms(multiply, a, units):
    return np.sqrt(multiply(a * a, units * units))


def balancing_units(b, axes):
    """For each depth, the root mean square of its weights, once all columns have one norm."""
    others = tuple(set(range(b.ndim)) - {axis % b.ndim for axis in axes})
    shares = b / np.maximum(_norms(b, axes), _LEAST_STEP)
    units = _norms(shares, others) * np.prod([b.shape[axis] for axis in axes]) ** 0.5
    return np.broadcast_to(units / np.prod([b.shape[axis] for axis in others]) ** 0.5, b.shape)


def in_16_bits(multiply, a, b, axes, units=None):
    """A row's element is off by half a step, and a weight by a whole one, as none may become 0."""
    units = np.ones(b.shape) if units is None else units
    balanced = b / np.where(units > 0, units, 1)
    peaks = balanced.max(axes, keepdims=True, initial=0)
    steps = np.maximum(_norms(balanced, axes) / _COLUMN_STEPS, peaks / _PEAK_STEPS) + _LEAST_STEP
    row_steps = _row_norms(multiply, a, units) / _ROW_STEPS
    of_rows = row_steps / 2 * multiply(np.ones(a.shape), balanced + steps)
    return _SLACK * (of_rows + multiply(a, steps * units))


def least_block_error(peaks, bits):
    """A scale may be subnormal. Scales are in float16 if that suits the largest of them."""
    return 2 ** (bits - 1) * (2.0**-25 if peaks.max() >= 2.0**-7 else _LEAST_STEP) * (peaks > 0)


def of_weights_in_blocks(multiply, a, b, axes, block_axis, bits):
    """A block's scale is at least as good, by squares, as the one that clips nothing."""
    size, most = {8: 64, 4: 32}[bits], 2 ** (bits - 1) - 1
    length = b.shape[block_axis]
    peaks = np.maximum.reduceat(b, range(0, length, size), block_axis)
    peaks = peaks.take(np.arange(length) // size, block_axis)
    errors = _SLACK * peaks / most / 2 + least_block_error(peaks, bits)
    return _row_norms(multiply, a, np.broadcast_to(_norms(errors, axes), b.shape))


def of_rows_in_bytes(multiply, a, b, depth_axis):
    """Half a step of the row's largest element, since that of no block is larger."""
    peaks = np.broadcast_to(a.max(depth_axis, keepdims=True, initial=0), a.shape)
    return _SLACK * multiply(peaks / 254, b)
