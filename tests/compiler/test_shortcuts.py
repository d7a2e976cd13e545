"""Paired and rounded products keep their bounds on any data, against NumPy in float64."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import relayvm
from relayvm import dtypes, vm
from relayvm.kernel.dots import DOT2_INT16
from relayvm.vm._native import core
from tests.compiler import bounds, hostile
from tests.compiler.processors import PAIRING_TARGET, needs_pairing, on_every_processor, runner
from tests.compiler.witnesses import call, fenced, launches, module_of, tensor

BOUND = 1e-5
# Equal terms all round the same way. On those, a plain sum too comes near its worst case.
LEVEL_BOUND, LEVEL_WEIGHTS = 2.0**-14, ("level", "two values", "level and piling")
ROW_COUNTS = (0, 1, 2, 3, 5, 7, 8, 9, 13, 14, 16, 17, 33, 47, 48, 49, 143, 145, 193, 385)

in_both_ways = pytest.mark.parametrize("precision", [pytest.param(32, marks=needs_pairing), 16])


@pytest.fixture(autouse=True)
def without_warnings():
    with np.errstate(all="ignore"):
        yield


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def compiled(module, precision=32, **params):
    return vm.compile(module, PAIRING_TARGET, params, precision=precision)


def guarded(exe):
    """Runs between forbidden pages at either end, and then on more threads, with one result."""
    machines = [vm.VirtualMachine(exe, threads=count) for count in (1, 2, 3)]

    def run(*inputs):
        results = []
        try:
            for machine, side in zip(machines, ("end", "start", None), strict=True):
                core.guard_buffers(side)
                given = [fenced(x, at_end=side == "end") for x in inputs]
                results.append(machine.run(*given).numpy().copy())
        finally:
            core.guard_buffers(None)
        for other in results[1:]:
            np.testing.assert_array_equal(other, results[0])
        return results[0]

    return run


def product(weight, rows="n"):
    weight = relayvm.const(weight) if isinstance(weight, np.ndarray) else weight
    x = tensor("x", rows, weight.shape[0])
    params = [x, weight] if isinstance(weight, relayvm.Var) else [x]
    return module_of(params, call("nn.matmul", x, weight))


def magnitudes(x):
    return np.nan_to_num(abs(x.astype(float)), posinf=0)


def assert_close(got, a, b, precision=32, *, multiply=np.matmul, share=BOUND, **how):
    """Returns the errors. `how` has the weights' `axes` of depth, and if they are `balanced`."""
    want = multiply(a.astype(float), b.astype(float))
    a, b, axes = magnitudes(a), magnitudes(b), how.get("axes", (-2,))
    allowed = share * multiply(a, b) + (share > 0) * b.size * 2.0**-149
    if precision == 16:
        units = bounds.balancing_units(b, axes) if how.get("balanced", True) else None
        allowed += bounds.in_16_bits(multiply, a, b, axes, units)
    is_finite, errors = np.isfinite(want), abs(got - want)
    assert got.shape == want.shape
    assert (errors <= allowed)[is_finite].all(), np.nanmax((errors / allowed)[is_finite])
    np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
    return errors


def assert_hostile_rows_hold(run, weights, precision, count=50, names=hostile.ROWS, **how):
    for name in names:
        rows = hostile.rows(name, count, weights)
        try:
            assert_close(run(rows), rows, weights, precision, **how)
        except AssertionError as error:
            raise AssertionError(f"on the rows '{name}'") from error


def paired_rows(run, rows):
    """Which rows get other roundings than in a product that is too short to pair."""
    plain = np.concatenate([run(rows[at : at + 5]) for at in range(0, len(rows), 5)])
    return ~np.isclose(run(rows), plain, 0, 0, equal_nan=True).all(1)


def is_rounded(errors, want):
    """Whether the error is that of 16 bits: far above float32's, and far below bfloat16's."""
    return 3e-6 < np.linalg.norm(errors) / np.linalg.norm(want) < 1e-3


