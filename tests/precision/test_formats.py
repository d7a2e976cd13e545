"""`precision` and `weight_bits` keep a model's meaning, and make it as small as they say."""

import csv
import io
import json

import numpy as np
import pytest

import relayvm
from relayvm import dtypes, vm
from relayvm.compiler.passes.rounding import BLOCK_SIZES, by_channel, in_blocks
from relayvm.compiler.target import parse_target
from tests.precision.models import (
    FORMATS,
    A,
    B,
    X,
    attention,
    attention_case,
    bits,
    convolution_case,
    error,
    formats,
    normal,
    program,
    run,
    two_layers,
    two_layers_of,
    weights,
)

in_every_format = pytest.mark.parametrize(("options", "bound"), FORMATS.values(), ids=FORMATS)
HERE = parse_target("llvm").processor
HAS_BYTE_DOTS = bool({"avx512vnni", "avxvnni", "dotprod"} & set(HERE.features))


def share(options):
    """The most of a float32's bytes that a weight may take, with its scales."""
    return {16: 0.54, 8: 0.29, 4: 0.16}[options.get("weight_bits") or options["precision"]]


@pytest.mark.parametrize(
    "options",
    [
        *({"precision": x} for x in (4, 0, "16", 16.0, True, [16], np.array([16, 8]))),
        *({"weight_bits": x} for x in (16, 0, "4", False)),
    ],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises(relayvm.InputError, match=f"{min(options)} is"):
        vm.compile(two_layers(), **options)


def test_a_precision_of_32_is_the_default():
    mod = program("nn.dense(%x, %w)", {"w": weights(3, 4)}, x="(2, 4), float32")
    assert vm.compile(mod, precision=np.int64(32)).save() == vm.compile(mod).save()


@in_every_format
def test_products(options, bound):
    exe = vm.load(vm.compile(two_layers(), **options).save())
    assert exe.stats["precision"] == options.get("precision", 32)
    assert exe.stats["weight_bits"] == options.get("weight_bits")
    assert exe.stats["constant_bytes"] < share(options) * (A.nbytes + B.nbytes)
    for rows in (1, 3, 40):
        assert bound / 100 < error(run(exe, X[:rows]), two_layers_of(X[:rows])) < bound
    assert run(exe, X[:0]).shape == (0, 128)


@in_every_format
@pytest.mark.parametrize("opt_level", [0, 1, 2])
@pytest.mark.sample(5)
def test_lower_levels(options, bound, opt_level):
    exe = vm.compile(two_layers(), opt_level=opt_level, **options)
    assert error(run(exe, X), two_layers_of(X)) < bound


@in_every_format
@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.sample(4)
def test_convolutions(options, bound, window):
    mod, image, wanted, size = convolution_case(window)
    exe = vm.compile(mod, **options)
    assert error(run(exe, image), wanted) < bound
    is_int16 = window == 3 and "weight_bits" not in options
    assert exe.stats["constant_bytes"] < (0.54 if is_int16 else share(options)) * size


@in_every_format
@pytest.mark.sample(3)
def test_nan_and_infinity_reach_their_own_rows_only(options, bound):
    x = X.copy()
    x[1, 5], x[20, 100], x[39, 0] = np.nan, np.inf, -np.inf
    exe = vm.compile(program("nn.dense(%x, %a)", {"a": A}, x="(n, 128), float32"), **options)
    found, is_sound = run(exe, x).numpy(), np.isfinite(x).all(1)
    assert np.isnan(found[1]).all() and not np.isfinite(found[~is_sound]).any()
    assert error(found[is_sound], x[is_sound].astype(float) @ A.T) < bound


@in_every_format
@pytest.mark.sample(2)
def test_weights_that_are_not_finite_are_kept(options, bound):
    a = A.copy()
    a[3, 4], a[7, 0] = np.nan, np.inf
    exe = vm.compile(program("nn.dense(%x, %a)", {"a": a}, x="(n, 128), float32"), **options)
    found, wanted = run(exe, X).numpy(), X.astype(float) @ a.T
    np.testing.assert_array_equal(found[:, [3, 7]], wanted[:, [3, 7]])
    assert error(*(np.delete(x, [3, 7], 1) for x in (found, wanted))) < bound


@in_every_format
@pytest.mark.parametrize("product", ["nn.dense(%h, %t)", "nn.matmul(%h, transpose(%t))"])
@pytest.mark.parametrize("kind", ["plain", "narrow", "uneven", "float16"])
@pytest.mark.sample(8)
def test_a_tied_table_is_stored_once(options, bound, product, kind):
    table, ids = weights(1024, 64 if kind == "narrow" else 128), np.arange(0, 1024, 31)
    table[:, 0] *= 1000 if kind == "uneven" else 1
    table = table.astype("float16" if kind == "float16" else "float32")
    body = f"let %h = tanh(take(%t, %ids, axis=0)); {product}"
    exe = vm.compile(program(body, {"t": table}, ids="(n), int64"), **options)
    assert error(run(exe, ids), np.tanh(table[ids].astype(float)) @ table.T) < bound
    most = 1.02 if kind == "uneven" else share(options)
    assert exe.stats["constant_bytes"] < most * table.size * 4 + 8 * len(table)  # For pairing.
    assert len(bits(exe)) == 1


@in_every_format
@pytest.mark.parametrize("dtype", dtypes.HALVES)
@pytest.mark.sample(3)
def test_half_precision_models(options, bound, dtype):
    a, x = (each.astype(dtypes.to_numpy(dtype)) for each in (A, X))
    exe = vm.compile(program("nn.dense(%x, %a)", {"a": a}, x=f"(n, 128), {dtype}"), **options)
    found = run(exe, x).numpy()
    assert found.dtype == x.dtype
    rounding = 2.0 ** -(8 if dtype == "bfloat16" else 11)
    assert error(found, x.astype(float) @ a.astype(float).T) < bound + rounding
    assert exe.stats["constant_bytes"] < share(options) * A.nbytes


@in_every_format
@pytest.mark.sample(3)
def test_quantised_weights_never_grow(options, bound):
    codes = np.clip(np.rint(A * 400), -127, 127).astype("int8")
    body = "nn.dense(%x, qnn.dequantize(%a, 0.0025f, 0))"
    exe = vm.compile(program(body, {"a": codes}, x="(n, 128), float32"), **options)
    assert error(run(exe, X), X.astype(float) @ codes.T * 0.0025) < bound
    assert exe.stats["constant_bytes"] < min(share(options), 0.28) * A.nbytes


def test_integer_and_float64_products_are_left_alone():
    for dtype in ("int32", "float64"):
        a, x = (A * 100).astype(dtype), (X * 100).astype(dtype)
        mod = program("nn.dense(%x, %a)", {"a": a}, x=f"(n, 128), {dtype}")
        exe = vm.compile(mod, precision=8, weight_bits=4)
        assert bits(exe) == [] and error(run(exe, x), x @ a.T) < 1e-14


def test_params_are_weights_like_any_other_for_every_target():
    types = {"x": "(n, 128), float32", "a": "(192, 128), float32"}
    mod, targets = program("nn.dense(%x, %a)", {}, **types), ["llvm", "llvm -mtriple=aarch64"]
    exe = vm.compile(mod, targets, {"a": A}, weight_bits=4)
    assert bits(exe) == [(32, 4)] and exe.stats["constant_bytes"] < 2 * 0.16 * A.nbytes
    assert error(run(exe, X), X.astype(float) @ A.T) < 0.1


def test_a_loops_rounded_product_of_rows_is_still_one_product():
    body = """
    let %loop = fn (%i: Tensor[(), int64, [i]], %sum: Tensor[(4, 192), float32])
            -> Tensor[(4, 192), float32] {
        if (%i < take(shape_of(%x, dtype="int64"), 0)) {
            %loop(%i + 1i64, tanh(%sum + nn.dense(take(%x, %i, axis=0), %a)))
        } else { %sum }
    };
    %loop(0i64, zeros(shape=[4, 192], dtype="float32"))"""
    mod = program(body, {}, x="(n, 4, 128), float32", a="(192, 128), float32")
    x, wanted = X.reshape(10, 4, 128), 0
    for rows in x.astype(float):
        wanted = np.tanh(wanted + rows @ A.T)
    profile = vm.VirtualMachine(vm.compile(mod, precision=16)).profile(x, A)
    assert [kernel.calls for kernel in profile.kernels if kernel.format == "int16"] == [1]
    assert error(profile.result, wanted) < 1e-3


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "paired float32" if HERE.has_spare_adders else "float32"),
        ({"precision": 16}, "int16"),
        ({"precision": 8}, "int8" if HAS_BYTE_DOTS else "int16, 8-bit weights"),
        ({"precision": 8, "weight_bits": 4}, "int8, 4-bit weights"),
        ({"precision": 16, "weight_bits": 8}, "int16, 8-bit weights"),
        ({"target": "llvm -mcpu=x86-64-v3", "weight_bits": 4}, "float32, 4-bit weights"),
    ],
    ids=str,
)
def test_profiles_name_the_format(options, name):
    if "target" in options and HERE.architecture != "x86_64":
        options = {**options, "target": "llvm"}
    mod = program("nn.dense(%x, %a)", {"a": A}, x="(n, 128), float32")
    profile = vm.VirtualMachine(vm.load(vm.compile(mod, **options).save())).profile(X)
    product = max(profile.kernels, key=lambda kernel: kernel.flops)
    assert product.format == name and f"  {name}  " in profile.table() + "  "
    assert name in [kernel["format"] for kernel in json.loads(profile.json())["kernels"]]
    assert name in [row["format"] for row in csv.DictReader(io.StringIO(profile.csv()))]
    if name in ("paired float32", "float32", "int16"):
        assert product.flops == 2 * len(X) * A.size
    else:  # Decoding and scaling count too.
        assert 1 <= product.flops / (2 * len(X) * A.size) < 1.3


