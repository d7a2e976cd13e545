"""`check` finds a converter that has been made wrong, in each front end."""

from contextlib import contextmanager

import numpy as np
import onnx
import pytest

import relayvm
from relayvm import debug
from relayvm.frontend.onnx import registry as onnx_registry
from tests.end_to_end import models
from tests.end_to_end.models import model_of

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
W = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)

# Each takes the converter's result and its first operand.
FAULTS = {
    "a little off": lambda result, x: result * 1.01,
    "does nothing": lambda result, x: x,
}


@contextmanager
def wrong(converter, fault=FAULTS["a little off"]):
    right = converter.function

    def faulty(*args, **attributes):
        return fault(
            right(*args, **attributes), next(x for x in args if isinstance(x, relayvm.Expr))
        )

    converter.function = faulty
    try:
        yield
    finally:
        converter.function = right


def onnx_converter(name):
    return onnx_registry.all_converters()["", name][-1]


def assert_found(source, inputs, planted, *names, **options):
    """It agrees as it is, and with the fault parts at a node whose names end so."""
    assert (found := debug.check(source, inputs, opt_level=1, **options)).agrees, found
    with planted:
        found = debug.check(source, inputs, opt_level=1, **options)
    assert (found.cause, len(found.nodes)) == ("node", len(names)), found
    assert all(map(str.endswith, found.nodes, names)) and found.name == found.nodes[0], found
    return str(found)


def layers():
    return model_of(
        """layers (float[n, 4] x) => (float[n, 4] y) {
            turned = Neg(w)
            mixed = MatMul(x, turned)
            bent = Tanh(mixed)
            again = Tanh(bent)
            y = Add(again, x)
        }""",
        w=W,
    )


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("operator", "node"), [("Tanh", "bent"), ("Neg", "turned"), ("Add", "y")])
def test_onnx(operator, node, fault):
    """The weight's node is folded away, and one that does nothing leaves no step behind."""
    planted = wrong(onnx_converter(operator), FAULTS[fault])
    text = assert_found(layers(), {"x": X}, planted, node)
    assert text.startswith(f'relayvm and ONNX Runtime part at node "{node}" ({operator}).')
    assert 'In the output "y", it changes' in text


def test_the_interpreter_alone_does_not_see_it():
    with wrong(onnx_converter("Tanh")):
        assert debug.compare(relayvm.import_model(layers()), [X]).agrees


def test_a_wrong_shape_and_a_failure():
    model = model_of(
        "g (float[n, 4] x, int64[k] at) => (y) { rows = Gather(x, at) y = Tanh(rows) }"
    )
    for fault, symptom in [
        (lambda result, x: x, r"float32[3, 4] instead of float32[2, 4]"),
        (lambda result, x: relayvm.take(x, relayvm.const([9]), 0, mode="raise"), "it fails, but"),
    ]:
        planted = wrong(onnx_converter("Gather"), fault)
        assert symptom in assert_found(model, [X, [2, 0]], planted, "rows")


def test_rounding_that_a_node_magnifies_is_not_blamed_on_it():
    model = model_of(
        """g (float[n, 4] x) => (y) {
            soft = Erf(x)  wide = Mul(soft, large)  wave = Sin(wide)  y = Neg(wave) }""",
        large=np.float32(1e5),
    )
    with wrong(onnx_converter("Erf"), lambda result, x: result * 1.000001):
        assert "magnifies rounding" in str(debug.check(model, [X]))
        with wrong(onnx_converter("Neg")):
            assert debug.check(model, [X]).name == "y"


def test_rounding_in_the_least_probabilities_is_no_fault():
    model = model_of(
        "g (float[n, 4] x) => (y) { soft = Erf(x)  wide = Mul(soft, large)  y = Softmax(wide) }",
        large=np.float32(30),
    )
    x = np.float32([[2, -1, -1, -1]])
    with wrong(onnx_converter("Erf"), lambda result, x: result * 1.00002):
        found = debug.check(model, [x])
    assert found.agrees and "Rounding shows in smaller ones" in str(found)
    with wrong(onnx_converter("Erf")):
        assert debug.check(model, [x]).name == "soft"


