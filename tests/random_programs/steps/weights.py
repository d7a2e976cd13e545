"""Weights that are stored narrow, and are large enough for the compiler to keep them so."""

import math

import numpy as np

from relayvm import dtypes
from relayvm.ir.expr import Constant
from tests.random_programs.draft import need
from tests.random_programs.steps import elements, moves, quantised
from tests.random_programs.steps.numerics import UNEVEN
from tests.random_programs.steps.products import epilogue
from tests.random_programs.steps.quantised import dequantised, fixed, multiplied, scales

_LARGE = 4097
_DEPTHS = (7, 16, 24, 31, 32, 33, 48, 63, 64, 64, 65, 72, 96, 100, 128, 128, 129, 256, 520, 1100)
_BLOCKS = (1, 2, 3, 4, 7, 8, 12, 16, 16, 24, 32, 32, 32, 33, 64, 128, 512, 600)
_WHOLE = ("int8", "int8", "uint8", "uint4", "uint4", "uint4", "int4", "uint2", "int2")
_FLOATS = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn")


def _units(draft, depth):
    """Enough for large weights, and near a multiple of a panel's width."""
    least = -(-_LARGE // max(depth, 1))
    need(least < 700)
    return -(-least // 16) * 16 + draft.dice.one(0, 0, 0, 1, 3, 15, 16, 17, 32, 48)


def _codes(draft, shape, dtype):
    if dtype not in _WHOLE:
        return draft.constant(shape, dtype, style=draft.dice.one("whole", "quarters", "special"))
    low, high = dtypes.limits(dtype)
    return Constant(draft.rng.integers(low, high + 1, shape).astype(dtypes.to_numpy(dtype)))


def _stored(draft, shape, axis, block_size, dtype):
    """The operands and attributes of a dequantise. Any blocks lie along `axis`."""
    dice = draft.dice
    each = [dice.one(dim, dim, dim, dim, dim, 1) for dim in shape]
    each[axis] = -(-shape[axis] // block_size) if block_size else 1
    if not block_size and dice.chance(0.7):
        axis = dice.one(axis - 1, axis - 1, axis - 1, dice.randrange(len(shape)))
        each = dice.one([], [shape[axis]], [shape[axis]], [shape[axis]])
    scale = scales(draft, 0.5, each, dice.one("float32", "float32", *dtypes.HALVES))
    if dice.chance(0.03):
        scale = draft.input(each, "float32", (0.25, 2.0))
    attrs, middle = {"axis": axis, "block_size": block_size}, 0
    if dtype == "uint4" and dice.chance(0.25):
        attrs["levels"] = tuple(dice.randint(-20, 20) / 4 for _ in range(16))
    elif dtype in _WHOLE:
        middle = (sum(dtypes.limits(dtype)) + 1) // 2
    zero = Constant(np.array(dice.one(0, middle, middle)).astype(dtypes.to_numpy(dtype)))
    if dtype in _WHOLE and dice.chance(0.45):
        zero = _codes(draft, dice.one(each, each, []), dtype)
    elif dice.chance(0.15):
        zero = draft.constant(each, "float32", style=dice.one("quarters", "quarters", "real"))
    return [_codes(draft, shape, dtype), scale, zero], attrs


def _decoded(draft, shape, axis):
    dice = draft.dice
    match dice.weighted({"cast": 2, "spelled": 1.5, "channels": 3, "blocks": 6}):
        case "cast":
            dtype = dice.one(*dtypes.HALVES * 4, *_FLOATS[:2], "int8", "int4", "int16", "bool")
            return draft.call("cast", _codes(draft, shape, dtype), "float32")
        case "spelled":
            x = draft.call("cast", _codes(draft, shape, dice.one(*_WHOLE, "float16")), "float32")
            for name in dice.one(["subtract", "multiply"], ["multiply"], ["multiply", "subtract"]):
                each = [dice.one(1, dim) for dim in shape][dice.randrange(2) :]
                operands = [x, scales(draft, 0.5 if name == "multiply" else 4, each)]
                x = draft.call(name, *(operands[::-1] if dice.chance(0.2) else operands))
            return x
        case kind:
            block_size = dice.choice(_BLOCKS) * (kind == "blocks")
            dtype = dice.choice(_FLOATS if dice.chance(0.12) else _WHOLE)
            operands, attrs = _stored(draft, shape, axis, block_size, dtype)
            if dice.chance(0.1):
                half = dequantised(draft, *operands, **attrs, out_dtype=dice.choice(dtypes.HALVES))
                return draft.call("cast", half, "float32")
            return dequantised(draft, *operands, **attrs)


def _weights(draft, shape, axis, moves_left=2):
    """Float32 weights, decoded and then perhaps moved. Sums will run along `axis`."""
    dice, rank = draft.dice, len(shape)
    at = dice.randrange(rank)

    def inner(*dims, axis=axis):
        return _weights(draft, [*shape[:at], *dims, *shape[at + 1 :]], axis, moves_left - 1)

    match dice.randrange(13) if moves_left else None:
        case 0 | 1:
            order = dice.sample(range(rank), rank)
            stored = _weights(draft, [shape[a] for a in order], order.index(axis), moves_left - 1)
            return draft.call("transpose", stored, [order.index(a) for a in range(rank)])
        case 2:
            size = math.gcd(shape[at], dice.one(2, 8, 32, 96))
            stored = inner(shape[at] // size, size, axis=axis + (axis >= at))
            return draft.call("reshape", stored, shape, allowzero=True)
        case 3:
            start, step = dice.one(0, 1, 8, 32), dice.one(1, 1, 2)
            end = start + step * shape[at]
            stored = inner(end + dice.one(0, 5))
            return draft.call("strided_slice", stored, [start], [end], [step], axes=[at])
        case 4 if shape[at] > 1:
            cut = min(dice.one(1, 16, 32, shape[at] // 2), shape[at] - 1)
            state = dice.getstate()  # So that both parts tend to have the same format.
            first = inner(cut)
            dice.setstate(state)
            return draft.call("concatenate", [first, inner(shape[at] - cut)], at)
        case 5 if dice.chance(0.5):
            return draft.call("reverse", inner(shape[at]), at)
    made = _decoded(draft, shape, axis)
    if dice.chance(0.1):
        draft.values.append(made)
    return made


def _product(draft, x):
    dice = draft.dice
    need(x.rank)
    units = _units(draft, fixed(draft, x.shape[-1]))
    if x.dtype in dtypes.HALVES:
        product = multiplied(draft, x, lambda shape, _: _codes(draft, shape, x.dtype), units)
    else:
        x, attrs = elements.as_dtype(draft, x, "float32"), _any_result(dice)
        product = multiplied(
            draft, x, lambda shape, a: _weights(draft, shape, 1 - a), units, **attrs
        )
    return epilogue(draft, product) if dice.chance(0.4) else product


def _any_result(dice):
    return {"out_dtype": dice.one("float32", "float64", "float16")} if dice.chance(0.15) else {}


def product(draft, _):
    dtype = draft.dice.choice(dtypes.HALVES) if draft.dice.chance(0.1) else "float32"
    return _product(draft, draft.input([*quantised.rows(draft), draft.dice.choice(_DEPTHS)], dtype))


def convolution(draft, _):
    dice = draft.dice
    layout = quantised.any_layout(dice, dice.one(3, 4, 4, 4, 5))
    x = draft.input(quantised.image_shape(draft, layout, dice.one(16, 32, 33, 48, 480)), "float32")
    name, attrs, shape = quantised.convolution_for(draft, x, layout, (17, 32, 33, 64, 130))
    need(math.prod(shape) >= _LARGE)
    x = draft.call(name, x, _weights(draft, shape, attrs["kernel_layout"].index("I")), **attrs)
    return epilogue(draft, x) if dice.chance(0.4) else x


def winograd(draft, _):
    """That method leaves out filters of few digits, whose plain sums could be exact."""
    dice, layout = draft.dice, quantised.any_layout(draft.dice, 4)
    shape = [dice.one(32, 35), dice.one(32, 33, 48), 3, 3]
    x = draft.input(quantised.image_shape(draft, layout, shape[1]), "float32", styles=UNEVEN)
    if dice.chance(0.5):
        x = elements.as_dtype(draft, x, dice.one("float32", "float16"))
        weight = elements.as_dtype(draft, draft.constant(shape, "float16", style="real"), x.dtype)
    else:
        operands, attrs = _stored(draft, shape, 1, dice.one(0, 0, 16), dice.one("int8", "int4"))
        operands[1] = draft.rng.uniform(0.01, 0.02, operands[1].shape).astype("float32")
        weight = dequantised(draft, operands[0], Constant(operands[1]), operands[2], **attrs)
    padding = dice.choices([0, 1, 1, 2], k=4)
    return draft.call("nn.conv2d", x, weight, padding=padding, data_layout=layout)


def _looked_up(draft, table, axis=0):
    count, shape = table.shape[axis], quantised.rows(draft)
    return draft.call("take", table, draft.input(shape, "int64", (-count, count)), axis)


def table(draft, _):
    dice, length = draft.dice, draft.dice.choice(_DEPTHS)
    made = _weights(draft, [_units(draft, length), length], dice.one(1, 1, 0))
    if dice.chance(0.4):  # Any other use.
        return dice.one(moves.take, moves.pad, elements.binary, elements.reduction)(draft, made)
    return _looked_up(draft, made, dice.one(0, 0, 0, 1))


def _in_blocks(draft, shape, size):
    """Activations with a scale for each block of a row."""
    dice = draft.dice
    each = [*(dice.one(dim, dim, dim, 1) for dim in shape[:-1]), -(-shape[-1] // size)]
    parameters = draft.input(each, "float32", (0.25, 1.25)), np.int8(dice.chance(0.05))
    if dice.chance(0.5):
        codes = draft.input(shape, "int8", dice.one((-128, 128), (-128, -126), None))
    else:
        codes = draft.call(
            "qnn.quantize", draft.input(shape, "float32"), *parameters, block_size=size
        )
    made = dequantised(draft, codes, *parameters, block_size=size)
    if dice.chance(0.1):
        draft.values.append(dice.one(codes, made))
    return made


def product_by_blocks(draft, _):
    dice, depth = draft.dice, draft.dice.choice(_DEPTHS)
    size = dice.one(16, 32, 32, dice.choice(_BLOCKS))
    x = _in_blocks(draft, [*quantised.rows(draft), depth], size)

    def weight_for(shape, axis):
        own = dice.one(*[size] * 8, 0, 2 * size)
        operands, attrs = _stored(draft, shape, 1 - axis, own, dice.choice(_WHOLE))
        return dequantised(draft, *operands, **attrs)

    x = multiplied(draft, x, weight_for, _units(draft, depth), **_any_result(dice))
    return epilogue(draft, x) if dice.chance(0.4) else x


def tied_table(draft, _):
    """The product has the table's weights, a copy of them, or a copy that differs in one place."""
    dice, length = draft.dice, draft.dice.choice(_DEPTHS)
    shape, size = [_units(draft, length), length], dice.one(0, 16, 32, dice.choice(_BLOCKS))
    dtype = dice.one("float32", "float16", "int8", "uint4", dice.choice(_WHOLE))
    operands, attrs = _stored(draft, shape, 1, size * (dtype != "int8" or dice.chance(0.3)), dtype)
    need(isinstance(operands[1], Constant))
    differs = dice.chance(0.25)

    def decoded(codes, scale, zero, **attrs):
        if dtype in dtypes.FLOATS:
            return elements.as_dtype(draft, codes, "float32")
        return dequantised(draft, codes, scale, zero, **attrs)

    def weight_for(_, axis):
        if not (axis or differs) and dice.chance(0.7):
            return whole
        arrays = [(x.data.T if axis else x.data).copy() for x in operands]
        if differs:
            arrays[0].flat[dice.one(-1, dice.randrange(arrays[0].size))] = 1
        return decoded(*map(Constant, arrays), **attrs | {"axis": (attrs["axis"] + axis) % 2})

    x = _looked_up(draft, whole := decoded(*operands, **attrs))
    draft.values.append(x)
    if attrs["block_size"] and dice.chance(0.6):
        x = _in_blocks(draft, x.shape, size)
    elif dice.chance(0.8 if dtype == "int8" else 0.2):
        x = quantised.bytes_of(draft, x)
    return multiplied(draft, x, weight_for, shape[0])


STARTS = {
    product: 5,
    convolution: 1.5,
    winograd: 0.7,
    table: 1.5,
    product_by_blocks: 3,
    tied_table: 3,
}
STEPS = {_product: 12} | dict.fromkeys(STARTS, 2)
