"""Convolution and pooling, in each of their schedules and layouts."""

import numpy as np
import pytest

from relayvm.errors import ExecutionError
from relayvm.ir.interpreter import interpret
from tests.compiler.witnesses import (
    Witnesses,
    call,
    inputs_for,
    module_of,
    tensor,
    weight,
)

IMAGES = [(1, 1), (2, 7), (3, 3), (4, 5), (6, 2), (9, 17), (16, 23), (25, 15), (0, 4)]

# The channels, the filters' shape, and the attributes.
CONVOLUTIONS = {
    "plain": (3, (20, 3, 3, 3), {"padding": 1}),
    "pointwise": (17, (33, 17, 1, 1), {}),
    "strided": (5, (16, 5, 3, 2), {"strides": (2, 3), "padding": (0, 1, 2, 0)}),
    "strided pointwise": (8, (17, 8, 1, 1), {"strides": 2}),
    "dilated": (4, (7, 4, 2, 3), {"dilation": (3, 2), "padding": 2}),
    "grouped": (6, (51, 2, 3, 3), {"groups": 3, "padding": 1}),
    "depthwise": (19, (19, 1, 3, 3), {"groups": 19, "padding": 1}),
    "strided depthwise": (8, (8, 1, 5, 5), {"groups": 8, "padding": 2, "strides": 2}),
    "two filters a channel": (5, (10, 1, 3, 3), {"groups": 5}),
    "large depthwise": (17, (17, 1, 7, 7), {"groups": 17, "padding": 3}),
    "depthwise, a row at a time": (17, (17, 1, 9, 11), {"groups": 17, "padding": (4, 5)}),
    "one output of few channels": (9, (1, 9, 3, 3), {"padding": 1}),
    "one output of many channels": (17, (1, 17, 3, 3), {"padding": 1}),
}


def agree_on_images(witnesses, **options):
    """An image that is smaller than the window is refused by all."""
    for number, (h, w) in enumerate(IMAGES):
        inputs = inputs_for(witnesses.module, n=1 + number % 2, h=h, w=w)
        try:
            interpret(witnesses.module, *inputs)
        except ExecutionError:
            witnesses.refuse(*inputs)
        else:
            witnesses.agree(*inputs, **options)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_of_any_image(name):
    channels, filters, attrs = CONVOLUTIONS[name]
    x = tensor("x", "n", channels, "h", "w")
    biased = call(
        "nn.bias_add", call("nn.conv2d", x, weight(*filters), **attrs), weight(filters[0])
    )
    agree_on_images(Witnesses(module_of([x], call("nn.relu", biased)), levels=[3]))


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("image", [(3, 3), (7, 17)])
@pytest.mark.parametrize("variant", ["channels last", "given filters", "int8", "float64"])
@pytest.mark.sample(12)
def test_convolution_of_a_fixed_image(name, image, variant):
    channels, filters, attrs = CONVOLUTIONS[name]
    dtype = variant if variant in ("int8", "float64") else "float32"
    shape = (1, channels, *image)
    if variant == "channels last":
        shape, filters = (1, *image, channels), (*filters[2:], filters[1], filters[0])
        attrs = {**attrs, "data_layout": "NHWC", "kernel_layout": "HWIO"}
    x, w = tensor("x", *shape, dtype=dtype), tensor("w", *filters, dtype=dtype)
    chosen = w if variant == "given filters" else weight(*filters, dtype=dtype)
    result = call("nn.conv2d", x, chosen, **attrs, out_dtype="int32" if dtype == "int8" else "")
    Witnesses(module_of([x, w], result), levels=[3]).agree_at()


def test_pairing_still_checks_the_channels():
    x = tensor("x", 1, "c", 4, dtype="int8")
    result = call("nn.conv1d", x, weight(5, 4, 1, dtype="int8"), out_dtype="int32")
    witnesses = Witnesses(module_of([x], result), levels=[3])
    witnesses.agree_at(c=4)
    witnesses.refuse(np.ones((1, 3, 4), np.int8), match="channels")


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
def test_padding_whose_masks_are_partly_constant(dtype):
    """Each length has a kernel of its own, in which other lanes are known to be padding."""
    rows = [tensor(f"x{length}", 2, 1, length, dtype=dtype) for length in (1, 3, 4, 7, 8, 9)]
    padded = [
        call("nn.pad", x, 0, [(1, 0), (0, 9), sides]) for x in rows for sides in ((0, 14), (13, 0))
    ]
    Witnesses(module_of(rows, *padded), levels=[0]).agree_at()


def test_a_network_stays_right_with_channels_last():
    x = tensor("x", "n", 3, "h", "w")
    first = call("nn.conv2d", x, weight(6, 3, 1, 1, most=1))
    gate = call("max", first, [2, 3], True)
    joined = call("concatenate", [first * gate, x, first + weight(6, 1, 1)], 1)
    sliced = call("strided_slice", joined, [0, 2], [9, 13])
    padded = call("nn.pad", sliced, 1.0, [(0, 0), (1, 0), (0, 1), (2, 0)])
    pooled = call("nn.max_pool2d", padded, (2, 2), (2, 1))
    last = call("nn.conv2d", pooled, weight(4, 12, 1, 1, most=1))
    module = module_of([x], last, call("sum", first, [1]), call("sum", last, [0, 2]), sliced)
    witnesses = Witnesses(module, levels=[3])
    for h, w in IMAGES[:-1]:
        witnesses.agree_at(n=2, h=h, w=w)


POOLS = [
    {"pool_size": (3, 3), "strides": (2, 2), "padding": 1},
    {"pool_size": (2, 3), "strides": (2, 2), "ceil_mode": True},
    {"pool_size": (2, 2), "dilation": (2, 1), "padding": (1, 0, 0, 1)},
    {"pool_size": (6, 5), "padding": 2},
]


@pytest.mark.parametrize("attrs", POOLS)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", ["nn.max_pool2d", "nn.avg_pool2d"])
@pytest.mark.sample(5)
def test_pooling(name, layout, attrs):
    x = tensor("x", *({"C": 19}.get(letter, letter.lower()) for letter in layout))
    agree_on_images(Witnesses(module_of([x], call(name, x, layout=layout, **attrs)), levels=[3]))