def test_the_format_is_what_runs_and_not_what_was_allowed():
    few = program("nn.dense(%x, %a)", {}, x="(2, 128), float32", a="(192, 128), float32")
    assert formats(vm.compile(few, precision=16), X[:2], A) == {"float32"}
    inputs, wanted = attention_case(40, 50)
    assert formats(vm.compile(attention()), *inputs) == {"float32"}
    exe = vm.compile(attention(), precision=8)
    assert formats(exe, *inputs) == {"int16"} and bits(exe) == [(16, None)] * 2
    assert 1e-6 < error(run(exe, *inputs), wanted) < 1e-3


@pytest.mark.parametrize("width", [8, 4])
@pytest.mark.parametrize("tails", ["normal", "heavy"])
def test_scales_come_close_to_the_best_of_a_fine_search(width, tails):
    random, middle = np.random.default_rng(width), 2 ** (width - 1)
    shape = 200, BLOCK_SIZES[width]
    blocks = (random.normal(size=shape) if tails == "normal" else random.standard_t(3, shape)) / 20

    def squares(scales):
        codes = np.clip(np.rint(blocks / scales), -middle, middle - 1)
        return ((codes * scales - blocks) ** 2).sum(1)

    peaks = abs(blocks).max(1, keepdims=True) / middle
    best = np.min([squares(peaks * f * s) for f in np.linspace(0.6, 1.4, 801) for s in (1, -1)], 0)
    found = ((in_blocks(blocks.astype("float32"), 1, width).values() - blocks) ** 2).sum()
    assert found < squares(peaks * middle / (middle - 1)).sum()
    assert found**0.5 < (1.05 if width == 8 else 1.01) * best.sum() ** 0.5


@pytest.mark.parametrize("width", [16, 8, 4])
@pytest.mark.parametrize("extreme", [1e-30, 1e-7, 1e6, 1e37])
def test_each_channel_keeps_its_digits_whatever_the_others_hold(width, extreme):
    values = normal(3, 100) * np.array([[1], [extreme], [0]], "float32")
    coded = by_channel(values, 0) if width == 16 else in_blocks(values, 1, width)
    found = coded.values()
    assert not found[2].any()
    assert max(error(found[n], values[n].astype(float)) for n in (0, 1)) < 2.0 ** (1 - width)
