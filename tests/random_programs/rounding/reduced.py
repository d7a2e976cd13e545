"""What `precision` and `weight_bits` add to the errors of products, convolutions and tables."""

import re

import numpy as np

from tests.compiler import bounds
from tests.random_programs.rounding.step import UndecidedError, is_float, magnitude

MIN_WEIGHTS = 1 << 13  # Fewer are never stored in blocks.
_MIN_NARROW = 1 << 12  # Fewer are decoded while compiling, so their rows are never bytes.
# The most that a weight is off, as a share of its block's largest. That one may be clipped.
_WORST_SHARE = {16: 1 / 32_000, 8: 1 / 110, 4: 0.27}


def is_product(step):
    is_named = re.fullmatch(r"nn.(dense|\w*matmul|conv\dd)", step.name)
    return bool(is_named) and is_float(step.results[0]) and step.format.bits == 32


def _axes_of(step):
    """The rows' axis of inputs, the weights', and all those of the weights that are summed."""
    attrs, (a, b) = step.attrs, step.operands
    if "conv" in step.name:
        layout = attrs["kernel_layout"]
        summed = tuple(at for at, letter in enumerate(layout) if letter != "O")
        return attrs["data_layout"].index("C"), layout.index("I"), summed
    is_last = step.name == "nn.dense" or attrs.get("transpose_b") or b.ndim == 1
    inputs = b.ndim - (1 if is_last else 2)
    return a.ndim - (2 if attrs.get("transpose_a") else 1), inputs, (inputs,)


def product_error(step):
    """It holds for weights that are constant, narrow or variable, as folding may decide which."""
    precision, bits = step.promise.precision, step.promise.weight_bits
    is_composed = re.fullmatch(r"einsum|nn.(conv\dd_transpose|deformable_conv2d)", step.name)
    if is_composed and step.format.bits == 32 and len(step.operands) > 1:
        raise UndecidedError  # Which operands become rows and columns is left open.
    if not (is_product(step) and all(x.size for x in step.operands)):
        return 0
    a, b = (magnitude(x) + error for x, error in zip(step.wide, step.errors, strict=True))
    depth, inputs, axes = _axes_of(step)

    def multiply(left, right):
        return step.run(left, right)[0]

    error, units = 0, bounds.balancing_units(b, axes)
    bits = bits or (precision == 8) * 8
    has_blocks, has_bytes = (
        bits > 0 and b.size >= MIN_WEIGHTS,
        precision == 8 and b.size > _MIN_NARROW,
    )
    if has_blocks:
        error = bounds.of_weights_in_blocks(multiply, a, b, axes, inputs, bits)
        b = b + _WORST_SHARE[bits] * b.max(axes, keepdims=True)
    if has_bytes:
        error = error + bounds.of_rows_in_bytes(multiply, a, b, depth)
    if precision < 32:
        # Weights of groups, or that are tied to a table, are first stored in int16.
        stored = np.broadcast_to(_WORST_SHARE[16] * b.max(axes, keepdims=True), b.shape)
        plain, balanced = (bounds.in_16_bits(multiply, a, b, axes, x) for x in (None, units))
        error = error + np.maximum(plain + multiply(a, stored), balanced)
    # With few bits, a weight may become 0, and an infinity spreads over its block.
    is_open = (has_blocks or has_bytes) & ~np.isfinite(step.result)
    return np.where(np.isnan(error) | is_open, np.inf, error)


def table_error(step):
    """For each element of the first operand."""
    table, bits = step.operands[0], step.promise.weight_bits or step.promise.precision
    if step.name != "take" or not is_float(table) or table.ndim != 2 or table.size < MIN_WEIGHTS:
        return 0
    peaks = magnitude(step.wide[0]).max(1, keepdims=True)
    return _WORST_SHARE[bits] * peaks + (bits < 16) * bounds.least_block_error(peaks, bits)
