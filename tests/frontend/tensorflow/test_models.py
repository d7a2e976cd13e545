"""Whole models agree with TensorFlow at three shapes, from one file, in a process without it."""

import subprocess
import sys

import numpy as np
import pytest

import relayvm
from benchmarks.tensorflow_models import MODELS
from benchmarks.turns import relative_error
from relayvm import vm
from tests.frontend.tensorflow.oracle import expected, tf

LARGE = ("resnet50", "mobilenet_v3", "efficientnet_b0")
SCRIPT = """if True:
    import sys, numpy as np
    from relayvm import vm
    machine = vm.VirtualMachine(vm.load("model.rvm"))
    for case in range(3):
        results = machine.run(*np.load(f"in{case}.npz").values())
        np.savez(f"out{case}.npz", *(results if isinstance(results, tuple) else [results]))
    assert not {"tensorflow", "keras", "llvmlite"} & set(sys.modules)"""


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name in LARGE)) for name in MODELS]
)
def test_model(name, tmp_path):
    model = MODELS[name]()
    exe = vm.compile(relayvm.import_model(model.source))
    exe.save(tmp_path / "model.rvm")
    for case, feed in enumerate(model.feeds):
        np.savez(tmp_path / f"in{case}.npz", *feed)
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
    function = tf.function(model.function, input_signature=model.specs, autograph=False)
    for case, feed in enumerate(model.feeds):
        pairs = zip(
            np.load(tmp_path / f"out{case}.npz").values(), expected(function, feed), strict=True
        )
        for got, want in pairs:
            assert relative_error(got, want) < 1e-4
            if name in LARGE and len(want) > 1:  # The activations are alive.
                assert relative_error(want[0], want[1]) > 0.01

    # Every product with a weight runs on packed panels, as it does when it comes from ONNX.
    kernels = vm.VirtualMachine(exe).profile(*model.feeds[1]).kernels
    plain = [
        k.name
        for k in kernels
        if "matmul" in k.name.replace("packed_matmul", "") or "dense" in k.name
    ]
    assert all("softmax" in kernel for kernel in plain)
