"""Matrix products and attention, as the packed and tiled schedules look for them."""

from relayvm import dtypes, sizes
from tests.random_programs.draft import need
from tests.random_programs.steps.elements import as_float, as_number, binary, partner, unary


def swapped(draft, x):
    return draft.call("transpose", x, [*range(x.rank - 2), -1, -2])


def epilogue(draft, x):
    for _ in range(draft.dice.one(0, 1, 1, 2)):
        if draft.dice.chance(0.15):
            draft.values.append(x)
        x = draft.dice.one(unary, binary)(draft, x)
    return x


def quantised(draft, x, shape):
    """Operands of 8 or 16 bits, which are packed in words. Small weights go by fours."""
    dice = draft.dice
    x = draft.call("cast", x, dice.one("uint8", "uint8", "int8", "int16"))
    within = dice.one((-64, 65), (-128, 128), (-65, 66), (127, 128))
    return x, draft.weight(shape, dice.one("int8", "int8", "int8", "uint8", "int16"), within)


def dense(draft, x):
    dice, x = draft.dice, as_number(draft, x)
    need(x.rank)
    shape, attrs = [dice.one(draft.fixed_size, draft.size)(), x.shape[-1]], {}
    if dice.chance(0.15):
        (x, weight), attrs = quantised(draft, x, shape), {"out_dtype": "int32"}
    else:
        weight = draft.weight(shape, x.dtype)
    if dice.chance(0.5):
        product = draft.call("nn.dense", x, weight, **attrs)
    elif x.rank > 1 and dice.chance(0.3):
        attrs |= {"transpose_a": True, "transpose_b": True}
        product = draft.call("nn.matmul", swapped(draft, x), weight, **attrs)
    else:
        product = draft.call("nn.matmul", x, swapped(draft, weight), **attrs)
    if dice.chance(0.3) and (rest := sizes.divide_exactly(shape[0], 2)):
        product = draft.call("reshape", product, [*product.shape[:-1], 2, rest], allowzero=True)
        product = draft.call("add", product, draft.weight([2, rest], product.dtype))
    return epilogue(draft, product)


def by_variable_matrix(draft, x):
    """A matrix that is large enough to be read where it lies, by a few rows or by many."""
    dice, dtype = draft.dice, as_float(draft, x).dtype
    depth, units = (dice.one(32, 33, 40, 47, 67) for _ in range(2))
    rows = draft.input([dice.one(1, 2, 4, 15, 49, draft.size()), depth], dtype)
    if dice.chance(0.5):
        return epilogue(draft, draft.call("nn.dense", rows, draft.input([units, depth], dtype)))
    return epilogue(draft, draft.call("nn.matmul", rows, draft.input([depth, units], dtype)))


def batched(draft, x):
    dice, x = draft.dice, as_number(draft, x)
    need(x.rank > 1)
    batch = [dice.one(dim, dim, 1) for dim in x.shape[dice.one(0, 0, 1) : -2]]
    match dice.randrange(4):
        case 0:
            other = swapped(draft, dice.one(x, draft.recent()))
        case 1:
            other = swapped(draft, draft.input([*batch, draft.size(), x.shape[-1]], x.dtype))
        case _:
            other = draft.input([*batch, x.shape[-1], draft.size()], x.dtype)
    if x.rank == other.rank == 3 and dice.chance(0.5):
        return epilogue(draft, draft.call("nn.batch_matmul", x, other, transpose_b=False))
    return epilogue(draft, draft.call("nn.broadcast_matmul", x, other))


def spelled_out(draft, x):
    """A product as a sum of a broadcast, which schedules know only by its loops."""
    x = as_number(draft, x)
    need(x.rank > 1)
    other = draft.weight([x.shape[-1], draft.size()], x.dtype)
    terms = draft.call("multiply", draft.call("expand_dims", x, -1), other)
    return epilogue(draft, draft.call("sum", terms, [-2]))


def attention(draft, x):
    dice, queries = draft.dice, as_float(draft, x)
    need(x.rank > 1)
    *batch, _, depth = x.shape
    batch = [dice.one(dim, dim, dim, 1) for dim in batch]
    count = dice.one(x.shape[-2], draft.size(), draft.size())
    keys = draft.input([*batch, count, depth], queries.dtype)
    values = draft.input([*batch, count, dice.one(depth, draft.size())], queries.dtype)
    if dice.chance(0.3):
        queries = draft.call("multiply", queries, 0.25)
    scores = draft.call("nn.broadcast_matmul", queries, swapped(draft, keys))
    if dice.chance(0.5):
        scores = draft.call(dice.one("multiply", "divide"), scores, dice.one(0.125, 4))
    if dice.chance(0.3):  # A causal or sliding mask, whose hidden keys are skipped.
        rows = draft.call("expand_dims", draft.call("iota", x.shape[-2]), 1)
        behind = draft.call("subtract", rows, draft.call("iota", count))
        is_seen = draft.call("greater_equal", behind, dice.one(0, 0, -3, 2))
        if dice.chance(0.4):
            is_seen = draft.call(
                "logical_and", is_seen, draft.call("less", behind, dice.one(4, 40))
            )
        hidden = draft.number(dtypes.limits(scores.dtype)[0], scores.dtype)
        scores = draft.call("where", is_seen, scores, hidden)
    elif dice.chance(0.3):
        scores = draft.call("add", scores, partner(draft, scores))
    elif dice.chance(0.4):
        hidden = draft.number(dice.one(-1e4, dtypes.limits(scores.dtype)[0]), scores.dtype)
        scores = draft.call("where", partner(draft, scores, "bool"), scores, hidden)
    if dice.chance(0.1):
        draft.values.append(scores)
    if dice.chance(0.5):
        weights = draft.call("nn.softmax", scores)
    else:  # The same loops, with results that are exact.
        peak = draft.call(dice.one("max", "min"), scores, [-1], True)
        weights = draft.call("clip", draft.call("subtract", scores, peak), -5, 5)
    return epilogue(draft, draft.call("nn.broadcast_matmul", weights, values))


STEPS = {dense: 8, by_variable_matrix: 2, batched: 4, spelled_out: 1, attention: 4}
