"""An error budget is kept, reported truly, and spent where it costs least."""

from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.compiler.target import parse_target
from tests.precision.models import (
    A,
    X,
    bits,
    error,
    module,
    normal,
    program,
    run,
    two_layers,
    two_layers_of,
    weights,
)

TINY = program("nn.dense(%x, %w) + %y", {"w": weights(3, 4)}, x="(2, 4), float32", y="(3), float32")
GOOD = normal(2, 4), normal(3)
ROWS, MATRIX = "Tensor[(40, 128), float32]", "Tensor[(128, 128), float32]"
FOREIGN = "aarch64" if parse_target("llvm").processor.architecture == "x86_64" else "x86_64"


def one_layer(body="nn.dense(%x, %a)"):
    return program(body, {"a": A}, x="(40, 128), float32")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": None}, "needs samples"),
        ({"samples": []}, "needs samples"),
        ({"tolerance": None}, "give a tolerance"),
        *(({"tolerance": x}, "relative error") for x in (-1, np.nan, np.inf, "0.1", True)),
        *(({"samples": x}, "samples is a list") for x in ({"x": X}, X, "x.npz", 3)),
        ({"samples": [GOOD, {"x": X}]}, 'sample 2: missing input "y": the model takes "x", "y"$'),
        ({"samples": [{"x": X, "y": X, "z": X}]}, 'sample 1: unknown input "z"'),
        ({"samples": [(*GOOD, X)]}, "sample 1: too many"),
        ({"samples": GOOD}, "sample 1: too few"),
        ({"samples": [GOOD, (X, GOOD[1])]}, 'sample 2: .*"x"'),
        ({"target": f"llvm -mtriple={FOREIGN}"}, "one target must be for it"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(relayvm.InputError, match=message):
        vm.compile(TINY, **{"tolerance": 1e-2, "samples": [GOOD], **options})


def test_what_cannot_be_measured():
    for text, message in [
        ("def @other(%x: float32) { %x }", "needs a function @main"),
        ("def @main(%x: float32) { fn () { %x } }", "a function or a reference"),
    ]:
        with pytest.raises(relayvm.InputError, match=message):
            vm.compile(relayvm.parse(text), tolerance=0.1, samples=[1.0])
    mod = program('take(%a, %i, mode="raise")', {"a": normal(3)}, i="(), int32")
    with pytest.raises(relayvm.ExecutionError, match=r"sample 2: .*index 7"):
        vm.compile(mod, tolerance=0.1, samples=[0, 7])


def test_every_form_of_sample_and_a_model_with_no_layers():
    mod, x = program("exp(%x)", {}, x="(n), float32"), normal(3)
    samples = iter([x, (x,), [x], {"x": x}, [1.0], [1.0, 2.0], x[:0]])
    exe = vm.compile(mod, tolerance=0.1, samples=samples)
    assert [exe.stats[key] for key in ("layers", "error", "precision")] == [(), 0, 32]
    assert error(run(exe, x), np.exp(x)) < 1e-6


@pytest.mark.parametrize(
    ("tolerance", "limits", "wanted"),
    [
        (0, {}, [(32, None)] * 2),
        (1e-3, {}, [(16, None)] * 2),
        (5e-2, {}, [(8, 8)] * 2),
        (0.5, {"precision": 16}, [(16, None)] * 2),
    ],
)
@pytest.mark.sample(2)
def test_the_error_is_within_the_budget_and_is_reported(tolerance, limits, wanted):
    samples = [X, X[:30] ** 3]
    exe = vm.load(vm.compile(two_layers(), tolerance=tolerance, samples=samples, **limits).save())
    found = max(error(run(exe, x), two_layers_of(x)) for x in samples)
    assert bits(exe) == wanted and exe.stats["tolerance"] == tolerance
    assert exe.stats["error"] == pytest.approx(found, abs=1e-6) and exe.stats["error"] <= tolerance


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [({}, (8, 4)), ({"precision": 8}, (8, 8)), ({"precision": 32, "weight_bits": 4}, (32, 4))],
)
@pytest.mark.sample(1)
def test_one_row_is_bound_by_memory_so_weights_get_the_fewest_bits_allowed(limits, wanted):
    mod = program("nn.dense(%x, %a)", {"a": A}, x="(1, 128), float32")
    assert bits(vm.compile(mod, tolerance=0.5, samples=[X[:1]], **limits)) == [wanted]


def test_bits_go_where_they_matter_and_always_the_same_way():
    body = "nn.dense(%x, %a) * 0.01f + nn.dense(%x, %b)"
    constants = {"a": A, "b": weights(192, 128, seed=1)}
    types = dict.fromkeys(constants, "(192, 128), float32")
    mod, options = program(body, {}, x="(40, 128), float32", **types), {"tolerance": 1e-3}
    first, second = (vm.compile(mod, params=constants, samples=[X], **options) for _ in range(2))
    assert bits(first) == [(8, 8), (16, None)] and first.save() == second.save()


