"""Rules of `SimplifyExpr` that let convolutions and pools read their input where it lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relayvm import sizes
from relayvm.compiler.passes.simplify import producer, rule, viewed
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ir.folding import fold
from relayvm.ops.core import replaced
from relayvm.ops.elementwise import relu
from relayvm.ops.nn.convolution import CONVOLUTIONS, windows_of
from relayvm.ops.nn.padding import pad
from relayvm.ops.nn.pooling import AVG_POOLS, MAX_POOLS, pool_windows
from relayvm.ops.nn.windows import Window, spatial_letters
from relayvm.ops.shape import reshape
from relayvm.sizes import Size


def _padding(windows: Sequence[Window]) -> list[Size]:
    return [w.before for w in windows] + [w.after for w in windows]


def _taking_in(padded: Call | None, windows: Sequence[Window], layout: str) -> list[Window] | None:
    """The windows with more padding, if all that `padded` does is put zeros around the images."""
    if padded is None or padded.attrs.pad_mode != "constant":
        return None
    fill, widths = padded.args[1], dict(zip(layout, padded.attrs.pad_width, strict=True))
    if not isinstance(fill, Constant) or fill.data != 0:
        return None
    added = [widths[letter] for letter in spatial_letters(len(windows))]
    sides = [*_padding(windows), *(side for pair in added for side in pair)]
    if {*widths["N"], *widths["C"]} != {0} or not all(sizes.prove(side >= 0) for side in sides):
        return None
    return [
        replace(w, before=w.before + before, after=w.after + after)
        for w, (before, after) in zip(windows, added, strict=True)
    ]


@rule(
    witness="nn.conv1d(nn.pad(%x, 0f, pad_width=[[0, 0], [0, 0], [1, 2]]), "
    'ones(shape=[2, 4, 3], dtype="float32"), strides=[2], padding=[1, 0])'
)
def pad_within_convolution(call: Call, block: BlockBuilder) -> Expr | None:
    if call.op not in CONVOLUTIONS.values() or not (padded := producer(block, call.args[0], pad)):
        return None
    if (windows := _taking_in(padded, windows_of(call), call.attrs.data_layout)) is None:
        return None
    attrs = {**call.attrs, "padding": _padding(windows)}
    return Call(call.op, [padded.args[0], call.args[1]], attrs)


@rule(
    witness="nn.max_pool1d(nn.pad(nn.relu(subtract(%x, 9f)), 0f, "
    "pad_width=[[0, 0], [0, 0], [1, 1]]), pool_size=[3], strides=[2])"
)
def pad_within_max_pool(call: Call, block: BlockBuilder) -> Expr | None:
    """Zeros never win, if nothing is negative and every window reaches into the image."""
    if call.op not in MAX_POOLS.values() or not (padded := producer(block, call.args[0], pad)):
        return None
    attrs = call.attrs
    if attrs.ceil_mode or not producer(block, padded.args[0], relu):
        return None
    windows = _taking_in(padded, pool_windows(call.rank - 2, attrs), attrs.layout)
    if windows is None or not all(
        w.dilation == 1 and sizes.prove(w.before + w.after < w.size) for w in windows
    ):
        return None
    return Call(call.op, [padded.args[0]], {**attrs, "padding": _padding(windows)})


@rule(
    witness='nn.conv2d(expand_dims(%x, axis=2), ones(shape=[2, 4, 1, 3], dtype="float32"), '
    "strides=[1, 2], padding=[0, 1])"
)
def convolve_without_added_axis(call: Call, block: BlockBuilder) -> Expr | None:
    """TensorFlow convolves a sequence as an image of one row, which hides what made it."""
    if call.op is not CONVOLUTIONS[2] or (data := viewed(block.definition(call.args[0]))) is None:
        return None
    attrs, (image, weight), (rows, columns) = call.attrs, call.args, windows_of(call)
    axis = attrs.data_layout.index("H")
    if image.shape[axis] != 1 or data.shape != replaced(image.shape, axis):
        return None
    if (rows.size, rows.before, rows.after) != (1, 0, 0) or attrs.kernel_size is not None:
        return None
    filters = reshape(
        weight, replaced(weight.shape, attrs.kernel_layout.index("H")), allowzero=True
    )
    layouts = {name: attrs[name].replace("H", "") for name in attrs if name.endswith("_layout")}
    steps = {"strides": [columns.stride], "dilation": [columns.dilation]}
    settings = {**attrs, **layouts, **steps, "padding": _padding([columns])}
    return reshape(
        Call(CONVOLUTIONS[1], [data, fold(filters) or filters], settings),
        call.shape,
        allowzero=True,
    )


@rule(
    witness="nn.max_pool2d(expand_dims(%x, axis=1), pool_size=[5, 6], "
    "strides=[1, 2], padding=[2, 3])"
)
def pool_each_axis_in_turn(call: Call, block: BlockBuilder) -> Expr | None:
    """The greatest in a large window is the greatest of those of its columns, and so its mean."""
    is_mean = call.op is AVG_POOLS[2] and call.dtype in ("float32", "float64")
    if not (is_mean or call.op is MAX_POOLS[2]):
        return None
    attrs, result = call.attrs, call.args[0]
    down, across = pool_windows(2, attrs)
    is_large = all(sizes.prove(w.size >= 4) for w in (down, across))
    if not is_large or attrs.out_layout not in ("", attrs.layout):
        return None
    for windows in ([down, Window(1, 1, 1, 0, 0)], [Window(1, 1, 1, 0, 0), across]):
        own = {
            "pool_size": [w.size for w in windows],
            "strides": [w.stride for w in windows],
            "dilation": [w.dilation for w in windows],
            "padding": _padding(windows),
        }
        result = Call(call.op, [result], {**attrs, **own})
    return result
