"""Starts of programs that aim at one schedule each, at sizes around the edges of its blocks."""

from functools import wraps

import numpy as np

from tests.random_programs.draft import M, N
from tests.random_programs.steps.products import epilogue, swapped

_MAX_ELEMENTS = 280_000
_FLOATS = {"float32": 8, "float64": 1, "float16": 1}


def edge(draft, lengths, symbol=N):
    """One of the lengths, or a symbol that has another of them in each run."""
    if draft.dice.chance(0.35):
        return draft.dice.choice(lengths)
    draft.resize(draft.dice.sample(lengths, len(draft.runs)), symbol)
    return symbol


def _start(build):
    @wraps(build)
    def step(draft, _):
        with draft.room_for(_MAX_ELEMENTS):
            x = build(draft)
            return epilogue(draft, x) if draft.dice.chance(0.3) else x

    return step


@_start
def few_rows(draft):
    """A matrix that is read where it lies: by dots or in bands, and in parts if it is long."""
    dice, dtype = draft.dice, draft.dice.weighted(_FLOATS)
    depths, widths = dice.one(
        *[((31, 32, 33, 39, 40, 41, 64, 67), (31, 32, 33, 35, 63, 64, 65, 130))] * 2,
        ((4095, 4096, 4097, 4104, 5003), (1, 3, 4, 5, 17, 33)),
        ((32, 33, 40, 47), (1023, 1025, 2047, 2048, 2049)),
    )
    rows = edge(draft, (1, 2, 3, 4, 7, 13, 14, 15, 47, 48, 49))
    if dice.chance(0.5):
        depth, units = edge(draft, depths, M), dice.choice(widths)
    else:
        depth, units = dice.choice(depths), edge(draft, widths, M)
    x = draft.input([rows, depth], dtype)
    if dice.chance(0.5):
        return draft.call("nn.dense", x, draft.input([units, depth], dtype))
    return draft.call("nn.matmul", x, draft.input([depth, units], dtype))


@_start
def product_in_parts(draft):
    """So few panels that threads must share the rows of each."""
    dice, dtype = draft.dice, draft.dice.one("float32", "float32", "float32", "int8")
    rows, depth = edge(draft, (61, 95, 96, 97, 143, 144, 145, 193, 289)), dice.one(255, 512, 513)
    weight = draft.constant([dice.one(7, 16, 33, 64, 65), depth], dtype)
    attrs = {"out_dtype": "int32"} if dtype == "int8" else {}
    return draft.call("nn.dense", draft.input([rows, depth], dtype), weight, **attrs)


@_start
def narrow_product(draft):
    """Each format of rows and weights, at depths around the edges of words."""
    dice = draft.dice
    integers = [("uint8", "int8"), ("int8", "int8"), ("int16", "int8"), ("int16", "int16")]
    rows, weights = dice.one(*integers, ("uint8", "uint8"), *[("float16", "float16")] * 2)
    depth, units = dice.one(3, 4, 5, 6, 63, 64, 65, 66), dice.one(15, 16, 17, 63, 64, 65, 129)
    styles, out_dtype = (["real"], "float32") if rows == "float16" else (["special"], "int32")
    x = draft.input([edge(draft, (1, 2, 3, 5, 6, 7, 12, 13, 14, 29)), depth], rows, styles=styles)
    weight = draft.constant([units, depth], weights, style=dice.one("whole", *styles * 2))
    return draft.call("nn.dense", x, weight, out_dtype=out_dtype)


def _is_seen(draft, queries, keys):
    """A causal mask whose last query sits at the last key, perhaps with a window or pads."""
    dice = draft.dice
    places = draft.call("iota", keys)
    own = draft.call("iota", queries)
    if dice.chance(0.7):
        own = draft.call("add", own, draft.call("from_sizes", [keys - queries], [], own.dtype))
    behind = draft.call("subtract", draft.call("expand_dims", own, 1), places)
    is_seen = draft.call("greater_equal", behind, dice.one(0, 0, 0, -1, 1))
    if dice.chance(0.5):
        is_near = draft.call("less", behind, dice.one(1, 8, 31, 32, 33, 64))
        is_seen = draft.call("logical_and", is_seen, is_near)
    if dice.chance(0.25):
        is_real = draft.call("greater_equal", places, draft.input([], places.dtype, (0, 70)))
        is_seen = draft.call("logical_and", is_seen, is_real)
    return is_seen