@cache
def by_weights(name, depth, precision):
    weights = hostile.weights(name, depth, 70)
    machine = vm.VirtualMachine(compiled(product(weights), precision))
    return lambda rows: machine.run(rows).numpy(), weights


def assert_hostile_data_holds(name, depth, precision, count=50):
    share = LEVEL_BOUND if name in LEVEL_WEIGHTS else BOUND
    assert_hostile_rows_hold(*by_weights(name, depth, precision), precision, count, share=share)


@in_both_ways
@pytest.mark.parametrize("depth", [67, 384, 1020, 3073])
@pytest.mark.parametrize("name", hostile.WEIGHTS)
@pytest.mark.sample(8)
def test_hostile_rows_by_hostile_weights(name, depth, precision):
    assert_hostile_data_holds(name, depth, precision)


@needs_pairing
def test_weights_that_pile_up_need_more_of_a_row():
    assert_hostile_data_holds("piling", 384, 32)


@pytest.mark.parametrize("name", ["tiny", "subnormal", "vanishing depths"])
def test_rounded_weights_near_underflow_keep_their_digits(name):
    assert_hostile_data_holds(name, 67, 16)


@needs_pairing
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("an outlier", ["every other", "level and piling"]),
        ("piling", ["on small weights", "level on small weights"]),
        ("level and piling", ["sparse"]),
    ],
)
def test_what_pairing_adds_does_not_pile_up_in_a_long_sum(name, rows):
    assert_hostile_rows_hold(*by_weights(name, 30_000, 32), 32, 64, rows)


@needs_pairing
@pytest.mark.parametrize("later_sign", [1, -1], ids=["for good", "and then cancel"])
def test_rows_that_pile_up_where_a_column_is_light(later_sign):
    weights, rows = normal(4608, 64), np.zeros((48, 4608), "float32")
    places = np.r_[:760, 1536 : 1536 + 760]  # These are paired with each other.
    weights[places, 0] = np.sign(weights[places, 0]) * 0.03
    rows[:, places] = hostile.against_the_pairs(4608)[places] * abs(normal(48, 1))
    rows[:, 380:760] *= later_sign
    exe = compiled(product(weights))
    assert "paired" in exe.bytecode
    assert_close(guarded(exe)(rows), rows, weights)


@pytest.mark.full
@in_both_ways
@pytest.mark.parametrize("depth", [30_000, 65_536, 65_537])
@pytest.mark.parametrize("name", ["normal", "positive", "level", "two values"])
def test_long_sums(name, depth, precision):
    assert_hostile_data_holds(name, depth, precision, 16)


@needs_pairing
def test_ordinary_rows_are_paired_and_only_the_tile_of_another_is_not():
    run, weights = by_weights("normal", 384, 32)
    for name in ("normal", "positive", "rectified", "integers", "truth values"):
        assert paired_rows(run, hostile.rows(name, 50, weights)).all(), name
    for value in (1e4, np.nan, np.inf):
        rows = normal(50, 384)
        rows[20, 7] = value
        is_paired = paired_rows(run, rows)
        assert not is_paired[20]
        assert is_paired.sum() >= 42


@needs_pairing
def test_selections_are_exact():
    run, weights = by_weights("normal", 384, 32)
    rows = normal(50, 384)
    rows[::9] = np.eye(384)[:6] * -4
    np.testing.assert_array_equal(run(rows)[::9], weights[:6] * -4)
    rows, weights = normal(50, 384), weights.copy()
    weights[:, 3] = np.eye(384)[11]
    np.testing.assert_array_equal(guarded(compiled(product(weights)))(rows)[:, 3], rows[:, 11])


@needs_pairing
@pytest.mark.parametrize("columns", [np.s_[:], np.s_[5:6]], ids=["all", "one"])
@pytest.mark.parametrize("unit", [1, 0.25])
def test_small_integers_are_exact(columns, unit):
    weights, rows = normal(384, 64), np.rint(1000 * normal(50, 384))
    weights[:, columns] = np.rint(5 * weights[:, columns]) * unit
    got = guarded(compiled(product(weights)))(rows)
    assert_close(got[:, columns], rows, weights[:, columns], share=0)


