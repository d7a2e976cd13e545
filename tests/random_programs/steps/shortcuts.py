"""Starts of programs whose products are large enough to be paired, rounded or stored in blocks."""

import math

import numpy as np

from relayvm.ir.expr import Constant
from tests.compiler import hostile
from tests.random_programs.draft import N
from tests.random_programs.steps.products import attention, epilogue

_ROWS = ("real", "real", "real", "positive", "level", "whole", "regions", "spikes", "spikes")
_ROWS += ("stuck", "sparse", "scaled")
_ROW_COUNTS = (1, 5, 6, 7, 8, 9, 13, 16, 17, 25, 33, 49, 65)
_MAX_ELEMENTS = 150_000


def _weights(draft, depth, units):
    """As (depth, units)."""
    dice = draft.dice
    make = hostile.WEIGHTS[dice.choice(list(hostile.WEIGHTS)) if dice.chance(0.4) else "normal"]
    values = make(draft.rng, draft.rng.normal(size=(depth, units))).astype("float32")
    kind = dice.weighted({"float32": 6, "float16": 1, "int8": 2})
    if not 1e-3 < abs(values).max() < 1e3 or kind == "float32":
        return Constant(values)
    if kind == "float16":
        return draft.call("cast", Constant(values.astype(kind)), "float32")
    scales = abs(values).max(0) / np.float32(127) + np.float32(1e-9)
    parts = np.rint(values / scales).astype(kind), scales, np.zeros((), kind)
    return draft.call("qnn.dequantize", *map(Constant, parts), axis=1)


def _row_count(draft):
    """One of the runs has several blocks of rows."""
    dice = draft.dice
    if dice.chance(0.25):
        return dice.choice(_ROW_COUNTS)
    draft.resize([*dice.choices(_ROW_COUNTS, k=3), dice.one(0, 97, 200, 230)])
    return N


def _dense(draft, x):
    dice = draft.dice
    weight = _weights(draft, x.shape[-1], dice.one(64, 65, 81, 128, 130))
    if dice.chance(0.5):
        return draft.call("nn.matmul", x, weight)
    return draft.call("nn.dense", x, draft.call("transpose", weight))


def _product(draft):
    dice = draft.dice
    shape = [*dice.one([], [], [2]), _row_count(draft), dice.one(64, 65, 69, 95, 128, 131, 262)]
    x = _dense(draft, draft.input(shape, "float32", styles=_ROWS))
    return _dense(draft, draft.call("nn.relu", x)) if dice.chance(0.15) else x


def _convolution(draft):
    dice = draft.dice
    window = dice.one([1], [3], [5], [1, 1], [2, 3], [3, 3], [2, 1, 2])
    inputs = -(-dice.one(64, 70, 128) // math.prod(window)) + dice.one(0, 1)
    units, letters = dice.one(64, 65, 128), "DHW"[-len(window) :]
    area = [*(size + dice.one(0, 1) for size in window[:-1]), _row_count(draft)]
    layout = dice.one(f"N{letters}C", f"NC{letters}")
    shape = [1, *area, inputs] if layout[-1] == "C" else [1, inputs, *area]
    x = draft.input(shape, "float32", styles=_ROWS)
    weight = _weights(draft, math.prod(window) * inputs, units)
    weight = draft.call("reshape", weight, [*window, inputs, units])
    attrs = {"data_layout": layout, "kernel_layout": f"{letters}IO", "strides": dice.one(1, 1, 2)}
    dilation, padding = dice.one(1, 1, 2), max(window) - 1
    return draft.call(
        f"nn.conv{len(window)}d", x, weight, dilation=dilation, padding=padding, **attrs
    )


def _attention(draft):
    shape = [2, _row_count(draft), draft.dice.one(15, 32, 64, 67)]
    return attention(draft, draft.input(shape, "float32", styles=_ROWS))


def large_product(draft, _):
    with draft.room_for(_MAX_ELEMENTS), np.errstate(all="ignore"):
        x = draft.dice.weighted({_product: 6, _convolution: 3, _attention: 1})(draft)
        draft.mark_rounded(x)
        return epilogue(draft, x) if draft.dice.chance(0.3) else x
