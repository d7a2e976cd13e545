"""Each member of the session, beside ONNX Runtime's."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import relayvm
from relayvm import vm
from tests.end_to_end import models
from tests.end_to_end.models import model_of

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def both(model, *args, **keywords):
    content = model.SerializeToString()
    return relayvm.InferenceSession(content, *args, **keywords), ort.InferenceSession(content)


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, dict):
        assert got == pytest.approx(want, abs=1e-6)
    elif want is not None and want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_alike(sessions, names, feed):
    assert_same(*(session.run(names, feed) for session in sessions))


def described(args):
    return [(arg.name, arg.type, arg.shape) for arg in args]


@pytest.fixture(scope="module")
def mixed():
    """Every kind of input and output."""
    model = model_of(
        """mixed (float[n, 3] x, float[3] shift, optional(float[2]) maybe, seq(float[k]) rows,
                  int64 step, bool[?] flags)
            => (float[?, ?] y, bool given, seq(float) again, int64 next, bool[m] flipped) {
            y = Add(x, shift)
            given = OptionalHasElement(maybe)
            again = Identity(rows)
            next = Add(step, step)
            flipped = Not(flags)
        }""",
        shift=np.float32([1, 2, 3]),
    )
    model.producer_name, model.doc_string, model.graph.doc_string = "a test", "größer", "inner"
    onnx.helper.set_model_props(model, {"labels": '["猫", "dog"]'})
    return both(model)


FEED = {"x": X, "rows": [X[0], X[1, :2]], "step": np.array(4), "flags": np.array([True])}


@pytest.mark.parametrize("member", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_inputs_and_outputs(mixed, member):
    ours, theirs = (described(getattr(session, member)()) for session in mixed)
    assert ours == theirs != []


def test_a_shape_is_the_callers_to_change(mixed):
    for session in mixed:
        session.get_inputs()[0].shape[0] = 1
        assert session.get_inputs()[0].shape == ["n", 3]


def test_metadata_and_providers(mixed):
    ours, theirs = mixed
    for name in (name for name in dir(theirs.get_modelmeta()) if name[0] != "_"):
        assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == theirs.get_providers()
    assert ours.get_provider_options() == theirs.get_provider_options()


@pytest.mark.parametrize("names", [None, [], ["again"], ("next", "y", "next")], ids=str)
def test_choosing_outputs(mixed, names):
    assert_alike(mixed, names, FEED | {"maybe": X[0, :2]})


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"maybe": None},
        {"shift": np.float32([7, 8, 9])},
        {"shift": None, "unused": None},
        {"x": [[1, 2, 3]]},
        {"x": X[::-1, ::-1]},
        {"x": X[:0]},
        {"x": ort.OrtValue.ortvalue_from_numpy(X)},
        {"step": np.array([4])},
    ],
    ids=lambda change: ",".join(change),
)
def test_the_feeds_that_it_accepts(mixed, change):
    for feed in (FEED | change, FEED | change, FEED):
        assert_alike(mixed, None, feed)


@pytest.mark.parametrize(
    ("names", "feed", "cause"),
    [
        (["z"], FEED, 'unknown output "z".*"y"'),
        ("flipped", FEED, r'in a list, as in \["flipped"\]'),
        (None, FEED | {"z": X}, 'unknown input "z"'),
        (None, {"x": X}, 'missing input "rows", "step", "flags"'),
        (None, FEED | {"x": X.astype(float)}, '"x".*float32.*float64'),
        (None, FEED | {"x": X.T}, '"x"'),
        (None, FEED | {"shift": X[0, :2]}, '"shift"'),
        (None, [X], "must be a dict"),
    ],
)
def test_the_calls_that_it_refuses(mixed, names, feed, cause):
    with pytest.raises(relayvm.InputError, match=cause) as ours:
        mixed[0].run(names, feed)
    with pytest.raises(Exception) as theirs:
        mixed[1].run(names, feed)
    assert isinstance(ours.value, ValueError) == isinstance(theirs.value, ValueError)


def test_old_models_list_weights_that_cannot_be_fed():
    model = model_of("g (float[3] x, float[3] w) => (float[3] y) { y = Add(x, w) }", w=X[0])
    model.ir_version, model.opset_import[0].version = 3, 8
    for session in both(model):
        assert session.get_overridable_initializers() == []
        with pytest.raises(Exception, match="w"):
            session.run(None, {"x": X[0], "w": X[1]})


def test_an_input_of_any_rank(tmp_path):
    model = model_of("g (float[] x) => (float[] y) { y = Softmax(x) }")
    onnx.save(model, path := tmp_path / "model.onnx")
    sessions = relayvm.InferenceSession(path), ort.InferenceSession(path)
    path.unlink()
    assert described(sessions[0].get_outputs()) == described(sessions[1].get_outputs())
    for x in (X, X[0], X.tolist()):
        assert_alike(sessions, None, {"x": x})


def test_an_output_that_declares_nothing():
    model = model_of("g (float[n, 3] x) => (y) { y = Transpose(x) }")
    ours, theirs = both(model)
    assert described(ours.get_outputs()) == described(theirs.get_outputs())


def classifier(labels, ending):
    """As scikit-learn's are exported: by an operator that knows the labels, or with a table."""
    has_text = isinstance(labels[0], str)
    element, listed = "string" if has_text else "int64", json.dumps(labels, ensure_ascii=False)
    own, keys = ("strings", "strings") if has_text else ("ints", "int64s")
    model = model_of(
        f"""g (float[n, 3] x) => ({element}[n] label, seq(map({element}, float)) chances) {{
            best, scores = ai.onnx.ml.LinearClassifier<classlabels_{own} = {listed},
                coefficients = [1., 0., 0., 0., 0., 0.4, -9., 1., 0.], intercepts = [0., 0., 0.],
                post_transform = "SOFTMAX">(x)
            chances = ai.onnx.ml.ZipMap<classlabels_{keys} = {listed}>(scores)
            {ending} }}""",
        table=np.array(labels, object if has_text else np.int64),
        flat=[-1],
    )
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


