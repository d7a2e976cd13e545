"""Starts of programs whose arithmetic is hard: wide ranges, long sums, half precision's limits."""

from relayvm import dtypes
from tests.random_programs.draft import K, M, N
from tests.random_programs.steps.products import epilogue

UNEVEN = ("regions", "regions", "regions", "spikes", "stuck", "sparse", "wide", "real")
_ONE_SIGN = ("level", "level", "level", "positive")
_MAX_TERMS = 300_000


def uneven_image(draft, _):
    """Filters that suit Winograd's method, on data where mixing a tile's pixels would show."""
    dice = draft.dice
    inputs, outputs = dice.one(32, 32, 33, 48), dice.one(32, 35)
    area = [dice.one(5, 8, 9, 13, M), dice.one(4, 7, 12, 14, K)]
    if dice.chance(0.5):
        shape, filters, attrs = [dice.one(1, 2), inputs, *area], [outputs, inputs, 3, 3], {}
    else:
        shape, filters = [dice.one(1, 2), *area, inputs], [3, 3, inputs, outputs]
        attrs = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    x = draft.input(shape, "float32", styles=UNEVEN)
    if dice.chance(0.3):
        x = draft.call("nn.relu", x)
    style = dice.one("real", "real", "real", "positive", "pruned", "scaled", "whole")
    weight = draft.constant(filters, "float32", style=style)
    x = draft.call("nn.conv2d", x, weight, padding=dice.choices([0, 1, 1, 2], k=4), **attrs)
    return epilogue(draft, x) if dice.chance(0.3) else x


def uneven_product(draft, _):
    dice = draft.dice
    x = draft.input([draft.size(), dice.one(9, 64, 129, 600)], "float32", styles=UNEVEN)
    style = dice.one("real", "pruned", "scaled", "wide")
    weight = draft.constant([dice.one(3, 16, 33), x.shape[1]], "float32", style=style)
    return draft.call("nn.dense", x, weight)


def _long_axis(draft, beside):
    """A length for tensors with `beside` elements across it. A symbol also gets short ones."""
    dice = draft.dice
    length = dice.randint(_MAX_TERMS // beside // 2, _MAX_TERMS // beside)
    if dice.chance(0.5):
        return length
    draft.resize([length, dice.one(511, 512, 513), dice.randint(1024, 5000), dice.one(0, 1, 129)])
    return N


def _terms(draft, *shape, dtype="float32"):
    return draft.input(list(shape), dtype, styles=_ONE_SIGN)


def _long_product(draft):
    dice = draft.dice
    rows, units = dice.one(1, 2, 5, 9), dice.one(1, 3, 8)
    length = _long_axis(draft, max(rows, units))
    dtype = dice.one("float32", "float32", "float32", *dtypes.HALVES)
    x, attrs = _terms(draft, rows, length, dtype=dtype), {"out_dtype": "float32"}
    if length is not N and dice.chance(0.5):
        weight = draft.constant([units, length], dtype, style="level")
        return draft.call("nn.dense", x, weight, **attrs)
    if dice.chance(0.5):
        return draft.call("nn.dense", x, _terms(draft, units, length, dtype=dtype), **attrs)
    return draft.call("nn.matmul", x, _terms(draft, length, units, dtype=dtype), **attrs)


def _long_convolution(draft):
    channels = _long_axis(draft, 9)
    x, shape = _terms(draft, 1, channels, draft.dice.one(3, 9)), [3, channels, 3]
    is_fixed = channels is not N and draft.dice.chance(0.5)
    weight = draft.constant(shape, "float32", style="level") if is_fixed else _terms(draft, *shape)
    return draft.call("nn.conv1d", x, weight)


def _long_attention(draft):
    """Equal scores, so that every value counts alike."""
    length = _long_axis(draft, 4)
    queries, keys = _terms(draft, 1, 3, 4), _terms(draft, 1, 4, length)
    weights = draft.call("nn.softmax", draft.call("nn.broadcast_matmul", queries, keys))
    return draft.call("nn.broadcast_matmul", weights, _terms(draft, 1, length, 4))


def _long_line(draft, styles):
    across = draft.dice.one(1, 2, 5)
    shape, axis = [across, across], draft.dice.randrange(2)
    shape[axis] = _long_axis(draft, max(across, 3))
    return draft.input(shape, "float32", styles=styles), axis


def _long_reduction(draft):
    x, axis = _long_line(draft, _ONE_SIGN)
    match draft.dice.randrange(5):
        case 0:
            return draft.call("nn.softmax", x, axis=axis)
        case 1:
            return draft.call("nn.global_avg_pool2d", draft.call("expand_dims", x, 0, 2))
        case 2:
            ids = draft.input([x.shape[0]], "int32", (0, 2))
            return draft.call("segment_sum", x, ids, num_segments=2)
    return draft.call(draft.dice.one("sum", "mean"), x, [axis])


def _running_total(draft):
    name = draft.dice.one("cumsum", "cumsum", "cumprod", "logcumsumexp")
    x, axis = _long_line(draft, ("near one",) if name == "cumprod" else _ONE_SIGN)
    return draft.call(name, x, axis=axis, exclusive=draft.dice.chance(0.3))


def long_sum(draft, _):
    """So many terms of one sign that a float32 total would round much of each away."""
    kinds = {_long_product: 4, _long_convolution: 1, _long_attention: 1}
    with draft.room_for(_MAX_TERMS):
        return draft.dice.weighted(kinds | {_long_reduction: 3, _running_total: 3})(draft)


def near_overflow(draft, _):
    """A value that half precision cannot hold, which later steps bring back or look at."""
    dice, dtype = draft.dice, draft.dice.one("float16", "float16", "float16", "bfloat16")
    shape = [draft.size(), dice.one(3, 8, 17, 64)]
    x = draft.input(shape, dtype, styles=("near overflow",))
    match dice.randrange(4) if dtype == "float16" else None:
        case 0:  # A norm, spelled out.
            axes = dice.one([-1], [0], [0, 1])
            squares = draft.call("mean", draft.call("multiply", x, x), axes, True)
            return draft.call("multiply", x, draft.call("rsqrt", draft.call("add", squares, 1)))
        case 1:
            large = draft.call("nn.dense", x, draft.weight([dice.one(3, 16), shape[1]], dtype))
        case 2:
            large = draft.call("cumsum", x, axis=-1)
        case _:  # Just past the limit, where even bfloat16 overflows before float32 does.
            large = draft.call("add", x, draft.call("multiply", x, 2.0**-8))
    match dice.randrange(6):
        case 0:
            return draft.call(dice.one("isinf", "isfinite"), large)
        case 1:
            return draft.call("cast", draft.call("cast", large, dtype), "float32")
        case 2:  # These three read it in a kernel of their own.
            return draft.call("subtract", large, draft.call("max", large, [0], True))
        case 3:
            return draft.call("cumsum", draft.call("multiply", large, 2.0**-10), axis=0)
    weight = draft.weight([3, large.shape[1]], dtype)
    return draft.call("nn.dense", large, draft.call("multiply", weight, 2.0**-12))


STARTS = {uneven_image: 0.45, uneven_product: 0.15, long_sum: 0.55, near_overflow: 0.5}
