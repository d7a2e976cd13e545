"""Layers between `qnn.dequantize` and `qnn.quantize`, which the compiler runs in integers.

Most scales are powers of two, so that the interpreter's floats are exact and ties are common.
"""

import math
from typing import NamedTuple

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.expr import Call, Constant
from relayvm.ops.qnn.conversions import dequantize
from tests.random_programs.draft import need
from tests.random_programs.steps import elements, images, moves

_UNITS = (1, 2, 3, 4, 5, 8, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 129)
_DEPTHS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 33, 64, 130, 515)
_CODES = {"uint8": 24, "int8": 16, "uint16": 1, "int16": 1, "uint4": 0.5, "int4": 0.5}
_REALS = {"float32": 30, "float16": 2, "bfloat16": 0.5, "float64": 0.5}
_MAX_WEIGHTS = 300_000


class Grid(NamedTuple):
    """The values that a quantised tensor can take."""

    scale: object
    zero: object
    dtype: str

    @property
    def step(self):
        """The scale, or a likely one."""
        is_known = isinstance(self.scale, Constant) and self.scale.data.size
        found = abs(float(self.scale.data.flat[0])) if is_known else 1
        return found if 1e-9 < found < 1e9 else 1


def fixed(draft, size):
    """A size's value, if every ordinary run gives it the same."""
    values = {sizes.substitute(size, run) for run in draft.runs}
    need(len(values) == 1 and isinstance(value := values.pop(), int))
    return value


def scales(draft, near, shape=(), dtype="float32"):
    """Now and then they are not powers of two, or not even positive."""
    dice, rng = draft.dice, draft.rng
    values = np.array(2.0 ** (round(math.log2(near)) + rng.integers(-1, 2, shape)))
    if dice.chance(0.06):
        values *= rng.uniform(0.7, 1.4, shape)
    elif values.size and dice.chance(0.02):
        values.flat[rng.integers(values.size)] *= dice.one(-1, -1, 0, 2.0**-70, 2.0**70)
    with np.errstate(over="ignore"):
        return Constant(values.astype(dtypes.to_numpy(dtype)))


def _grid(draft, near, dtype=None):
    dice = draft.dice
    dtype, shape = dtype or dice.weighted(_CODES), dice.one([], [], [], [1])
    low, high = dtypes.limits(dtype)
    middle = (low + high + 1) // 2
    origin = dice.one(0, low, middle, middle, middle - 3, dice.randint(low, high), high)
    zero = Constant(np.full(shape, origin).astype(dtypes.to_numpy(dice.one(dtype, dtype, "int32"))))
    if dice.chance(0.02):
        zero = draft.weight([], "int32", (low - 40, high + 40))
    scale = scales(draft, near, shape)
    return Grid(
        draft.input([], "float32", (0.25, 2.0)) if dice.chance(0.02) else scale, zero, dtype
    )


def _grid_of(draft, x):
    made = draft.block.definition(x)
    if isinstance(made, Call) and made.op is dequantize and made.args[1].shape in ((), (1,)):
        is_whole = made.args[0].dtype in _CODES and made.args[2].shape in ((), (1,))
        return Grid(*made.args[1:], made.args[0].dtype) if is_whole else None
    return None


def dequantised(draft, codes, scale, zero, **attrs):
    made = draft.call("qnn.dequantize", codes, scale, zero, **attrs)
    if isinstance(scale, Constant) and (abs(np.frexp(scale.data.astype(float))[0]) != 0.5).any():
        draft.mark_rounded(made)
    return made


def _shared(draft, x):
    """Later steps and the program's results may use it too."""
    if draft.dice.chance(0.07):
        draft.values.append(x)
    return x


def _rounded_to(draft, x, grid):
    rounding = draft.dice.one("TOEVEN", "TOEVEN", "TONEAREST")
    codes = draft.call("qnn.quantize", x, *grid[:2], out_dtype=grid.dtype, rounding=rounding)
    return dequantised(draft, _shared(draft, codes), *grid[:2], out_dtype=x.dtype)


