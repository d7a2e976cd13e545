"""Weights that come in ONNX Runtime's options, beside what it makes of them."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import relayvm
from relayvm.errors import CancelledError
from tests.end_to_end.models import model_of

X, W = np.float32([1, 2, 3]), np.float32([4, 5, 6])
SCALING = "g (float[3] x) => (float[3] y) { y = Mul(x, w) }"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAYVM_CACHE_DIR", str(tmp_path / "cache"))


def assert_both_give(want, source, options=None, run_options=None):
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    for kind in (relayvm.InferenceSession, ort.InferenceSession):
        [y] = kind(source, options).run(None, {"x": X}, run_options)
        np.testing.assert_array_equal(y, want, strict=True)


def adding(value):
    options = ort.SessionOptions()
    options.add_initializer("w", value)
    return options


def test_each_session_has_its_own_added_initializer():
    model = model_of(SCALING, w=W)
    for w in (W + 1, W + 2):
        value = ort.OrtValue.ortvalue_from_numpy(w)
        assert_both_give(X * w, model, adding(value))
    assert_both_give(X * W, model, ort.SessionOptions())


def test_options_that_forbid_its_cpu_provider_are_still_read():
    options = adding(value := ort.OrtValue.ortvalue_from_numpy(X))
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = relayvm.InferenceSession(model_of(SCALING, w=W).SerializeToString(), options)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X * value.numpy())


def test_an_added_initializer_of_a_subgraph():
    model = model_of(
        """g (float[3] x) => (float[3] y) {
            least = ReduceMin<keepdims = 0>(x)
            holds = Cast<to = 9>(least)
            y = If(holds) <
                then_branch = a () => (float[3] z) <float[3] w = {4, 5, 6}> { z = Mul(x, w) },
                else_branch = b () => (float[3] z) { z = Neg(x) }> }"""
    )
    value = ort.OrtValue.ortvalue_from_numpy(X)
    assert_both_give(X * X, model, adding(value))


def test_an_added_initializer_for_a_sparse_one():
    model = model_of(SCALING)
    parts = onnx.numpy_helper.from_array(W[:1], "w"), onnx.numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [3]))
    value = ort.OrtValue.ortvalue_from_numpy(X)
    assert_both_give(X * X, model, adding(value))


def test_external_data_is_replaced_or_the_options_are_refused(tmp_path):
    path, value = tmp_path / "model.onnx", ort.OrtValue.ortvalue_from_numpy(X)
    onnx.save(
        model_of(SCALING, w=W), path, save_as_external_data=True, location="data", size_threshold=0
    )
    assert_both_give(X * W, path, ort.SessionOptions())
    assert_both_give(X * X, path, adding(value))
    tensors, files, content = ort.SessionOptions(), ort.SessionOptions(), X.tobytes()
    tensors.add_external_initializers(["w"], [value])
    files.add_external_initializers_from_files_in_memory(["data"], [content], [len(content)])
    for options in (tensors, files):
        with pytest.raises(relayvm.UnsupportedError, match="add_external_initializers"):
            relayvm.InferenceSession(path, options)


def test_reading_the_options_writes_and_prints_nothing(tmp_path, capfd):
    options, kept = ort.SessionOptions(), tmp_path / "optimised.onnx"
    kept.write_text("mine")
    options.optimized_model_filepath = str(kept)
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    path = tmp_path / "model.onnx"
    onnx.save(model_of(SCALING, w=W), path, save_as_external_data=True, size_threshold=0)
    with pytest.warns(UserWarning, match="writes no file"):
        relayvm.InferenceSession(path, options)
    assert kept.read_text() == "mine" and not list(tmp_path.glob("profile*"))
    assert options.optimized_model_filepath == str(kept) and options.enable_profiling
    assert capfd.readouterr() == ("", "")


def test_an_active_adapter(tmp_path):
    model = model_of("g (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }", w=W)
    stored, value = ort.AdapterFormat(), ort.OrtValue.ortvalue_from_numpy(X)
    stored.set_parameters({"w": value})
    stored.export_adapter(path := str(tmp_path / "lora.onnx_adapter"))
    adapter, options = ort.LoraAdapter(), ort.RunOptions()
    adapter.Load(path)
    assert_both_give(X * W, model, run_options=options)
    options.add_active_adapter(adapter)
    assert_both_give(X * X, model, run_options=options)
    options.terminate = True
    with pytest.raises(CancelledError, match="cancelled"):
        relayvm.InferenceSession(model.SerializeToString()).run(None, {"x": X}, options)