@in_both_ways
@pytest.mark.parametrize("units", [65, 81, 96, 129, 400])
@pytest.mark.parametrize("depth", [64, 65, 66, 67, 68, 69, 95, 97, 127, 513, 1025, 1031])
@pytest.mark.sample(6)
def test_every_size(depth, units, precision):
    weights = normal(depth, units)
    exe = compiled(product(weights), precision)
    assert ("paired" if precision == 32 else "rounded") in exe.bytecode
    run = guarded(exe)
    for count in ROW_COUNTS:
        rows = normal(count, depth)
        assert_close(run(rows), rows, weights, precision)
        rows[count // 2 :: 19, -1] = np.inf
        assert_close(run(rows), rows, weights, precision)


@in_both_ways
@pytest.mark.parametrize("count", [1, 5, 6, 7, 11, 17, 25, 200])
@pytest.mark.sample(4)
def test_fixed_numbers_of_rows(count, precision):
    weights = normal(131, 100)
    run = guarded(compiled(product(weights, count), precision))
    assert_hostile_rows_hold(run, weights, precision, count, ["normal", "spikes", "infinities"])


def narrow_weights(kind, depth, units):
    """An expression, and its values."""
    values = normal(depth, units)
    if kind in dtypes.HALVES:
        stored = values.astype(dtypes.to_numpy(kind))
        return call("cast", relayvm.const(stored), "float32"), stored.astype("float32")
    codes = np.clip(np.rint(values * 40), -128, 127).astype("int8")
    size = 32 if kind == "blocks" else 0
    scales = abs(normal(-(-depth // size), units) if size else normal(units)) / 99 + 0.01
    parts = map(relayvm.const, (codes, scales, np.zeros(scales.shape, "int8")))
    decoder = call("qnn.dequantize", *parts, axis=0 if size else 1, block_size=size)
    return decoder, codes * (scales.repeat(size, 0)[:depth] if size else scales)


@in_both_ways
@pytest.mark.parametrize("shape", [(96, 64), (131, 100), (640, 130)], ids=str)
@pytest.mark.parametrize("kind", ["float16", "bfloat16", "channels", "blocks"])
@pytest.mark.sample(4)
def test_narrow_weights(kind, shape, precision):
    decoder, weights = narrow_weights(kind, *shape)
    exe = compiled(product(decoder), precision)
    assert "pack_panels" not in exe.bytecode  # That is done while compiling.
    run = guarded(exe)
    how = {"balanced": kind in dtypes.HALVES}
    assert_hostile_rows_hold(run, weights, precision, **how)
    for count in ROW_COUNTS:
        assert_hostile_rows_hold(run, weights, precision, count, ["normal", "NaN"], **how)
    rows = normal(50, len(weights))
    if precision == 32:
        assert paired_rows(run, rows).all()
    else:
        assert is_rounded(run(rows) - rows @ weights, rows @ weights)


@needs_pairing
@pytest.mark.parametrize("axis", range(3))
def test_quantised_filters_with_blocks_on_any_axis(axis):
    """Blocks across the outputs cannot be cut into panels while compiling."""
    codes = np.rint(normal(3, 40, 96) * 30).astype("int8")
    scales = abs(normal(*codes.shape)).take(range(0, codes.shape[axis], 8), axis) / 99 + 0.02
    parts = map(relayvm.const, (codes, scales, np.zeros(scales.shape, "int8")))
    x, decoder = tensor("x", 1, "w", 40), call("qnn.dequantize", *parts, axis=axis, block_size=8)
    result = call("nn.conv1d", x, decoder, data_layout="NWC", kernel_layout="WIO")
    filters = codes * scales.take(np.arange(codes.shape[axis]) // 8, axis)
    images = normal(1, 60, 40)
    got = guarded(compiled(module_of([x], result)))(images)
    assert_close(got, images, filters, multiply=convolved)


@cache
def by_variable_weights():
    return guarded(compiled(product(tensor("w", "k", "m")), 16))


@pytest.mark.parametrize("name", hostile.WEIGHTS)
@pytest.mark.sample(6)
def test_rounded_variable_weights(name):
    run, weights = by_variable_weights(), hostile.weights(name, 131, 70)
    assert_hostile_rows_hold(lambda rows: run(rows, weights), weights, 16, balanced=False)


def test_rounded_variable_weights_of_every_size():
    dice = np.random.default_rng(0)
    for depth in (0, 1, 2, 3, 15, 16, 17, 31, 33, 62, 63, 64, 65, 67, 70, 1025):
        for count in dice.choice(ROW_COUNTS, 6):
            rows, weights = normal(count, depth), normal(depth, dice.choice([0, 1, 17, 64, 97]))
            assert_close(by_variable_weights()(rows, weights), rows, weights, 16, balanced=False)


@pytest.mark.parametrize("depth", [16, 103, 104, 4096, 65_536, 70_000])
def test_rounded_sums_of_parallel_rows_and_columns_do_not_overflow(depth):
    """Nor does a row's one element, added to a column's largest."""
    weights = np.ones((depth, 64), "float32")
    weights[:, 1::2] = normal(depth, 32)
    weights[0, 2:40:2] = np.geomspace(1, 1e4, 19)
    rows = np.concatenate([weights.T[:40], -weights.T[:8], np.eye(8, depth, depth // 8, "float32")])
    got = by_variable_weights()(rows, weights)
    assert_close(got, rows, weights, 16, share=LEVEL_BOUND, balanced=False)
    if depth < 5000:
        got = guarded(compiled(product(weights), 16))(rows)
        assert_close(got, rows, weights, 16, share=LEVEL_BOUND)


@pytest.mark.parametrize("depth", [768, 3072])
def test_the_usual_error_of_rounding_is_as_stated(depth):
    """With features in any units, since constant weights are balanced.

    A shorter sum errs more, since its largest weight and not its norm sets a column's step.
    """
    units = 10 ** (3 * normal(depth))
    rows, weights = normal(50, depth), normal(depth, 64)
    run = guarded(compiled(product(weights / units[:, None]), 16))
    errors = run(rows * units) - rows.astype(float) @ weights
    norms = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(weights, axis=0))
    assert 0.8 < np.std(errors / norms) / (4.5e-5 / 12**0.5) < 1.2


@on_every_processor
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.sample(6)
def test_rounding_on_every_processor(processor, is_constant):
    weights = normal(69, 70)
    module = product(weights if is_constant else tensor("w", 69, 70))
    machine, others = runner(module, processor, precision=16), [] if is_constant else [weights]

    def run(rows):
        return machine(rows, *others)

    names = ["level", "like a column", "any scale", "subnormal", "infinities", "NaN"]
    for count in (1, 27):
        assert_hostile_rows_hold(run, weights, 16, count, names, balanced=is_constant)
    rows = normal(201, 69)
    errors = assert_close(run(rows), rows, weights, 16, balanced=is_constant)
    if is_constant or DOT2_INT16.instruction(processor.features):
        assert is_rounded(errors, rows @ weights)


def convolved(images, filters, strides=1, dilation=1, padding=0):
    """Of channel-last images by (window..., inputs, outputs) filters."""
    rank = images.ndim - 2
    padded = np.pad(images, [(0, 0), *[(padding, padding)] * rank, (0, 0)])
    spans = [(size - 1) * dilation + 1 for size in filters.shape[:rank]]
    windows = sliding_window_view(padded, spans, range(1, rank + 1))
    steps = [np.s_[::strides]] * rank, [np.s_[::dilation]] * rank
    windows = np.moveaxis(windows[:, *steps[0], :, *steps[1]], rank + 1, -1)
    return np.tensordot(windows, filters, rank + 1)


CONVOLUTIONS = {  # The filters' shape, then strides, dilation and padding.
    "pointwise": ((1, 1, 67, 64), 1, 1, 0),
    "pointwise with strides": ((1, 1, 64, 70), 2, 1, 0),
    "stem": ((7, 7, 3, 350), 2, 1, 3),
    "odd channels": ((3, 3, 9, 115), 1, 1, 1),
    "strided": ((3, 3, 33, 64), 2, 1, 1),
    "dilated": ((2, 3, 17, 81), 1, 2, 2),
    "deep": ((3, 3, 131, 64), 2, 1, 1),
    "line": ((5, 13, 80), 1, 3, 6),
    "one channel": ((65, 1, 1030), 3, 1, 32),
    "volume": ((3, 2, 3, 5, 210), 1, 1, 1),
}


@in_both_ways
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.sample(8)
def test_convolutions(name, is_constant, precision):
    shape, *steps = CONVOLUTIONS[name]
    attrs = dict(zip(("strides", "dilation", "padding"), steps, strict=True))
    filters, rank = normal(*shape), len(shape) - 2
    letters = "DHW"[-rank:]
    x, w = tensor("x", "n", *letters.lower(), shape[-2]), tensor("w", *shape)
    layouts = {"data_layout": f"N{letters}C", "kernel_layout": f"{letters}IO"}
    weight = relayvm.const(filters) if is_constant else w
    result = call(f"nn.conv{rank}d", x, weight, **attrs, **layouts)
    exe = compiled(module_of([x] if is_constant else [x, w], result), precision)
    assert not is_constant or ("paired" if precision == 32 else "rounded") in exe.bytecode
    run, multiply = guarded(exe), partial(convolved, **attrs)
    how = {"multiply": multiply, "axes": tuple(range(rank + 1)), "balanced": is_constant}
    for count, side in [(1, 1), (1, 3), (3, 4), (0, 2), (2, round(300 ** (1 / rank)))]:
        images = normal(count, *[side] * rank, shape[-2])
        spoiled = [images.copy() for _ in range(4)]
        for each, value in zip(spoiled, (0, -9999, 1e30, np.inf), strict=True):
            each[:, : side // 2, ..., : 1 if value == np.inf else None] = value
        for each in (images, np.maximum(images - 1, 0), *spoiled):
            got = run(each) if is_constant else run(each, filters)
            assert_close(got, each, filters, precision, **how)


def softmax(scores):
    raised = np.exp(scores - scores.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def attention(depth, width):
    q, k, v = tensor("q", 2, "n", depth), tensor("k", 2, depth, "m"), tensor("v", 2, "m", width)
    weights = call("nn.softmax", call("nn.broadcast_matmul", q, k))
    return module_of([q, k, v], call("nn.broadcast_matmul", weights, v))


def assert_attends(got, *operands):
    """The scores' errors move each weight by a factor, and then the mix has errors of its own."""
    q, k, v = (x.astype(float) for x in operands)
    weights = softmax(q @ k)
    want, (q, k, v, weights) = weights @ v, map(magnitudes, (q, k, v, weights))
    reach = bounds.in_16_bits(np.matmul, q, k, (-2,)) + BOUND * q @ k
    factor = np.exp(2 * reach.max(-1, keepdims=True)) + BOUND
    allowed = (factor - 1) * (weights @ v) + factor * bounds.in_16_bits(np.matmul, weights, v, (1,))
    is_finite = np.isfinite(want)
    assert (abs(got - want) <= allowed)[is_finite].all()
    np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
    return got - want, want


@pytest.mark.parametrize(("depth", "width"), [(64, 64), (15, 33), (67, 7), (2, 130)])
@pytest.mark.sample(2)
def test_rounded_attention(depth, width):
    exe = compiled(attention(depth, width), 16)
    assert launches(exe) == 1
    run = guarded(exe)
    for n, m in [(1, 9), (3, 2), (4, 1), (7, 33), (47, 64), (49, 65), (769, 17), (65, 131)]:
        operands = normal(2, n, depth) / depth**0.5, normal(2, depth, m), normal(2, m, width)
        found = assert_attends(run(*operands), *operands)
        for at in range(3):
            for value in (np.nan, np.inf, -np.inf, 0, 1e-30):
                spoiled = [x.copy() for x in operands]
                spoiled[at][1, -1, -1 if value and not np.isfinite(value) else np.s_[:]] = value
                assert_attends(run(*spoiled), *spoiled)
    assert is_rounded(*found)


@on_every_processor
@pytest.mark.sample(2)
def test_rounded_attention_on_every_processor(processor):
    operands = normal(2, 13, 17) / 4, normal(2, 17, 67), normal(2, 67, 35)
    operands[0][1, 5, 3] = operands[2][1, 7, 2] = np.inf
    assert_attends(runner(attention(17, 35), processor, precision=16)(*operands), *operands)


# A thread keeps the rows that it has prepared. The tests below tempt it to keep them too long.


@in_both_ways
@pytest.mark.parametrize("count", [1, 12, 400])
def test_a_loop_runs_one_kernel_on_changing_rows(count, precision):
    """The weights are large enough for every other iteration to take its tasks backward."""
    weights, rows = normal(768, 768) / 28, normal(count, 768)
    state = "Tensor[(n, 768), float32]"
    module = relayvm.parse(f"""
        def @main(%x: {state}, %steps: int32, %w: Tensor[(768, 768), float32]) {{
          let %loop = fn (%i: int32, %h: {state}) -> {state} {{
            if (%i < %steps) {{ %loop(%i + 1, nn.matmul(%h, %w)) }} else {{ %h }}
          }};
          %loop(0, %x)
        }}""")
    run = guarded(compiled(module, precision, w=weights))
    for steps in (1, 2, 3):
        got = run(normal(count, 768), np.array(steps, "int32"))
        assert_close(got, rows, weights, precision)
        rows = got


@in_both_ways
def test_layers_that_share_a_kernel_and_callers_that_share_a_machine(precision):
    first, second = normal(128, 128), normal(128, 128, seed=1)
    x, y = tensor("x", "b", "n", 128), tensor("y", "b", "n", 128)
    parts = call("nn.matmul", x, relayvm.const(first)), call("nn.matmul", y, relayvm.const(second))
    machine = vm.VirtualMachine(compiled(module_of([x, y], *parts), precision), threads=2)

    def check(seed):
        rows = [normal(1 + seed % 3, 70, 128, seed=2 * seed + n) for n in (0, 1)]
        for got, a, b in zip(machine.run(*rows), rows, (first, second), strict=True):
            assert_close(got.numpy(), a, b, precision)

    with ThreadPoolExecutor(3) as callers:
        list(callers.map(check, range(30)))


@pytest.mark.parametrize("left", [(3, 2), (3, 1), (1, 2)], ids=str)
def test_each_batch_has_its_own_rows(left):
    x, w = tensor("x", *left, "n", 67), tensor("w", 3, 2, 67, 130)
    run = guarded(compiled(module_of([x, w], call("nn.broadcast_matmul", x, w)), 16))
    for count in (2, 30, 400):
        rows, weights = normal(*left, count, 67), normal(3, 2, 67, 130)
        errors = assert_close(run(rows, weights), rows, weights, 16, balanced=False)
    assert is_rounded(errors, rows @ weights)


def test_each_group_has_its_own_rows():
    x, filters = tensor("x", 2, "w", 3 * 40), normal(3, 40, 3 * 70)
    layouts = {"data_layout": "NWC", "kernel_layout": "WIO"}
    module = module_of([x], call("nn.conv1d", x, relayvm.const(filters), groups=3, **layouts))
    run = guarded(compiled(module, 16))
    for length in (3, 30, 500):
        images = normal(2, length, 3 * 40)
        for group in zip(
            *(np.split(x, 3, -1) for x in (run(images), images, filters)), strict=True
        ):
            assert_close(*group, 16, multiply=convolved, axes=(0, 1), balanced=False)


@in_both_ways
def test_a_kernel_that_is_long_enough_to_run_in_slices(precision):
    weights, rows = normal(1024, 2048), normal(4700, 1024)
    exe = compiled(product(weights), precision)
    one, three = (vm.VirtualMachine(exe, threads=n).run(rows).numpy() for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    # Every task has some of these outputs, and rounding them depends on all of the weights.
    assert_close(one[::23], rows[::23], weights, precision)