@pytest.mark.parametrize("labels", [["zebra", "猫", "ant"], [7, -1, 3]], ids=str)
@pytest.mark.parametrize(
    "ending",
    [
        "label = Identity(best)",
        """at = ArgMax<axis = 1>(scores)  found = ai.onnx.ml.ArrayFeatureExtractor(table, at)
           label = Reshape(found, flat)""",
    ],
    ids=["its own", "a table"],
)
def test_a_classifiers_labels(labels, ending):
    ours, theirs = sessions = both(model := classifier(labels, ending))
    assert described(ours.get_outputs()) == described(theirs.get_outputs())
    for x in (X, X[:1], np.vstack([X, X - 2])):
        assert_alike(sessions, None, {"x": x})
    assert relayvm.debug.check(model, [X]).agrees


def test_results_are_the_callers_own():
    model = model_of("g (float[3] x) => (float[3] y, float[3] w) { y = Identity(x) }", w=X[1])
    session, x = relayvm.InferenceSession(model.SerializeToString()), X[0].copy()
    for result in session.run(None, {"x": x}):
        result += 1
    assert_same(session.run(None, {"x": x}), [X[0], X[1]])


def test_options_of_either_kind():
    content, feed = models.encoder().SerializeToString(), models.encoder_inputs()
    theirs = ort.SessionOptions()
    theirs.intra_op_num_threads = 3
    theirs.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    for options in (theirs, relayvm.SessionOptions(intra_op_num_threads=3)):
        session = relayvm.InferenceSession(content, options, disabled_optimizers=[])
        models.assert_encoded(session.run(["pooled"], feed, ort.RunOptions())[0], feed)
        assert session._machine(()).threads == session.get_session_options().intra_op_num_threads
    theirs.enable_profiling = True
    with pytest.warns(UserWarning, match="enable_profiling"):
        relayvm.InferenceSession(content, theirs)
    limited = relayvm.InferenceSession(content, relayvm.SessionOptions(memory_limit=1000))
    with pytest.raises(relayvm.ExecutionError, match="memory"):
        limited.run(None, models.encoder_inputs(100, 100))


@pytest.mark.parametrize("delay", [0, 0.05])
def test_a_run_that_is_told_to_terminate(delay):
    feed = {"trips": np.array(2**62), "start": np.zeros(2, np.int64)}
    for session, cause in zip(both(models.counter()), ["cancelled", "terminate"], strict=True):
        options = ort.RunOptions()
        threading.Timer(delay, setattr, [options, "terminate", True]).start()
        with pytest.raises(Exception, match=cause):
            session.run(None, feed, options)
        assert session.run(None, feed | {"trips": np.array(3)})[0].tolist() == [3, 3]


