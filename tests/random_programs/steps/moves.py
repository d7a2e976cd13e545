"""Steps that move elements about, whose index arithmetic the compiler composes and simplifies."""

from relayvm import sizes
from relayvm.sizes import Symbol
from tests.random_programs.draft import need
from tests.random_programs.steps.elements import (
    as_dtype,
    as_number,
    binary,
    condition,
    reduction,
    where,
)
from tests.random_programs.steps.products import dense

_END = 2**63 - 1


def transpose(draft, x):
    need(x.rank > 1)
    return draft.call("transpose", x, draft.dice.sample(range(x.rank), x.rank))


def regroup(draft, x):
    """Splits axes into factors, and merges runs of those."""
    dice, factors = draft.dice, []
    for dim in x.shape:
        divisors = [d for d in (2, 3, 4, 8, 16) if sizes.divide_exactly(dim, d) is not None]
        part = dice.choice(divisors) if divisors and dice.chance(0.6) else 1
        factors += dice.sample([part, dim // part], 2) if part > 1 else [dim]
    if dice.chance(0.2):
        dice.shuffle(factors)
    shape = [1] * dice.chance(0.1)
    for factor in factors:
        shape += [shape.pop() * factor] if shape and dice.chance(0.3) else [factor]
    if shape and dice.chance(0.3):
        shape[dice.randrange(len(shape))] = -1
    return draft.call("reshape", x, shape, allowzero=dice.chance(0.7))


def reshape_by_data(draft, x):
    """The Shape, Gather, Concat, Reshape chain of an exporter."""
    dice = draft.dice
    need(x.rank)
    shape = draft.call("shape_of", x, dice.one("int32", "int64"))
    parts = [draft.call("strided_slice", shape, [axis], [axis + 1]) for axis in range(x.rank)]
    dice.shuffle(parts)
    if x.rank > 1 and dice.chance(0.5):
        parts.append(draft.call("multiply", parts.pop(), parts.pop()))
    if dice.chance(0.4):
        parts[dice.randrange(len(parts))] = draft.number([-1], shape.dtype)
    shape = draft.call("concatenate", parts)
    if dice.chance(0.4):  # The compiler cannot know that this adds nothing.
        shape = draft.call("add", shape, draft.input([1], shape.dtype, (0, 1)))
    return draft.call("dyn.reshape", x, shape, allowzero=dice.chance(0.5))


def change_rank(draft, x):
    ones = [axis for axis, dim in enumerate(x.shape) if dim == 1]
    if ones and draft.dice.chance(0.6):
        return draft.call("squeeze", x, [draft.dice.choice(ones)])
    return draft.call("expand_dims", x, draft.dice.randint(0, x.rank))


def strided_slice(draft, x):
    dice, bounds = draft.dice, []
    need(x.rank)
    axes = dice.sample(range(x.rank), min(x.rank, dice.one(1, 1, 2)))
    for axis in axes:
        step, half = dice.one(1, 1, 1, 1, 2, 3, -1, -2), x.shape[axis] // 2
        begin = dice.one(0, 0, 1, 2, -3, half)
        end = dice.one(_END, _END, -1, 3, half, draft.in_scope(draft.size()))
        bounds.append(
            (begin, end, step) if step > 0 else (end, -_END if begin == 0 else begin, step)
        )
    return draft.call("strided_slice", x, *zip(*bounds, strict=True), axes)


def split(draft, x):
    cuts = draft.dice.one(2, 3, 4, [1], [2, 5])
    return draft.call("split", x, cuts, draft.axis(x))


def concatenate(draft, x):
    dice, axis = draft.dice, draft.axis(x)
    shape = list(x.shape)
    shape[axis] = draft.size()
    options = (
        lambda: x,
        draft.recent,
        lambda: draft.call("negative", x),
        lambda: draft.weight(shape, x.dtype),
    )
    parts = [x, *(dice.choice(options)() for _ in range(dice.one(1, 1, 2, 4)))]
    dice.shuffle(parts)
    return draft.call("stack" if dice.chance(0.15) else "concatenate", parts, axis)


def pad(draft, x):
    dice = draft.dice
    pairs = ((0, 0), (0, 0), (0, 0), (1, 0), (1, 1), (1, 2), (0, 9), (-1, 2))
    mode = dice.one("constant", "constant", "constant", "edge", "reflect", "wrap")
    fill = draft.weight([], x.dtype)
    return draft.call("nn.pad", x, fill, dice.choices(pairs, k=x.rank), mode)


def repeat(draft, x):
    match draft.dice.randrange(4):
        case 0:
            return draft.call("repeat", x, draft.dice.one(2, 3), draft.axis(x))
        case 1:
            return draft.call("tile", x, [draft.dice.one(1, 1, 2, 3) for _ in x.shape])
        case 2:
            return draft.call("reverse", x, draft.axis(x))
    shape = [draft.in_scope(draft.size()) if dim == 1 else dim for dim in (1, *x.shape)]
    return draft.call("broadcast_to", x, shape[draft.dice.randrange(2) :])


def _positions(draft, shape, length):
    within = (0, 2) if draft.dice.chance(0.03) else (-length, length)
    make = draft.dice.one(draft.weight, draft.input)
    return make(shape, draft.dice.one("int32", "int64"), within)


def take(draft, x):
    dice, axis = draft.dice, draft.axis(x)
    shape, mode = [draft.size() for _ in range(dice.one(0, 1, 1, 2))], "raise"
    if dice.chance(0.5):
        indices, mode = draft.weight(shape, "int32", (-70, 70)), dice.one("clip", "wrap")
    else:
        indices = _positions(draft, shape, x.shape[axis])
    return draft.call("take", x, indices, axis, 0, mode)


def gather(draft, x):
    axis, shape = draft.axis(x), list(x.shape)
    shape[axis] = draft.size()
    return draft.call("gather", x, _positions(draft, shape, x.shape[axis]), axis=axis)


def checked_data(draft, x):
    """A step that checks its data, and then one that fusion may put it inside."""
    dice, axis = draft.dice, draft.axis(x)
    if dice.chance(0.25):
        x = as_dtype(draft, x, dice.one("int32", "int64", "uint8"))
        divisor = draft.input(x.shape[dice.randint(0, x.rank) :], x.dtype, (1, 9))
        x = draft.call(dice.one("divide", "floor_divide", "mod", "floor_mod"), x, divisor)
    elif dice.chance(0.3):
        x = gather(draft, x)
    else:
        shape, length = [draft.size() for _ in range(dice.one(0, 1, 1, 2))], x.shape[axis]
        indices = draft.input(shape, dice.one("int32", "int64"), (-length, length))
        x = draft.call("take", x, indices, axis, 0, "raise")
    users = (binary, binary, where, reduction, dense, strided_slice, transpose, concatenate, pad)
    return dice.choice(users)(draft, x)


def checked_sizes(draft, x):
    """Sizes that must match. The check has to stay, even if only the result's size is used."""
    dice, x = draft.dice, as_number(draft, x)
    need(x.rank and not draft.is_closed)
    other = draft.input([*x.shape[:-1], draft.twin_of(x.shape[-1])], x.dtype)
    if x.rank > 1 and dice.chance(0.4):
        made = draft.call("concatenate", [x, other], 0)
    elif x.rank == 2 and dice.chance(0.6):
        made = draft.call("nn.dense", x, other)
    else:
        made = draft.call("subtract", x, other)
    return draft.call("ndarray_size", made) if dice.chance(0.4) else made


def update(draft, x):
    """Changes part of a tensor, which later steps may still read as it was."""
    dice, x = draft.dice, as_number(draft, x)
    need(x.rank)
    match dice.randrange(3):
        case 0:
            bounds = [dice.one(0, 1, -2)], [dice.one(_END, -1, 3)], [dice.one(1, 1, 2)]
            part = draft.call("negative", draft.call("strided_slice", x, *bounds))
            return draft.call("set_slice", x, part, *bounds)
        case 1:
            axis = draft.axis(x)
            places = _positions(draft, x.shape, x.shape[axis])
            how = dice.one("add", "max", "min", "update")
            return draft.call("scatter_elements", x, places, draft.call("abs", x), axis, how)
    count = draft.size()
    places = _positions(draft, [1, count], x.shape[0])
    rows = draft.input([count, *x.shape[1:]], x.dtype)
    return draft.call("scatter_nd", x, places, rows, dice.one("add", "update"))


def compress(draft, x):
    """The result has a size that depends on data."""
    need(x.rank)
    flat = draft.call("reshape", x, [-1]) if draft.dice.chance(0.5) else x
    mask = condition(draft, flat)
    if flat.rank > 1:
        mask = draft.call("any", mask, [0], False, True)
    places = draft.call("argwhere", mask)
    need(isinstance(places.shape[0], Symbol))
    return draft.call("take", flat, draft.call("squeeze", places, [1]), 0, 0, "raise")


def chain(draft, x):
    """Views and transposes in a row, which rules merge and reorder."""
    for _ in range(draft.dice.randint(2, 4)):
        x = draft.dice.one(regroup, regroup, transpose, transpose, change_rank)(draft, x)
    return draft.call("multiply", x, 2) if draft.dice.chance(0.3) else x


STEPS = {
    transpose: 6,
    regroup: 6,
    reshape_by_data: 1.5,
    change_rank: 2,
    strided_slice: 5,
    split: 3,
    concatenate: 5,
    pad: 3,
    repeat: 3,
    take: 3,
    gather: 1,
    checked_data: 10,
    checked_sizes: 4,
    update: 2,
    compress: 1,
    chain: 4,
}
