"""Scripts in the manner of TVM's tutorials, run as a user would run them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from tests.frontend.oracle import onnxruntime
from tests.manual.reader import ROOT

SCRIPTS = Path(__file__).parent / "scripts"


def python(folder, *arguments):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def output_of(script, folder, *arguments):
    done = python(folder, "-m", "relayvm.compat", SCRIPTS / script, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_import_and_build(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 19]>
        classify (float[batch, 3, 8, 8] image) => (float[batch, 5] scores) {
            features = Conv<pads = [1, 1, 1, 1]>(image, filters, bias)
            active = Relu(features)
            pooled = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(active)
            flat = Flatten(pooled)
            scores = MatMul(flat, matrix)
        }""")
    random = np.random.default_rng(0)
    for name, shape in {"filters": (4, 3, 3, 3), "bias": (4,), "matrix": (16, 5)}.items():
        weight = random.normal(size=shape).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    image = random.normal(size=(1, 3, 8, 8)).astype("float32")
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "image.npy", image)

    printed = output_of("import_and_build.py", tmp_path, "model.onnx", "image.npy")
    [expected] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": image})
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, rtol=1e-5, atol=1e-4)
    assert printed == f"class {expected.argmax()}, from 3 timings\n"


def test_save_and_serve(tmp_path):
    assert output_of("save_and_serve.py", tmp_path) == "2 steps\n7 steps\n"


def test_custom_pass(tmp_path):
    assert output_of("custom_pass.py", tmp_path) == "nn.dense nn.relu layer\n"


def test_a_real_tvm_is_shadowed_only_on_request(tmp_path):
    (tmp_path / "tvm.py").write_text("is_real = True")
    script = """if True:
        import relayvm.compat.tvm, tvm
        print(tvm.is_real)
        relayvm.compat.install()"""
    done = python(tmp_path, "-c", script)
    assert done.stdout == "True\n"
    assert "UnsupportedError: another tvm is imported already" in done.stderr


def test_a_script_that_only_runs_a_library_imports_no_compiler(tmp_path):
    script = """if True:
        import sys, relayvm.compat
        relayvm.compat.install()
        import tvm.contrib.graph_executor as executor, tvm
        executor.GraphModule, tvm.runtime.load_module
        print("llvmlite" in sys.modules, "relayvm.ir" in sys.modules)
        from tvm.autotvm.tuner import XGBTuner"""
    done = python(tmp_path, "-c", script)
    assert done.stdout == "False False\n"
    assert "relayvm has no tvm.autotvm.tuner. Nothing needs tuning" in done.stderr