def test_mistakes_in_the_constructor(tmp_path):
    content = models.encoder().SerializeToString()
    for arguments, cause in [
        ((models.encoder(),), "SerializeToString"),
        ((tmp_path,), "is a folder"),
        ((content, ["CPUExecutionProvider"]), "providers="),
        ((content, None, "CPUExecutionProvider"), "must be a list"),
        ((content, None, ["CPUExecutionProvider"], [{}, {}]), "one dictionary for each"),
        ((content, relayvm.SessionOptions(precision=7)), "precision is"),
    ]:
        with pytest.raises(relayvm.InputError, match=cause):
            relayvm.InferenceSession(*arguments)
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        relayvm.InferenceSession(tmp_path / "absent.onnx")


def test_a_gpu_that_is_not_there_leaves_the_cpu():
    providers = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99})]
    with pytest.warns(UserWarning, match="cannot use CUDAExecutionProvider"):
        sessions = both(models.encoder(), providers=providers)
    assert sessions[0].get_providers() == ["CPUExecutionProvider"]
    assert_alike(sessions, None, models.encoder_inputs())


@pytest.mark.full
def test_the_cuda_provider(gpu, monkeypatch):
    def load_and_prepare(content, load=vm.load):
        exe = load(content)
        if gpu.driver:
            gpu.driver.prepare(exe)
        return exe

    monkeypatch.setattr(vm, "load", load_and_prepare)
    sessions = both(models.encoder(), providers=["CUDAExecutionProvider"])
    assert sessions[0].get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    assert sessions[0]._machine(())._exe.source
    assert_alike(sessions, None, models.encoder_inputs())


def test_threads_share_a_session(mixed):
    def run(number):
        return mixed[0].run(["y"], FEED | {"shift": X[0] * number})[0]

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(run, range(16))), [X + X[0] * n for n in range(16)])


def test_io_binding():
    feed, found = models.encoder_inputs(), []
    for session in both(models.encoder()):
        mask, pooled = feed["mask"].copy(), np.zeros((2, 4), np.float32)
        binding = session.io_binding()
        binding.bind_cpu_input("ids", feed["ids"])
        binding.bind_ortvalue_input("bias", ort.OrtValue.ortvalue_from_numpy(feed["bias"]))
        binding.bind_input("mask", "cpu", 0, onnx.TensorProto.FLOAT, mask.shape, mask.ctypes.data)
        binding.bind_output("vectors")
        binding.bind_output("pooled", "cpu", 0, np.float32, pooled.shape, pooled.ctypes.data)
        mask *= 2
        session.run_with_iobinding(binding)
        found.append([pooled, binding.get_outputs()[0].numpy(), *binding.copy_outputs_to_cpu()])
        binding.bind_output("pooled", "cpu", 0, np.float32, (1, 4), pooled.ctypes.data)
        with pytest.raises(Exception, match=r"1, ?4"):
            session.run_with_iobinding(binding)
    assert_same(*found)


def test_a_bound_output_can_be_fed_again():
    feed, found = {"trips": np.array(3), "start": np.array([1, 2])}, []
    for session in both(models.counter()):
        binding = session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(session.get_outputs()[0].name)
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("start", last := binding.get_outputs()[0])
        found.append(session.run(None, feed | {"start": last}))
        session.run_with_iobinding(binding)
        found[-1] += binding.copy_outputs_to_cpu()
    assert_same(*found)


def test_a_null_pointer_is_not_bound():
    binding = relayvm.InferenceSession(models.counter().SerializeToString()).io_binding()
    with pytest.raises(relayvm.InputError, match="buffer_ptr is 0"):
        binding.bind_input("start", "cpu", 0, np.int64, [2], 0)


def test_replacing_onnx_runtime_reaches_modules_that_have_imported_it():
    script = """if True:
        from onnxruntime import InferenceSession
        import onnxruntime, relayvm
        relayvm.replace_onnxruntime()
        from onnxruntime import IOBinding
        assert InferenceSession is onnxruntime.InferenceSession is relayvm.InferenceSession
        print(IOBinding.__module__)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith("relayvm")


@pytest.mark.parametrize("names", [None, ["pooled"]])
@pytest.mark.parametrize("model", [models.encoder, models.counter, None])
def test_a_machine_points_to_the_session(model, names):
    exe = models.compiled(model() if model else model_of("g (float x) => (float y) { y = Neg(x) }"))
    with pytest.raises(relayvm.InputError, match=r"relayvm\.InferenceSession"):
        vm.VirtualMachine(exe).run(names, {"x": X})
