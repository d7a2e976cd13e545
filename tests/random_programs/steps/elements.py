"""Steps on corresponding elements, and reductions: what fusion joins."""

from relayvm import dtypes, sizes
from tests.random_programs.draft import OR_ONE, need

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_DIVISIONS = ("divide", "divide", "floor_divide", "trunc_divide", "mod", "floor_mod")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift")


def as_dtype(draft, x, dtype):
    return x if x.dtype == dtype else draft.call("cast", x, dtype)


def as_float(draft, x):
    return x if x.dtype in dtypes.FLOATS else draft.call("cast", x, "float32")


def as_number(draft, x):
    return x if x.dtype in dtypes.NUMBERS else draft.call("cast", x, draft.dtype())


def partner(draft, x, dtype=None, within=None):
    """Something that broadcasts with `x`."""
    dice, dtype = draft.dice, dtype or x.dtype
    if not within and dice.chance(0.45):
        return as_dtype(draft, draft.recent(), dtype)
    if dice.chance(0.2):
        return draft.constant([], dtype, within)
    kept = x.shape[dice.randint(0, x.rank) * dice.chance(0.5) :]
    or_one = {} if draft.is_closed else OR_ONE
    shape = [
        draft.size()
        if dim == 1 and dice.chance(0.15)
        else dice.one(1, dim, dim, dim, or_one.get(dim, dim))
        for dim in kept
    ]
    return (draft.weight if dice.chance(0.5) else draft.input)(shape, dtype, within)


def unary(draft, x):
    names = ("negative", "abs", "nn.relu", "nn.relu", "sign", "copy", "floor", "round", "clip")
    name = draft.dice.choice(names)
    bounds = draft.dice.one((0, 6), (-1, 1), (-9, 9), (0, 2.5)) if name == "clip" else ()
    return draft.call(name, as_number(draft, x), *bounds)


def smooth(draft, x):
    name = draft.dice.one("tanh", "sigmoid", "exp", "erf", "log", "sqrt", "rsqrt", "sin")
    x = as_float(draft, x)
    if name in ("log", "sqrt", "rsqrt") and draft.dice.chance(0.8):
        x = draft.call("add", draft.call("abs", x), 1)
    return draft.call(name, x)


def binary(draft, x):
    name = draft.dice.one("add", "add", "subtract", "multiply", "multiply", "maximum", "minimum")
    x = as_number(draft, x)
    return draft.call(name, *draft.dice.sample([x, partner(draft, x)], 2))


def division(draft, x):
    x = as_number(draft, x)
    within = draft.dice.one((1, 9), (1, 9), (-8, 0) if x.dtype[0] != "u" else (2, 3), None)
    return draft.call(draft.dice.choice(_DIVISIONS), x, partner(draft, x, within=within))


def power(draft, x):
    x = as_number(draft, x)
    return draft.call("power", x, partner(draft, x, within=(0, 5)))


def bitwise(draft, x):
    x = x if x.dtype in dtypes.INTEGERS else as_dtype(draft, x, draft.dice.choice(dtypes.INTEGERS))
    return draft.call(draft.dice.choice(_BITWISE), x, partner(draft, x))


def condition(draft, x):
    test = draft.call(draft.dice.choice(_COMPARISONS), x, partner(draft, x))
    if draft.dice.chance(0.25):
        name = draft.dice.one("logical_and", "logical_or", "logical_xor")
        return draft.call(name, test, partner(draft, test))
    return test


def where(draft, x):
    test = condition(draft, x) if draft.dice.chance(0.7) else partner(draft, x, "bool")
    return draft.call("where", test, *draft.dice.sample([x, partner(draft, x)], 2))


def cast(draft, x):
    if draft.dice.chance(0.1):
        narrow = draft.call("cast", x, draft.dice.choice(dtypes.NARROW))
        return draft.call("cast", narrow, x.dtype)
    return draft.call(
        "cast", x, draft.dice.one(draft.dtype(), *draft.dice.sample(dtypes.ALL[:13], 1))
    )


def reduction(draft, x):
    dice = draft.dice
    axes = dice.sample(range(x.rank), min(x.rank, dice.one(1, 1, 2, 3)))
    axes = [draft.axis(x)] if dice.chance(0.5) else axes
    names = ("all", "any", "max") if x.dtype == "bool" else ("sum", "max", "min", "mean")
    name = dice.one(*names * 3, "argmax", "argmin", "prod" if x.dtype != "bool" else "any")
    last = {"select_last_index": dice.chance(0.3)} if name.startswith("arg") else {}
    return draft.call(name, x, axes, dice.chance(0.5), dice.chance(0.1), **last)


def row_passes(draft, x):
    """Reductions that are combined with their own operand again, as in a normalisation."""
    dice, x = draft.dice, as_number(draft, x)
    axes = [draft.axis(x)] if dice.chance(0.8) else list(range(dice.randrange(x.rank + 1), x.rank))
    for _ in range(dice.one(1, 1, 2, 3)):
        term = draft.call("multiply", x, x) if dice.chance(0.2) else x
        total = draft.call(dice.one("sum", "max", "min", "sum"), term, axes, True)
        if dice.chance(0.2):
            draft.values.append(dice.one(x, total))
        x = draft.call(dice.one("subtract", "subtract", "maximum", "add"), x, total)
    return x


def normalisation(draft, x):
    x, axis = as_float(draft, x), draft.axis(x)
    name = draft.dice.one("nn.softmax", "nn.softmax", "nn.log_softmax", "nn.layer_norm")
    weights = [draft.weight([x.shape[axis]], x.dtype) for _ in range(2 * name.endswith("norm"))]
    return draft.call(name, x, *weights, axis=axis)


def scan(draft, x):
    x = as_number(draft, x)
    return draft.call("cumsum", x, axis=draft.axis(x), exclusive=draft.dice.chance(0.3))


def ordering(draft, x):
    dice, x, axis = draft.dice, as_number(draft, x), draft.axis(x)
    if dice.chance(0.4):
        return draft.call("topk", x, dice.one(1, 2, 5), axis, is_ascend=dice.chance(0.5))
    return draft.call(dice.one("sort", "argsort"), x, axis, dice.chance(0.5))


def size_arithmetic(draft, x):
    """Integers that the compiler follows as sizes, and then uses as data."""
    dice, dtype = draft.dice, draft.dice.one("int32", "int64")
    value = draft.call(dice.one("shape_of", "ndarray_size"), x, dtype)
    for _ in range(dice.randint(0, 4)):
        name = dice.one("add", "subtract", "multiply", "multiply", "maximum", *_DIVISIONS[1:])
        other = draft.number(dice.one(1, 2, 3, -1, -5, 7, 1000, 4096, 2**20), dtype)
        if name not in _DIVISIONS and dice.chance(0.4):
            other = draft.call("ndarray_size", draft.recent(), dtype)
        value = draft.call(name, value, other)
    if dice.chance(0.5):
        return as_dtype(draft, value, draft.dtype())
    need(sizes.product(value.shape))
    x = as_number(draft, x)
    return draft.call("add", x, as_dtype(draft, draft.call("max", value), x.dtype))


STEPS = {
    unary: 8,
    smooth: 3,
    binary: 16,
    division: 3,
    power: 0.5,
    bitwise: 1,
    condition: 1,
    where: 4,
    cast: 4,
    reduction: 8,
    row_passes: 4,
    normalisation: 2,
    scan: 1,
    ordering: 1,
    size_arithmetic: 2,
}