def test_integer_outputs_stay_equal():
    mod = one_layer("%0 = nn.dense(%x, %a); (%0, argsort(%0))")
    exe = vm.compile(mod, tolerance=0.5, samples=[X], precision=8)
    assert bits(exe) == [(32, None)]
    mod = one_layer("%0 = nn.dense(%x, %a); (%0, argmax(%0, axis=[1]))")
    x = A[:40] * 10  # Each row's own unit wins by far.
    exe = vm.compile(mod, tolerance=0.5, samples=[x], precision=16)
    assert bits(exe) == [(16, None)] and run(exe, x)[1].numpy().tolist() == list(range(40))


def test_nan_and_infinity_in_samples_stay_where_they_were():
    x = X.copy()
    x[1, 5], x[20, 100] = np.nan, np.inf
    exe = vm.compile(one_layer(), tolerance=0.5, samples=[x])
    assert bits(exe) == [(16, None)]  # Bytes would turn the infinities into NaN.
    np.testing.assert_allclose(run(exe, x).numpy(), x.astype(float) @ A.T, atol=2e-3)


def test_layers_in_other_functions_and_results_in_data_types():
    square, x = weights(128, 128), relayvm.Var("x", relayvm.TensorType((40, 128), "float32"))
    mod = relayvm.parse(f"""
        type Chain[A] {{ Link(A, Chain[A]), End }}
        def @layer(%x: {ROWS}) -> {ROWS} {{ %x }}
        def @repeat[A](%f: fn(A) -> A, %x: A, %n: int32) -> Chain[A] {{
            if (%n == 0) {{ End }} else {{ let %y = %f(%x); Link(%y, @repeat(%f, %y, %n - 1)) }}
        }}
        def @same[A](%x: A) -> A {{ %x }}
        def @unused(%x: {ROWS}, %w: {MATRIX}) {{ nn.dense(%x, %w) }}
        def @main(%x: {ROWS}) {{ (@repeat(@layer, %x, 2), @repeat(@same, 1, 1)) }}""")
    mod["layer"] = relayvm.Function([x], relayvm.tanh(relayvm.nn.dense(x, square)))
    exe = vm.compile(mod, tolerance=1e-3, samples=[X])
    assert sorted(bits(exe)) == [(16, None), (32, None)]
    second = run(exe, X)[0].fields[1].fields[0]
    found = error(second, np.tanh(np.tanh(X.astype(float) @ square.T) @ square.T))
    assert exe.stats["error"] == pytest.approx(found, abs=1e-6)


def test_the_prelude_and_a_long_list():
    prelude = Path(relayvm.__file__).with_name("ir").joinpath("prelude.rly").read_text()
    mod = relayvm.parse(f"""{prelude}
        def @main(%rows: List[Tensor[(1), float32]]) {{
            @map(@compose(@id, fn (%x: Tensor[(1), float32]) {{ exp(%x) }}), @rev(%rows))
        }}""")
    rows = list(normal(3000, 1))
    exe = vm.compile(mod, tolerance=1e-2, samples=[rows, []])
    assert error(run(exe, rows)[0], np.exp(rows[-1])) < 1e-6


def test_a_main_that_calls_itself():
    text = f"""def @main(%x: {ROWS}, %n: int32, %w: {MATRIX}) -> {ROWS} {{
        if (%n == 0) {{ %x }} else {{ @main(nn.dense(%x, %w), %n - 1, %w) }} }}"""
    square = weights(128, 128)
    exe = vm.compile(module(text), tolerance=1e-2, samples=[(X, 3, square)])
    assert bits(exe) == [(16, None)]
    assert error(run(exe, X, 2, square), X.astype(float) @ square.T @ square.T) < 1e-3


@pytest.mark.parametrize(("tolerance", "share"), [(1e-3, 0.54), (5e-2, 0.28)])
@pytest.mark.sample(1)
def test_what_shares_weights_shares_a_format(tolerance, share):
    table, ids = weights(256, 128), np.arange(40)
    body = "let %h = nn.dense(take(%t, %ids, axis=0), %t); nn.dense(%x, %t) * 0.001f + %h"
    mod = program(body, {"t": table}, ids="(40), int64", x="(40, 128), float32")
    exe = vm.compile(mod, tolerance=tolerance, samples=[(ids, X)], weight_bits=8)
    wanted = (table[ids] + X.astype(float) * 0.001) @ table.T
    assert len(bits(exe)) == 1 and exe.stats["constant_bytes"] < share * table.nbytes
    assert exe.stats["error"] == pytest.approx(error(run(exe, ids, X), wanted), abs=1e-6)


@pytest.mark.parametrize("opt_level", range(4))
@pytest.mark.sample(1)
def test_several_targets_at_every_level(opt_level):
    targets = [f"llvm -mtriple={FOREIGN}", "llvm"]
    exe = vm.compile(one_layer(), targets, opt_level=opt_level, tolerance=5e-2, samples=[X])
    assert len(exe.stats["targets"]) == 2 and bits(exe) == [(8, 8)]
    assert exe.stats["error"] == pytest.approx(error(run(exe, X), X @ A.T), abs=1e-6)
