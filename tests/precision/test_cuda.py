"""On a GPU, fewer bits mean tensor cores and smaller weights."""

import numpy as np
import pytest

from relayvm import vm
from relayvm.budget import search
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
    program,
    run,
    two_layers,
    two_layers_of,
    weights,
)

# Tensor cores keep 10 bits of each operand.
ON_A_GPU = FORMATS | {"16": ({"precision": 16}, 2e-3)}
in_every_format = pytest.mark.parametrize(("options", "bound"), ON_A_GPU.values(), ids=ON_A_GPU)


def check(exe, options, given_bytes, *inputs):
    width = options.get("weight_bits") or options["precision"]
    assert exe.stats["cpu_operators"] == ()
    assert exe.stats["constant_bytes"] < {16: 0.52, 8: 0.27, 4: 0.15}[width] * given_bytes
    arithmetic = "tf32 on tensor cores" if "precision" in options else "float32"
    assert f"{arithmetic}, {width}-bit weights" in formats(exe, *inputs)


@in_every_format
@pytest.mark.sample(2)
def test_products(gpu, options, bound):
    exe = gpu.compile(two_layers(), "-arch=sm_80", **options)
    check(exe, options, A.nbytes + B.nbytes, X)
    for rows in (1, 40):
        assert error(run(exe, X[:rows]), two_layers_of(X[:rows])) < bound


@in_every_format
@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.sample(1)
def test_convolutions(gpu, options, bound, window):
    mod, image, wanted, size = convolution_case(window)
    exe = gpu.compile(mod, "-arch=sm_80", **options)
    check(exe, options, size, image)
    assert error(run(exe, image), wanted) < bound


@pytest.mark.parametrize("flags", ["-arch=sm_80", pytest.param("", marks=pytest.mark.full)])
def test_attention(gpu, flags):
    exe = gpu.compile(attention(), flags, precision=16)
    for queries, keys, is_large in [(40, 131, True), (1, 50, False), (33, 5, False)]:
        inputs, wanted = attention_case(queries, keys)
        profile = vm.VirtualMachine(exe).profile(*inputs)
        calls = sum(each.calls for each in profile.kernels if "tensor cores" in each.format)
        assert calls == (2 if is_large else 0)
        assert error(profile.result, wanted) < (2e-3 if is_large else 1e-6)


@pytest.mark.full
def test_an_old_gpu_gets_small_weights_on_its_plain_cores(gpu):
    exe = gpu.compile(two_layers(), "-arch=sm_75", precision=16)
    assert formats(exe, X) == {"float32, 16-bit weights"}
    assert error(run(exe, X), two_layers_of(X)) < 1e-4


@pytest.mark.full
def test_a_tied_table(gpu):
    table, ids = weights(256, 128), np.arange(40)
    mod = program("nn.dense(take(%t, %ids, axis=0), %t)", {"t": table}, ids="(40), int64")
    for options, bound in ON_A_GPU.values():
        exe = gpu.compile(mod, "-arch=sm_80", **options)
        check(exe, options, table.nbytes, ids)
        assert error(run(exe, ids), table[ids].astype(float) @ table.T) < bound


@pytest.mark.full
def test_a_budget(gpu, monkeypatch):
    def load(image, **options):
        exe = vm.load(image, **options)
        if gpu.driver:
            gpu.driver.prepare(exe)
        return exe

    monkeypatch.setattr(search, "load", load)
    mod = program("nn.dense(%x, %a)", {"a": A}, x="(40, 128), float32")
    exe = gpu.compile(mod, "-arch=sm_80", tolerance=1e-2, samples=[X])
    assert bits(exe) == [(16, None)]
    assert exe.stats["error"] == pytest.approx(error(run(exe, X), X @ A.T), abs=1e-6)