def _requantised(draft, x, near, grid=None):
    """The end of a layer: perhaps an activation, and mostly a rounding."""
    dice, x = draft.dice, _shared(draft, x)
    grid = grid if grid and dice.chance(0.7) else _grid(draft, near)
    if dice.chance(0.25):
        x = _shared(draft, draft.call("nn.relu", x))
    elif dice.chance(0.2):
        # Bounds on either side of where the codes saturate.
        origin = int(grid.zero.data.item()) if isinstance(grid.zero, Constant) else 0
        low, high = (limit - origin for limit in dtypes.limits(grid.dtype))
        inside = [dice.one(-9, 0, 0, 0.125, 0.5, 1, 40) for _ in range(2)]
        bounds = (low + inside[0]) * grid.step, (high - inside[1]) * grid.step
        x = _shared(draft, draft.call("clip", x, *(float(np.float32(x)) for x in sorted(bounds))))
    return _rounded_to(draft, x, grid) if dice.chance(0.85) else x


def _activations(draft, shape, grid=None, real=None):
    dice, real = draft.dice, real or draft.dice.weighted(_REALS)
    if dice.chance(0.35):
        grid = grid or _grid(draft, dice.one(2**-5, 2**-4, 2**-1, 2))
        return _rounded_to(draft, draft.input(shape, real), grid)
    grid = grid or _grid(draft, dice.one(2**-5, 1), dice.one("uint8", "int8"))
    low, high = dtypes.limits(grid.dtype)
    within = dice.one((low, high + 1), (low, high + 1), (high - 1, high + 1), None)
    return dequantised(draft, draft.input(shape, grid.dtype, within), *grid[:2], out_dtype=real)


def _filters(draft, shape, axis, grid, real):
    """Dequantised weights, the scales of their sums, and a scale that suits those sums."""
    dice, dtype = draft.dice, draft.dice.one("int8", "int8", "uint8")
    middle, reach = 128 * (dtype == "uint8"), dice.one(3, 3, 9, 63, 64, 65, 128)
    within = (middle - reach, middle + reach + 1)
    within = (middle + 126, middle + 128) if dice.chance(0.05) else within
    codes = (draft.weight if dice.chance(0.1) else draft.constant)(shape, dtype, within)
    if dice.chance(0.05):
        axis = dice.randrange(len(shape))
    each = dice.one([], [shape[axis]])
    scale = scales(draft, 2**-4, each)
    origins = dice.one(*[(middle, middle + 1)] * 3, (middle - 3, middle + 4), dtypes.limits(dtype))
    zero = draft.constant(dice.one(each, each, []), dice.one(dtype, "int32"), origins)
    attrs = {"axis": dice.one(axis, axis - len(shape)), "out_dtype": real}
    weight = dequantised(draft, codes, scale, zero, **attrs)
    spread = reach * math.sqrt(max(math.prod(shape) / max(shape[axis], 1), 1))
    near = grid.step * 2**-4 * spread * dice.one(0.1, 0.25, 0.5, 1)
    return _shared(draft, weight), scale.data * np.float32(grid.step), near


def _biased(draft, x, axis, scale):
    dice, x = draft.dice, _shared(draft, x)
    count = fixed(draft, x.shape[axis])
    match dice.randrange(5):
        case 0:
            return x
        case 1:
            bias = draft.constant([count], x.dtype, style="quarters")
        case _:
            reach = dice.one(9, 999, 999, 999, 2**20, 2**31)
            codes = draft.constant([count], "int32", (-reach, reach))
            scale = Constant(np.asarray(scale * dice.one(1, 1, 1, 1, 2), "float32"))
            bias = dequantised(draft, codes, scale, np.int32(dice.chance(0.1)), out_dtype=x.dtype)
    if dice.chance(0.2) and draft.attempt(lambda *_: draft.call("nn.bias_add", x, bias, axis), x):
        return draft.values.pop()
    bias = draft.call("reshape", bias, [count, *[1] * (x.rank - 1 - axis % x.rank)], allowzero=True)
    return draft.call("add", *dice.sample([x, bias], 2))


def multiplied(draft, x, weight_for, units, **attrs):
    """`x` times the weights that `weight_for(shape, axis of the units)` gives, in any spelling."""
    dice, depth = draft.dice, fixed(draft, x.shape[-1])
    if dice.chance(0.4):
        return draft.call("nn.dense", x, weight_for([units, depth], 0), **attrs)
    if x.rank > 1 and dice.chance(0.15):
        x, attrs["transpose_a"] = draft.call("transpose", x, [*range(x.rank - 2), -1, -2]), True
    if dice.chance(0.2):
        return draft.call("nn.matmul", x, weight_for([units, depth], 0), transpose_b=True, **attrs)
    return draft.call("nn.matmul", x, weight_for([depth, units], 1), **attrs)


