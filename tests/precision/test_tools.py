"""The debugging tools and the ONNX backend show and run what `vm.compile` would."""

import numpy as np
import pytest

import relayvm
from relayvm import debug, onnx_backend, vm
from relayvm.compiler.layout import products
from tests.frontend.oracle import model_of, reference
from tests.precision.models import FORMATS, A, X, bits, error, normal, program, two_layers, weights


def one_layer():
    return program("nn.dense(%x, %a)", {"a": A}, x="(40, 128), float32")


@pytest.mark.parametrize("options", [x for x, _ in FORMATS.values()], ids=FORMATS)
@pytest.mark.sample(2)
def test_the_tools_follow_the_options(options):
    mod = one_layer()
    profile = vm.VirtualMachine(vm.compile(mod, **options)).profile(X)
    ran = {(kernel.name, kernel.format) for kernel in profile.kernels}
    assert {(kernel.name, kernel.format) for kernel in debug.kernels(mod, **options)} == ran
    assert {(kernel.name, kernel.format) for kernel in debug.kernels(mod)} != ran
    assert all(name in str(debug.plan(mod, **options)) for name, _ in ran)
    assert debug.passes(mod, **options)["ReducePrecision"].changed
    assert debug.kernel(mod, 0, **options).name in dict(ran)
    assert "digraph" in debug.draw(mod, profile=profile, **options).dot
    found = debug.compare(mod, [X], **options)
    assert found.agrees and "Against the model with all its bits, the largest error" in str(found)


def test_the_tools_follow_a_budget():
    mod = one_layer()
    exe = vm.compile(mod, tolerance=1e-3, samples=[X])
    assert [kernel.format for kernel in debug.kernels(mod, like=exe)] == ["int16"]
    assert debug.compare(mod, [X], like=exe).agrees
    assert not debug.compare(mod, [X], like=exe, tolerance=1e-7).agrees
    for other, options, message in [
        (two_layers(), {"like": exe}, "a model of 1 layer,"),
        (mod, {"like": exe, "precision": 8}, "leave out precision"),
        (mod, {"like": "model.rvm"}, "is an Executable"),
        (mod, {"precision": 12}, "precision is"),
    ]:
        with pytest.raises(relayvm.InputError, match=message):
            debug.passes(other, **options)


def test_a_fault_is_told_from_the_loss_of_bits(monkeypatch):
    right = products.in_16_bits
    monkeypatch.setattr(products, "in_16_bits", lambda values, *rest: right(values * 1.1, *rest))
    found = debug.compare(one_layer(), [X], precision=16)
    assert (found.cause, found.name) == ("pass", "AlterOpLayout")


def test_the_onnx_backend_takes_samples_as_it_takes_inputs():
    model = model_of("g (float[] x) => (float[] y) { y = MatMul(x, w) }", w=A.T)
    prepared = onnx_backend.prepare(model, tolerance=1e-3, samples=iter([[X], {"x": X[:9]}]))
    assert 1e-5 < error(prepared.run([X])[0], X.astype(float) @ A.T) < 1e-3
    with pytest.raises(relayvm.InputError, match="no sample has inputs of the ranks"):
        prepared.run([X[None]])


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize(
    "options", [{"precision": 16}, {"tolerance": 1e-3}, {"precision": 8}], ids=str
)
@pytest.mark.sample(2)
def test_recurrent_layers_run_rounded(kind, gates, batch, options):
    model = model_of(
        "g (float[T, N, 128] x) => (float[T, 1, N, 128] y)"
        f"{{ y = {kind}<hidden_size=128>(x, w, r) }}",
        **{name: weights(gates * 128, 128, seed=n)[None] for n, name in enumerate("wr")},
    )
    x = normal(6, batch, 128)
    samples = {"samples": [x]} if "tolerance" in options else {}
    exe = vm.compile(relayvm.import_model(model), **options, **samples)
    profile, is_bytes = vm.VirtualMachine(exe).profile(x), options.get("precision") == 8
    rounded = sum(kernel.flops for kernel in profile.kernels if kernel.format.startswith("int"))
    work = 2 * 2 * gates * 128 * x.size
    assert rounded >= work
    # A budget may find that a layer bears bytes.
    assert max(precision for precision, _ in bits(exe)) == (8 if is_bytes else 16)
    wanted = reference(model, {"x": x})[0].astype(np.float64)
    assert error(profile.result, wanted) < (2e-2 if is_bytes else 1e-3)
