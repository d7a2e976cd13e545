"""Integer products and quantisation give NumPy's bits on every processor."""

import itertools
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from relayvm import dtypes
from relayvm.ir.expr import Constant
from tests.compiler.processors import assembly, on_every_processor, runner
from tests.compiler.witnesses import call, module_of, tensor

BYTES = ("uint8", "int8")
on_all_bytes = pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))

# What multiplies bytes by weights of the whole int8 range, which vpmaddubsw would saturate.
INSTRUCTIONS = {
    "x86-64-v4+zen": r"vpdpbusd\s.*zmm",
    "x86-64-v4+vnni": r"vpdpbusd\s.*zmm",
    "x86-64-v4": r"vpmaddwd\s.*zmm",
    "x86-64-v3+vnni": r"\{vex\}\s+vpdpbusd\s.*ymm",
    "x86-64-v3": r"vpmaddwd\s.*ymm",
    "generic+dotprod": r"sdot\s",
    "generic": r"smlal2?\s",
}


def whole_range(dtype, *shape):
    """The first two entries of the first axis are all the least value and all the greatest."""
    limits = np.iinfo(dtype)
    values = np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)
    values[0], values[1] = limits.min, limits.max
    return values


def assert_identical(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("name", ["nn.dense", "nn.matmul"])
@on_all_bytes
@on_every_processor
@pytest.mark.sample(28)
def test_matrix_products(processor, left, right, name):
    depth = {"nn.dense": 67, "nn.matmul": 64}[name]
    x, w = tensor("x", "n", depth, dtype=left), whole_range(right, 70, depth)
    stored = Constant(w if name == "nn.dense" else w.T.copy())
    run = runner(module_of([x], call(name, x, stored, out_dtype="int32")), processor)
    data = whole_range(left, 19, depth)
    for rows in (data, data[:1], data[1:2], data[:5]):
        assert_identical(run(rows), rows.astype("int32") @ w.T.astype("int32"))


@pytest.mark.parametrize(
    ("channels", "units", "groups"),
    [(3, 20, 1), (16, 40, 1), (24, 36, 2), (35, 35, 35)],
    ids=["three channels", "plain", "grouped", "depthwise"],
)
@on_all_bytes
@on_every_processor
@pytest.mark.sample(24)
def test_convolutions(processor, left, right, channels, units, groups):
    data = whole_range(left, 3, channels, 4, 9)
    w = whole_range(right, units, channels // groups, 3, 3)
    x = tensor("x", *data.shape, dtype=left)
    result = call("nn.conv2d", x, Constant(w), padding=1, groups=groups, out_dtype="int32")
    padded = np.pad(data.astype("int32"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    pairs = zip(np.split(padded, groups, 1), np.split(w.astype("int32"), groups), strict=True)
    expected = [
        np.einsum("ncyxij,ucij->nuyx", sliding_window_view(image, (3, 3), (2, 3)), filters)
        for image, filters in pairs
    ]
    assert_identical(runner(module_of([x], result), processor)(data), np.concatenate(expected, 1))


@pytest.mark.parametrize("dtype", ["uint4", "int4", *BYTES])
@on_every_processor
@pytest.mark.sample(12)
def test_products_by_blocks(processor, dtype):
    """The scales are 1 and 2, so every partial sum is a whole number that float32 holds."""
    rng, (low, high) = np.random.default_rng(0), dtypes.limits(dtype)
    data, codes = whole_range("int8", 11, 64), rng.integers(low, high + 1, (64, 70))
    codes[:, 0], codes[:, 1] = low, high
    row_scales, scales = (rng.integers(1, 3, s).astype("float32") for s in [(11, 2), (2, 70)])
    x, s = tensor("x", "n", 64, dtype="int8"), tensor("s", "n", 2)
    rows = call("qnn.dequantize", x, s, np.int8(0), axis=1, block_size=32)
    stored = codes.astype(dtypes.to_numpy(dtype))
    w = call("qnn.dequantize", stored, scales, np.int32(3), axis=0, block_size=32)
    module = module_of([x, s], call("nn.matmul", rows, w))
    expected = (data * row_scales.repeat(32, 1)) @ ((codes - 3) * scales.repeat(32, 0))
    run = runner(module, processor)
    for n in (1, 11):
        assert_identical(run(data[:n], row_scales[:n]), expected[:n].astype("float32"))
    if "+" in processor.name:
        assert re.search(INSTRUCTIONS[processor.name], assembly(module, processor))


def innermost_loops(text):
    """Each block of assembly that ends by jumping to its own label."""
    blocks = re.findall(r"^(\.L\w+):\n((?:[^.].*\n)+)", text, re.MULTILINE)
    return [loop[0] for label, body in blocks if (loop := re.match(rf"(?s).*{label}\n", body))]


@pytest.mark.parametrize("left", BYTES)
@on_every_processor
def test_a_tile_uses_the_instruction_and_keeps_its_sums_in_registers(processor, left):
    x, w = tensor("x", 96, 256, dtype=left), Constant(whole_range("int8", 128, 256))
    text = assembly(module_of([x], call("nn.dense", x, w, out_dtype="int32")), processor)
    loops = [x for x in innermost_loops(text) if re.search(INSTRUCTIONS[processor.name], x)]
    assert loops
    for loop in loops:
        assert not re.search(r"\(%rsp\).*%[xyz]mm|%[xyz]mm.*\(%rsp\)|\b[qd]\d+, \[sp", loop)


@pytest.mark.parametrize("rounding", ["TOEVEN", "TONEAREST"])
@pytest.mark.parametrize("dtype", [*BYTES, "int16", "uint4"])
@on_every_processor
def test_quantize(processor, dtype, rounding):
    low, high = dtypes.limits(dtype)
    scales, zeros = np.float32([1, 0.25, 0.3]), np.int8([0, 7, 2])
    edges = [np.nan, np.inf, -np.inf, 3e9, -3e9, -0.0, 0.49999997, 32767.5, -32768.5]
    data = np.tile(np.float32([*edges, *np.arange(-260, 260, 0.125)]), (3, 1))
    x = tensor("x", 3, "n")
    result = call("qnn.quantize", x, scales, zeros, axis=0, out_dtype=dtype, rounding=rounding)
    steps = (data / scales[:, None]).astype(float)
    whole = np.rint(steps) if rounding == "TOEVEN" else np.trunc(steps + np.copysign(0.5, steps))
    expected = np.where(np.isnan(whole), low, np.clip(whole + zeros[:, None], low, high))
    got = runner(module_of([x], result), processor)(data)
    assert_identical(got, expected.astype(int).astype(dtypes.to_numpy(dtype)))


@pytest.mark.parametrize("dtype", [*BYTES, "int4"])
@on_every_processor
def test_dequantize(processor, dtype):
    low, high = dtypes.limits(dtype)
    codes = np.resize(np.arange(low, high + 1), (3, 259))
    scales, zeros = np.float32([1, 0.1, 3e-5]), np.int32([low, 3, high])
    x = tensor("x", 3, "n", dtype=dtype)
    run = runner(module_of([x], call("qnn.dequantize", x, scales, zeros, axis=0)), processor)
    expected = (codes - zeros[:, None]).astype("float32") * scales[:, None]
    assert_identical(run(codes.astype(dtypes.to_numpy(dtype))), expected)


@pytest.mark.parametrize("block", [4, 8, 32])
@on_every_processor
def test_dequantize_with_levels(processor, block):
    rng = np.random.default_rng(0)
    levels, codes = rng.standard_normal(16, "float32"), rng.integers(0, 16, (5, 3 * block))
    scales = rng.standard_normal((5, 3), "float32")
    x = tensor("x", *codes.shape, dtype="uint4")
    result = call("qnn.dequantize", x, scales, np.int32(0), 1, "float32", block, levels.tolist())
    got = runner(module_of([x], result), processor)(codes.astype(dtypes.to_numpy("uint4")))
    assert_identical(got, levels[codes] * scales.repeat(block, 1))
