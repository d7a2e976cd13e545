"""Convolutions, pools and what lies between them, for the layout pass and the stencils."""

from relayvm import dtypes, sizes
from tests.random_programs.draft import need
from tests.random_programs.steps import elements, moves
from tests.random_programs.steps.products import epilogue, quantised

_CHANNELS = (1, 2, 3, 3, 4, 6, 8, 15, 16, 17, 24, 32, 33)


def _layouts(rank, is_last):
    letters = "DHW"[5 - rank :]
    return (f"N{letters}C", f"{letters}IO") if is_last else (f"NC{letters}", f"OI{letters}")


def any_window(dice, count):
    window = dice.one([3] * count, [1] * count, dice.choices([1, 2, 3, 3, 5], k=count))
    return window, {
        "strides": dice.one([1] * count, [1] * count, dice.choices([1, 2, 2, 3], k=count)),
        "dilation": dice.choices([1, 1, 1, 1, 1, 2], k=count),
        "padding": [dice.one(0, w // 2, w // 2, w - 1) for w in window * 2],
    }


def _zero_padded(draft, x, layout):
    widths = [(0, 0) if a in "NC" else draft.dice.one((1, 1), (0, 1), (2, 0)) for a in layout]
    return draft.call("nn.pad", x, draft.dice.one(0, 0, 0, 1), widths)


def _per_channel(draft, x, layout, within=None):
    shape = [dim if a == "C" else 1 for a, dim in zip(layout, x.shape, strict=True)]
    return draft.weight(shape[draft.dice.randrange(2) :], x.dtype, within)


def convolution(draft, x, is_last=False):
    dice, x = draft.dice, elements.as_number(draft, x)
    need(3 <= x.rank <= 5)
    layout, kernel_layout = _layouts(x.rank, is_last)
    channels = x.shape[layout.index("C")]
    window, attrs = any_window(dice, x.rank - 2)
    groups = dice.one(1, 1, 1, 2, channels, channels) if isinstance(channels, int) else 1
    need(groups and (groups == 1 or channels % groups == 0))
    outputs = groups * (dice.choice(_CHANNELS) if groups <= 2 else dice.one(1, 1, 1, 2))
    if x.rank == 4 and channels in (32, 33) and dice.chance(0.6):  # As Winograd's method needs.
        window, groups, outputs = [3, 3], 1, dice.one(32, 35)
        attrs = {"padding": dice.choices([0, 1, 1, 2], k=4)}
    shape = [*window, channels // groups, outputs]
    shape = shape if is_last else [outputs, channels // groups, *window]
    if dice.chance(0.1):
        (x, weight), attrs["out_dtype"] = quantised(draft, x, shape), "int32"
    else:
        weight = draft.weight(shape, x.dtype)
    if dice.chance(0.2):
        x = _zero_padded(draft, x, layout)
    attrs |= {"groups": groups, "data_layout": layout, "kernel_layout": kernel_layout}
    x = draft.call(f"nn.conv{len(window)}d", x, weight, **attrs)
    for _ in range(dice.one(0, 0, 1, 2, 3)):
        if dice.chance(0.1):
            draft.values.append(x)
        x = draft.call(dice.one("add", "multiply"), x, _per_channel(draft, x, layout))
    return epilogue(draft, x) if dice.chance(0.5) else x


def pool(draft, x, is_last=False):
    dice, x = draft.dice, elements.as_number(draft, x)
    need(3 <= x.rank <= 5)
    layout, _ = _layouts(x.rank, is_last)
    kind = dice.one("max", "max", "avg") if x.dtype in dtypes.FLOATS else "max"
    window, attrs = any_window(dice, x.rank - 2)
    if dice.chance(0.2):
        return draft.call(f"nn.adaptive_{kind}_pool{len(window)}d", x, window, layout)
    if dice.chance(0.25):
        x = _zero_padded(draft, draft.call(dice.one("nn.relu", "nn.relu", "copy"), x), layout)
    attrs |= {"count_include_pad": dice.chance(0.5)} if kind == "avg" else {}
    attrs |= {"layout": layout, "ceil_mode": dice.chance(0.25)}
    return draft.call(f"nn.{kind}_pool{len(window)}d", x, window, **attrs)


def _hard_swish(draft, x, is_last):
    x = elements.as_float(draft, x)
    gate = draft.call("divide", draft.call("clip", draft.call("add", x, 3), 0, 6), 6)
    return draft.call("multiply", x, gate)


def _transposed(draft, x, is_last):
    dice = draft.dice
    need(not is_last and x.rank in (3, 4))
    window, attrs = any_window(dice, x.rank - 2)
    weight = draft.weight([x.shape[1], dice.choice(_CHANNELS), *window], x.dtype)
    return draft.call(f"nn.conv{len(window)}d_transpose", x, weight, **attrs)


def _dilated_by_blocks(draft, x, is_last):
    """How TensorFlow writes a dilated convolution."""
    dice, count = draft.dice, x.rank - 2
    need(is_last and count in (1, 2))
    blocks = dice.choices([1, 2, 3], k=count)
    extra = [-(dim + 4) % block for dim, block in zip(x.shape[1:], blocks, strict=False)]
    x = draft.call("nn.space_to_batch_nd", x, blocks, [(2, 2 + more) for more in extra])
    weight = draft.weight([*dice.choices([1, 2], k=count), x.shape[-1], 5], x.dtype)
    layouts = dict(zip(("data_layout", "kernel_layout"), _layouts(x.rank, True), strict=True))
    x = draft.call(f"nn.conv{count}d", x, weight, **layouts)
    return draft.call("nn.batch_to_space_nd", x, blocks, [(dice.one(0, 1), n) for n in extra])


def _as_one_row(draft, x, is_last):
    """How TensorFlow convolves a sequence."""
    need(x.rank == 3)
    layout, kernel_layout = _layouts(4, is_last)
    axis, channels = layout.index("H"), x.shape[-1 if is_last else 1]
    weight = draft.weight([1, 3, channels, 17] if is_last else [17, channels, 1, 3], x.dtype)
    attrs = {"data_layout": layout, "kernel_layout": kernel_layout, "padding": [0, 1]}
    image = draft.call("nn.conv2d", draft.call("expand_dims", x, axis), weight, **attrs)
    return draft.call("squeeze", image, [axis])


def resized(draft, x, is_last):
    dice, x = draft.dice, elements.as_float(draft, x)
    need(x.rank == 4)
    layout, _ = _layouts(4, is_last)
    size = [dice.one(2 * dim, 2 * dim, dim + 3, 5) for dim in x.shape[layout.index("H") :][:2]]
    mode = {"coordinate_transformation_mode": "asymmetric", "rounding_method": "floor"}
    method = dice.one("nearest_neighbor", "linear")
    return draft.call("image.resize2d", x, size=size, layout=layout, method=method, **mode)


def _group_normalized(draft, x, is_last):
    """As PyTorch's exporter writes it."""
    dice, x = draft.dice, elements.as_float(draft, x)
    need(not is_last and x.rank > 2 and isinstance(x.shape[1], int) and x.shape[1])
    groups = dice.choice([n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0])
    shape = [x.shape[0], groups, x.shape[1] // groups * sizes.product(x.shape[2:])]
    result = draft.call("nn.standardize", draft.call("reshape", x, shape, allowzero=True), [2])
    for name in ("multiply", "add")[: dice.randrange(3)]:
        result = draft.call(name, result, draft.weight([groups, 1], x.dtype))
    return draft.call("reshape", result, x.shape, allowzero=True)


def _between(draft, x, is_last):
    """The operators that the layout pass carries along with channels last."""
    steps = (moves.pad, moves.concatenate, moves.strided_slice, moves.regroup, moves.transpose)
    return draft.dice.one(*steps, elements.reduction, elements.binary, elements.where)(draft, x)


def network(draft, x):
    dice = draft.dice
    is_last = dice.chance(0.3)
    if x is None or not 3 <= x.rank <= 5 or dice.chance(0.3):
        need(x is None or dice.chance(0.3))
        area = [draft.size() for _ in range(dice.weighted({1: 3, 2: 8, 3: 1}))]
        batch, channels = dice.one(1, 1, 2, draft.size()), dice.choice(_CHANNELS)
        shape = [batch, *area, channels] if is_last else [batch, channels, *area]
        x = draft.input(shape, draft.dtype())
    layers = {convolution: 8, pool: 4, _between: 6, _hard_swish: 1}
    layers |= {_transposed: 1, _dilated_by_blocks: 2, _as_one_row: 1}
    layers |= {resized: 2, _group_normalized: 2}
    x = dice.one(convolution, convolution, dice.weighted(layers))(draft, x, is_last)
    for _ in range(dice.one(0, 0, 1, 1, 2)):
        draft.values.append(x)
        x = draft.attempt(lambda draft, x: dice.weighted(layers)(draft, x, is_last), x) or x
    return x


STEPS = {network: 6}