CONTROL = {
    "trip 2": """y = Loop(three, "", x) <
        body = b (int64 i, bool go, float[n, 4] v) => (bool on, u) {
        on = Identity(go)  at = Cast<to = 1>(i)  late = Sub(at, one)  bent = Relu(late)
        turned = MatMul(v, w)  u = Add(turned, bent) }>""",
    "trip 1": """y = Scan(one, x) <num_scan_inputs = 1, scan_input_directions = [1],
        body = b (float v, float[4] row) => (float u) {
        first = ReduceMax<keepdims = 0>(row)  low = Sub(one, first)  bent = Relu(low)
        u = Add(v, bent) }>""",
    "the else_branch": """top = ReduceMax<keepdims = 0>(x)  is_low = Less(top, one)
        y = If(is_low) <then_branch = a () => (t) { t = Relu(x) },
        else_branch = b () => (e) { m = MatMul(x, w)  bent = Relu(m)  e = Neg(bent) }>""",
}


@pytest.mark.parametrize("when", CONTROL)
def test_inside_control_flow(when):
    weights = {"w": W, "one": np.float32(1), "three": np.int64(3)}
    model = model_of(f"g (float[n, 4] x) => (y) {{ {CONTROL[when]} }}", **weights)
    text = assert_found(model, [X], wrong(onnx_converter("Relu")), "bent", "y")
    assert f'"bent" (Relu), in {when} of "y"' in text