def _product(draft, x, grid, layout):
    need(x.rank)
    found = []

    def weight_for(shape, axis):
        found.extend(_filters(draft, shape, axis, grid, x.dtype))
        return found[0]

    x = multiplied(draft, x, weight_for, draft.dice.choice(_UNITS))
    return _requantised(draft, _biased(draft, x, -1, found[1]), found[2])


def convolution_for(draft, x, layout, units=_UNITS[:13]):
    """The name, the attributes and the weights' shape of some convolution of `x`."""
    dice = draft.dice
    need(3 <= x.rank == len(layout) <= 5)
    channels, letters = fixed(draft, x.shape[layout.index("C")]), "DHW"[5 - x.rank :]
    window, attrs = images.any_window(dice, x.rank - 2)
    groups = dice.one(1, 1, 1, 2, 3, channels, channels)
    need(groups and channels % groups == 0)
    outputs = groups * (dice.choice(units) if groups <= 3 else dice.one(1, 1, 1, 2, 3))
    if dice.chance(0.05):
        attrs["padding"] = dice.choices([0, 1, 4], k=2 * len(window))
    shuffled = "".join(dice.sample(f"OI{letters}", x.rank))
    order = dice.one(f"OI{letters}", f"{letters}IO", shuffled)
    shape = dict(zip(f"OI{letters}", [outputs, channels // groups, *window], strict=True))
    attrs |= {"groups": groups, "data_layout": layout, "kernel_layout": order}
    if dice.chance(0.1):
        attrs["out_layout"] = any_layout(dice, x.rank)
    return f"nn.conv{len(window)}d", attrs, [shape[letter] for letter in order]


def _convolution(draft, x, grid, layout):
    name, attrs, shape = convolution_for(draft, x, layout)
    weight, scale, near = _filters(draft, shape, attrs["kernel_layout"].index("O"), grid, x.dtype)
    x = draft.call(name, x, weight, **attrs)
    channels = attrs.get("out_layout", layout).index("C")
    return _requantised(draft, _biased(draft, x, channels, scale), near)


def _pool(draft, x, grid, layout):
    return _requantised(draft, images.pool(draft, x, layout[-1:] == "C"), grid.step, grid)


def _resized(draft, x, grid, layout):
    return _requantised(draft, images.resized(draft, x, layout[-1:] == "C"), grid.step, grid)


def _padded(draft, x, grid, layout):
    widths = draft.dice.choices([(0, 0), (0, 0), (1, 1), (0, 2), (-1, 1)], k=x.rank)
    fill = draft.dice.one(0, 0, 0, grid.step, 0.3)
    return _requantised(draft, draft.call("nn.pad", x, fill, widths), grid.step, grid)


def _moved(draft, x, grid, layout):
    steps = (moves.transpose, moves.regroup, moves.change_rank, moves.strided_slice, moves.pad)
    steps += (moves.repeat, moves.take, moves.gather, moves.concatenate, moves.update)
    return _requantised(draft, draft.dice.choice(steps)(draft, x), grid.step, grid)


def _activated(draft, x, grid, layout):
    """Enough elementwise steps for the compiler to look their answers up."""
    dice, y = draft.dice, x
    for _ in range(dice.one(1, 2, 4, 6)):
        if dice.chance(0.5):
            y = draft.call(dice.one("abs", "negative", "floor", "sigmoid"), _shared(draft, y))
        else:
            other = dice.one(x, scales(draft, grid.step * 4, dtype=x.dtype))
            y = draft.call(dice.one("multiply", "maximum", "subtract"), _shared(draft, y), other)
    return _requantised(draft, y, grid.step, grid)


def _by_activations(draft, x, grid, layout):
    """A product of two quantised variables, as in attention."""
    need(x.rank >= 2)
    dice = draft.dice
    batch = [dice.one(dim, dim, 1) for dim in x.shape[dice.randrange(x.rank - 1) : -2]]
    sides, is_transposed = [x.shape[-1], dice.one(draft.size(), *_UNITS[:9])], dice.chance(0.4)
    other = _activations(draft, [*batch, *sides[:: -1 if is_transposed else 1]], real=x.dtype)
    product = draft.call("nn.matmul", x, other, transpose_b=is_transposed)
    return _requantised(draft, product, grid.step * 64)


def _joined(draft, x, grid, layout):
    """A sum or a concatenation, of values on one grid or on several."""
    dice = draft.dice
    options = (
        lambda: _activations(draft, x.shape, grid, x.dtype),
        lambda: _activations(draft, x.shape, _grid(draft, grid.step), x.dtype),
        lambda: _requantised(draft, x, grid.step * 2),
        lambda: elements.partner(draft, x),
    )
    parts = [x, *(dice.choice(options)() for _ in range(dice.one(1, 1, 2)))]
    dice.shuffle(parts)
    if dice.chance(0.4):
        return _requantised(draft, draft.call("concatenate", parts, draft.axis(x)), grid.step, grid)
    x = parts.pop()
    for part in parts:
        x = draft.call(
            dice.one("add", "add", "add", "subtract", "maximum"), _shared(draft, x), part
        )
    return _requantised(draft, x, grid.step * 2)


def _by_channel(draft, x, grid, layout):
    """Activations with a scale for each position or block on an axis."""
    dice, axis = draft.dice, draft.axis(x)
    block_size, length = dice.one(0, 0, 2, 4), fixed(draft, x.shape[axis])
    shape = [1] * x.rank
    shape[axis] = -(-length // (block_size or 1))
    shape = shape if block_size or dice.chance(0.3) else [length]
    parameters = scales(draft, grid.step, shape), draft.constant(shape, "int8")
    attrs = {"axis": axis, "block_size": block_size}
    return dequantised(
        draft, draft.call("qnn.quantize", x, *parameters, **attrs), *parameters, **attrs
    )


_LAYERS = {_convolution: 8, _product: 3, _pool: 3, _joined: 4, _moved: 3}
_LAYERS |= {_padded: 1, _resized: 1, _by_channel: 0.7, _activated: 2.5, _by_activations: 1.5}


def any_layout(dice, rank):
    letters = "DHW"[max(5 - rank, 0) :]
    shuffled = "".join(dice.sample(f"NC{letters}", len(letters) + 2))
    return dice.weighted({shuffled: 1, f"NC{letters}": 6, f"N{letters}C": 3})


def bytes_of(draft, x):
    """`x`, quantised and dequantised again, unless it is so already."""
    if _grid_of(draft, x):
        return x
    grid = _grid(draft, draft.dice.one(2**-4, 2**-1, 2))
    return _rounded_to(draft, elements.as_float(draft, x), grid)


def layer(draft, x, layout=None, layers=_LAYERS):
    dice, x = draft.dice, bytes_of(draft, x)
    grid = _grid_of(draft, x)
    return dice.weighted(layers)(draft, _shared(draft, x), grid, layout or any_layout(dice, x.rank))


def _followed(draft, x, layout):
    for _ in range(draft.dice.one(0, 0, 1, 1, 2)):
        if draft.attempt(lambda draft, x: layer(draft, x, layout), x):
            x = draft.values.pop()
    return x


def image_shape(draft, layout, channels):
    dice = draft.dice
    shape = {"N": dice.one(1, 1, 2, draft.size()), "C": channels}
    return [shape.get(letter, draft.size()) for letter in layout]


def network(draft, _):
    dice = draft.dice
    layout = any_layout(dice, dice.weighted({3: 3, 4: 8, 5: 1}))
    x = _activations(draft, image_shape(draft, layout, dice.choice(_UNITS[:14])))
    return _followed(draft, layer(draft, x, layout, dice.one(_LAYERS, {_convolution: 1})), layout)


def rows(draft):
    """The leading axes of a product's left operand."""
    return [
        draft.dice.one(1, draft.size(), draft.size()) for _ in range(draft.dice.one(0, 1, 1, 1, 2))
    ]


def perceptron(draft, _):
    x = _activations(draft, [*rows(draft), draft.dice.choice(_DEPTHS)])
    return _followed(draft, layer(draft, x, layers={_product: 3, _by_activations: 1}), None)


def deep_product(draft, _):
    """So many large terms of one sign that their sum may not fit in int32."""
    dice = draft.dice
    depth, (low, high) = dice.one(8200, 16500, 33100, 66400), dice.one((0, 255), (-128, 127))
    dtype = "int8" if low else "uint8"

    def far_from_zero(make, shape):
        zero, within = dice.one((low, (high - 1, high + 1)), (high, (low, low + 2)))
        return dequantised(draft, make(shape, dtype, within), scales(draft, 1), np.int32(zero))

    with draft.room_for(_MAX_WEIGHTS):
        x = far_from_zero(draft.input, [dice.one(1, 3), depth])
        return multiplied(draft, x, lambda shape, _: far_from_zero(draft.constant, shape), 2)


STARTS = {network: 9, perceptron: 3, deep_product: 0.3}
STEPS = {layer: 60}