@_start
def masked_attention(draft):
    """Whole steps of keys are hidden from whole blocks of queries, or there are only a few."""
    dice, dtype = draft.dice, draft.dice.weighted(_FLOATS)
    count = edge(draft, dice.one((1, 2, 3, 4, 5, 12, 13), *[(1, 13, 23, 25, 49, 97, 130)] * 2))
    length = edge(draft, (31, 32, 33, 64, 65, 95, 97, 129, 200), M)
    heads, group, depth = dice.one(1, 2), dice.one(1, 1, 2, 3), dice.one(8, 15, 16, 17, 32, 64)
    queries = draft.input([heads * group, count, depth], dtype)
    keys, values = (draft.input([heads, length, x], dtype) for x in (depth, dice.one(depth, 33)))
    if group > 1:
        keys, values = (draft.call("repeat", x, group, 0) for x in (keys, values))
    scores = draft.call("nn.broadcast_matmul", queries, swapped(draft, keys))
    scores = draft.call("multiply", scores, 0.125)
    if dice.chance(0.15):
        scores = draft.call("multiply", draft.call("tanh", scores), 4)
    is_seen = _is_seen(draft, count, length)
    hidden = draft.number(dice.one(-np.inf, np.finfo(dtype).min), dtype)
    if dice.chance(0.5):
        scores = draft.call("where", is_seen, scores, hidden)
    else:
        bias = draft.call("where", is_seen, draft.number(0, dtype), hidden)
        scores = draft.call("add", scores, bias)
    return draft.call("nn.broadcast_matmul", draft.call("nn.softmax", scores), values)


@_start
def stencil(draft):
    """A pool, or a convolution whose groups have only a few channels."""
    dice, dtype = draft.dice, draft.dice.weighted(_FLOATS | {"int8": 1})
    window = dice.one([3, 3], [3, 3], [5, 5], [7, 7], [2, 2], [1, 5], [3, 1], [6, 9], [2, 31])
    each = dice.one(1, 1, 1, 2, 4)
    channels = dice.one(16, 32, 48) if each > 1 else dice.one(7, 8, 15, 16, 17, 33)
    widths = [window[1] - 1 + places for places in (1, 3, 4, 5, 7, 8, 63, 64, 65, 67, 69, 129)]
    area = [window[0] + dice.randrange(3), edge(draft, widths)]
    layout = dice.one("NCHW", "NHWC")
    x = draft.input([1, channels, *area] if layout == "NCHW" else [1, *area, channels], dtype)
    attrs = {"strides": dice.one(1, 1, 2), "padding": [dice.one(0, w // 2) for w in window * 2]}
    if each == 1 and dice.chance(0.4):
        name = f"nn.{dice.one('max', 'avg')}_pool2d"
        return draft.call(name, x, window, layout=layout, ceil_mode=dice.chance(0.3), **attrs)
    weight = draft.weight([channels, each, *window], dtype)
    return draft.call("nn.conv2d", x, weight, groups=channels // each, data_layout=layout, **attrs)


@_start
def transposition(draft):
    """Blocks that turn in registers, of which the last steps back over the one before it."""
    dice, sides = draft.dice, (7, 8, 9, 15, 16, 17, 63, 64, 65, 71, 72, 129)
    shape = [*dice.one([], [], [3]), edge(draft, sides), edge(draft, sides, M)]
    x = draft.input(shape, draft.dtype())
    if dice.chance(0.3):
        widths = [dice.one((0, 0), (1, 2), (9, 0)) for _ in shape]
        x = draft.call("nn.pad", x, draft.number(1, x.dtype), widths)
    return swapped(draft, x)


@_start
def short_rows(draft):
    """Vectors lie across rows of two to four elements."""
    dice, length, dtype = draft.dice, draft.dice.one(2, 3, 4), draft.dtype()
    shape = [*dice.one([], [2]), edge(draft, (7, 8, 9, 15, 16, 17, 31, 33, 100, 4099))]
    match dice.randrange(3):
        case 0:
            return swapped(draft, draft.input([*shape[:-1], length, shape[-1]], dtype))
        case 1:
            return draft.call("stack", [draft.input(shape, dtype) for _ in range(length)], -1)
    x, widths = draft.input([*shape, length], dtype), [dice.one((1, 2), (0, 17)) for _ in shape]
    mode = dice.one("constant", "constant", "reflect", "edge")
    return draft.call("nn.pad", x, draft.number(1, dtype), [*widths, (0, 0)], mode)


@_start
def joined_rows(draft):
    """Each part of a row has a loop of its own, and a task may end inside any."""
    dice, dtype, rows = draft.dice, draft.dtype(), draft.dice.one(1, 2, 3)
    lengths = (0, 1, 3, 15, 16, 17, 33, 100, 70_001 // rows)
    widths = [edge(draft, lengths), edge(draft, lengths[:-1], M), dice.choice(lengths[:-1])]
    parts = [draft.input([rows, width], dtype) for width in dice.sample(widths, dice.one(2, 3))]
    x = draft.call("concatenate", parts, 1)
    if dice.chance(0.3):
        x = draft.call("nn.pad", x, draft.number(1, dtype), [(0, 0), dice.one((2, 0), (17, 1))])
    return x


STARTS = {few_rows: 3, product_in_parts: 1.5, narrow_product: 2}
STARTS |= {masked_attention: 4, stencil: 2.5, transposition: 2}
STARTS |= {short_rows: 1.5, joined_rows: 1.5}