def test_inside_a_function():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18, "own" : 1]>
        g (float[n, 4] x) => (y) { y = own.Layer(x) }
        <domain: "own", opset_import: ["" : 18]>
        Layer (a) => (b) { bent = Tanh(a) b = Neg(bent) }""")
    with wrong(onnx_converter("Tanh")):
        assert '(Tanh), in the function of "y" (own.Layer)' in str(debug.check(model, [X]))


def test_the_options_of_importing_and_external_data(tmp_path):
    """The data is behind a link, as in a Hugging Face cache."""
    model, path = models.encoder(), tmp_path / "snapshot" / "model.onnx"
    path.parent.mkdir()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=100)
    (data := path.with_name("data")).symlink_to(data.replace(tmp_path / "blob"))
    options = {"outputs": "vectors", "shape": {"ids": ("batch", None)}}
    planted = wrong(onnx_converter("Gather"))
    assert_found(path, {"ids": [[1], [2]]}, planted, "word_embeddings", **options)


def test_a_fault_of_the_compiler_is_passed_on_to_compare(monkeypatch):
    from relayvm.compiler.kernels import elementary

    monkeypatch.setitem(elementary.FUNCTIONS["float32"], "tanh", lambda x: x * 0.5)
    found = debug.check(layers(), [X])
    assert found.cause == "kernel" and "bent" in found.nodes, found


def test_failures_and_mistakes(tmp_path):
    feed = models.encoder_inputs()
    assert "both fail" in str(debug.check(models.encoder(), feed | {"ids": feed["ids"] + 100}))
    noisy = model_of("g (float[n, 4] x) => (y) { noise = RandomNormalLike(x)  y = Add(x, noise) }")
    with pytest.raises(relayvm.UnsupportedError, match='"noise" draws random numbers'):
        debug.check(noisy, [X])
    (tmp_path / "model.rly").write_text("def @main() { 1 }")
    for source, inputs, cause in [
        (layers(), {"z": X}, 'unknown input "z"'),
        (relayvm.import_model(layers()), [X], "not a module"),
        (tmp_path / "model.rly", [], "no other framework"),
    ]:
        with pytest.raises(relayvm.InputError, match=cause):
            debug.check(source, inputs)


def torch_converter(name):
    from relayvm.frontend.torch.registry import all_converters

    return all_converters()[f"aten::{name}"]


@pytest.fixture
def network():
    import torch

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())

        def forward(self, x, scale=1):
            best = self.layers(x).topk(2).values
            return {"best": best.reshape(x.shape[0] * 2) * scale, "none": None, "x": x + 1}

    torch.manual_seed(0)
    return Network().eval()


def test_an_exported_program(network, tmp_path):
    import torch

    free = {"x": {0: torch.export.Dim("n")}}
    program = torch.export.export(network, (torch.ones(5, 4),), dynamic_shapes=free)
    torch.export.save(program, tmp_path / "model.pt2")
    planted = wrong(torch_converter("tanh"), FAULTS["does nothing"])
    text = assert_found(tmp_path / "model.pt2", {"x": X}, planted, "layers.1/tanh")
    assert text.startswith('relayvm and PyTorch part at node "layers.1/tanh" (aten::tanh).')


@pytest.mark.full
@pytest.mark.parametrize("inputs", [[X, 2], {"x": X[:1], "scale": 3}], ids=["in order", "named"])
def test_a_torch_module(network, inputs):
    assert_found(network, inputs, wrong(torch_converter("tanh")), "tanh")


@pytest.mark.full
def test_a_module_that_changes_its_buffers_is_left_as_it_was():
    import torch

    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(4))

        def forward(self, x):
            self.total += x.tanh().sum(0)
            return self.total * 2

    assert_found(module := Total(), [X + 1], wrong(torch_converter("tanh")), "tanh")
    assert module.total.tolist() == [1] * 4


@pytest.mark.full
def test_a_hugging_face_folder(tmp_path):
    from tests.frontend.test_locating import FAMILIES, saved

    saved(family := "BertForSequenceClassification", tmp_path)
    assert_found(tmp_path, FAMILIES[family][1], wrong(torch_converter("tanh")), "activation/tanh")


def tensorflow_converter(name):
    from relayvm.frontend.tensorflow.registry import all_converters

    return all_converters()[name]


def as_function(folder):
    import tensorflow as tf

    weight = tf.Variable(W)

    @tf.function(input_signature=[tf.TensorSpec([None, 4]), tf.TensorSpec([])])
    def layer(x, a):
        return {"y": tf.tanh(x @ weight, name="bent") * a, "a": -a}

    layer.weight = weight
    return layer, {"x": X, "a": 3.0}


def as_saved_model(folder):
    import tensorflow as tf

    (function, inputs), module = as_function(folder), tf.Module()
    module.weight = function.weight
    tf.saved_model.save(module, str(folder), {"serving_default": function})
    return folder, inputs


def as_keras_file(folder):
    import keras

    dense = keras.layers.Dense(4, "tanh", kernel_initializer="identity")
    keras.Sequential([keras.Input([4]), dense, keras.layers.Softmax()]).save(folder / "m.keras")
    return folder / "m.keras", [X]


def as_frozen_graph(folder):
    """With the loops and branches of TensorFlow 1 before the fault."""
    import tensorflow as tf

    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder("float32", [None, 4], "x")
            _, y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y @ W), (0, x))
            y = tf.cond(tf.reduce_max(y) > 0, lambda: y / 9, lambda: -y)
            tf.negative(tf.tanh(y, name="bent"), name="y")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "model.pb", [X]


@pytest.mark.sample(2)
@pytest.mark.parametrize("form", [as_function, as_saved_model, as_keras_file, as_frozen_graph])
def test_tensorflow(form, tmp_path):
    node = "Tanh" if form is as_keras_file else "bent"
    text = assert_found(*form(tmp_path), wrong(tensorflow_converter("Tanh")), node)
    assert text.startswith("relayvm and TensorFlow part at node") and "(Tanh)" in text


@pytest.mark.full
def test_complex_numbers_in_tensorflow_and_pytorch():
    import tensorflow as tf
    import torch

    class Spectrum(torch.nn.Module):
        def forward(self, z):
            return torch.fft.fft(z).real.tanh(), z * z

    @tf.function(input_signature=[tf.TensorSpec([None, 2], "complex64")])
    def spectrum(z):
        return tf.tanh(tf.math.real(tf.signal.fft(z))), z * z

    pairs = X.reshape(3, 2, 2)
    assert_found(spectrum, [pairs], wrong(tensorflow_converter("Tanh")), "Tanh")
    z = torch.view_as_complex(torch.from_numpy(pairs))
    assert_found(Spectrum(), [z], wrong(torch_converter("tanh")), "tanh")


@pytest.mark.full
def test_a_tensorflow_loop_is_named_for_what_is_inside():
    import keras

    model = keras.Sequential([keras.Input([None, 4]), keras.layers.GRU(3, return_sequences=True)])
    assert_found(model, [X[None]], wrong(tensorflow_converter("Tanh")), "while")
