"""Each form of a model, its names, and what is refused."""

import gc
import shutil

import numpy as np
import pytest

import relayvm
from relayvm import cli, vm
from tests.frontend.tensorflow.oracle import assert_same, normal, outputs, tf

keras, v1 = tf.keras, tf.compat.v1
X, W = normal(2, 3), normal(3, 3)
ROWS = tf.TensorSpec([None, 3], name="rows")


def compiled(source, *args, **options):
    exe = vm.compile(relayvm.import_model(source, *args, **options))
    names = [[port.name for port in ports] for ports in (exe.inputs, exe.outputs)]
    return lambda *args, **inputs: outputs(vm.VirtualMachine(exe).run(*args, **inputs)), *names


def test_a_function_keeps_its_names_and_freezes_what_it_captures():
    variable, captured = tf.Variable(W), tf.constant(normal(300, 3))

    def function(pair, scale):
        product = pair["b"] @ variable * scale
        return {"z": product, "a": [pair["a"] + captured[7], None]}

    pair = {"b": ROWS, "a": tf.TensorSpec([3], name="offset")}
    concrete = tf.function(function).get_concrete_function(pair, 2.0)
    run, inputs, results = compiled(concrete)
    variable.assign(W * 0)
    assert (inputs, results) == (["offset", "rows"], ["a.0", "z"])
    assert_same(run(rows=X, offset=X[0]), [X[0] + captured[7].numpy(), X @ W * 2])


def test_a_function_needs_a_signature_and_ranks():
    with pytest.raises(relayvm.InputError, match="get_concrete_function"):
        relayvm.import_model(tf.function(lambda x: x))
    function = tf.function(lambda x: -x, input_signature=[tf.TensorSpec(None)])
    with pytest.raises(relayvm.UnsupportedError, match=r'"x".*shape='):
        relayvm.import_model(function)
    assert_same(compiled(function, {"x": ["n", 3]})[0](X), [-X])


class Two(tf.Module):
    def __init__(self):
        self.weight, self.bias = tf.Variable(W), tf.Variable(X[0])

    @tf.function(input_signature=[ROWS])
    def product(self, rows):
        return {"y": rows @ self.weight, "x": rows}

    @tf.function(input_signature=[ROWS])
    def total(self, rows):
        return rows + self.bias

    @tf.function(input_signature=[ROWS])
    def learn(self, rows):
        self.bias.assign_add(rows[0])
        return rows


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("saved model"), Two()
    names = ("product", "total", "learn")
    tf.saved_model.save(model, folder, {name: getattr(model, name) for name in names})
    return folder


def test_a_saved_model_gives_the_chosen_signature(saved):
    run, inputs, results = compiled(saved, signature="product")
    assert (inputs, results) == (["rows"], ["x", "y"])
    assert_same(run(X), [X, X @ W])
    assert_same(compiled(saved / "saved_model.pb", signature="total")[0](X), [X + X[0]])
    loaded = tf.saved_model.load(saved)
    assert_same(compiled(loaded.signatures["total"])[0](X), [X + X[0]])
    with pytest.raises(relayvm.InputError, match='one of "learn", "product", "total"'):
        relayvm.import_model(saved)
    with pytest.raises(relayvm.InputError, match="signatures"):
        relayvm.import_model(loaded)


def test_a_graph_that_changes_its_variables_is_refused(saved):
    model = Two()
    for source, options in ((saved, {"signature": "learn"}), (model.learn, {})):
        with pytest.raises(relayvm.UnsupportedError, match=r"changes its variables.*AssignAdd"):
            relayvm.import_model(source, **options)


def test_the_command_line(saved, tmp_path):
    output = tmp_path / "model.rvm"
    assert cli.main(["compile", str(saved), "--signature", "total", "-o", str(output)]) == 0
    assert_same(outputs(vm.VirtualMachine(vm.load(output)).run(X)), [X + X[0]])


def test_damaged_files_get_clear_errors(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "copy")
    shutil.rmtree(folder / "variables")
    with pytest.raises(relayvm.ParseError, match="cannot read the variables"):
        relayvm.import_model(folder, signature="total")
    with pytest.raises(relayvm.InputError, match="not a SavedModel"):
        relayvm.import_model(tmp_path)
    for name in ("graph.pb", "graph.pbtxt", "model.keras", "copy/saved_model.pb"):
        for content in (b"", b"\xff\x01 not a model"):
            (tmp_path / name).write_bytes(content)
            with pytest.raises(relayvm.ParseError):
                relayvm.import_model(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        relayvm.import_model(tmp_path / "missing.pb")


def test_a_saved_model_of_tensorflow_1_is_read_without_running_its_initialiser(tmp_path):
    witness = tmp_path / "written"
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3])
        old = v1.get_variable("old", initializer=W, use_resource=False)
        parted = v1.get_variable("parted", [3, 3], partitioner=v1.fixed_size_partitioner(2))
        y = x @ old @ tf.convert_to_tensor(parted)
        session.run(v1.global_variables_initializer())
        want = session.run(y, {x: X})
        write = tf.io.write_file(str(witness), "ran")
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y}, write)
    assert_same(compiled(tmp_path / "m")[0](x=X), [want])
    assert not witness.exists()


@pytest.fixture
def frozen():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        v1.placeholder(tf.string, None, "unused")
        scale = v1.placeholder_with_default(2.0, [], "scale")
        tf.identity(tf.matmul(x, W, name="hidden") * scale, name="y")
    return graph.as_graph_def()


def test_a_frozen_graph(frozen, tmp_path):
    (tmp_path / "g.pb").write_bytes(frozen.SerializeToString())
    (tmp_path / "g.pbtxt").write_text(str(frozen), "utf-8-sig", newline="\r\n")
    for source in (frozen, tmp_path / "g.pb", tmp_path / "g.pbtxt"):
        run, inputs, results = compiled(source)
        assert (inputs, results) == (["x"], ["y"])
        assert_same(run(X), [X @ W * 2])
    assert_same(compiled(frozen, {"scale": []})[0](X, 3.0), [X @ W * 3])
    module, params = relayvm.frontend.from_tensorflow(frozen, "NCHW", {"x": (2, 3)}, ["hidden"])
    assert_same(outputs(vm.VirtualMachine(vm.compile(module, params=params)).run(X)), [X @ W])
    with pytest.raises(relayvm.ParseError, match='no node "z"'):
        relayvm.import_model(frozen, outputs=["z"])


def test_a_graph_with_a_cycle_or_a_variable_is_refused(frozen):
    next(node for node in frozen.node if node.name == "hidden").input[0] = "y"
    with pytest.raises(relayvm.ParseError, match="depends on itself"):
        relayvm.import_model(frozen, outputs=["y"])
    with tf.Graph().as_default() as graph:
        tf.identity(tf.Variable(W, name="weight") * 2, name="y")
    with pytest.raises(relayvm.InputError, match='"weight"; freeze it'):
        relayvm.import_model(graph.as_graph_def(), outputs=["y"])


def test_unsupported_operators_are_listed_at_once_and_none_is_run():
    calls = []

    def function(x):
        inside = tf.cond(x[0, 0] > 0, lambda: tf.linalg.svd(x, name="inner")[0], lambda: x[0])
        return inside, tf.numpy_function(calls.append, [x], tf.float32, name="python")

    with pytest.raises(relayvm.UnsupportedError) as caught:
        relayvm.import_model(tf.function(function).get_concrete_function(ROWS))
    assert 'Svd, at node "cond/inner"' in str(caught.value)
    assert 'PyFunc, at node "python"' in str(caught.value)
    assert not calls


def test_keras_models_and_their_files(tmp_path):
    ids, extra = keras.Input([None], dtype="int32", name="ids"), keras.Input([3], name="extra")
    pooled = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(9, 3)(ids))
    scores = keras.layers.Dense(2)(keras.layers.Dropout(0.5)(pooled + extra))
    model = keras.Model({"ids": ids, "extra": extra}, {"scores": scores, "pooled": pooled})
    model.save(tmp_path / "m.keras")
    model.export(tmp_path / "exported", verbose=False)
    feed = {"ids": np.int32([[1, 2, 8], [0, 4, 4]]), "extra": X}
    want = [x.numpy() for x in tf.nest.flatten(model(feed))]
    for source in (model, tmp_path / "m.keras", tmp_path / "exported"):
        run, inputs, results = compiled(source)
        assert (inputs, results) == (["extra", "ids"], ["pooled", "scores"])
        assert_same(run(**feed), want)


def test_the_weights_of_a_keras_file_outlive_a_collection(tmp_path):
    from relayvm.frontend.tensorflow.model import open_model

    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    model.save(tmp_path / "m.keras")
    function = open_model(tmp_path / "m.keras", None)
    gc.collect()
    assert_same(compiled(function)[0](X), [model(X).numpy()])


def test_code_in_a_keras_file_is_never_run(tmp_path):
    model = keras.Sequential([keras.Input([3]), keras.layers.Lambda(lambda x: x * 2)])
    model.save(tmp_path / "m.keras")
    with pytest.raises(relayvm.UnsupportedError, match="never runs"):
        relayvm.import_model(tmp_path / "m.keras")
    assert_same(compiled(model)[0](X), [X * 2])
    with pytest.raises(relayvm.InputError, match=r"keras\.Input"):
        relayvm.import_model(keras.Sequential([keras.layers.Dense(2)]))


def test_a_layer_that_keras_traces_wrongly_is_refused():
    steps = keras.Input([None, 3], name="steps")
    model = keras.Model(steps, keras.layers.TimeDistributed(keras.layers.Dense(2))(steps))
    with pytest.raises(relayvm.UnsupportedError, match="TimeDistributed"):
        relayvm.import_model(model)
    x = normal(2, 4, 3)
    assert_same(compiled(model, {"steps": (None, 4, 3)})[0](x), [model(x).numpy()])


def test_a_subclassed_keras_model_takes_its_inputs_from_shape():
    class Doubled(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            return self.dense(x) * 2

    want = (model := Doubled())(X).numpy()
    assert_same(compiled(model, {"rows": ("batch", 3)})[0](rows=X), [want])


def test_a_variable_that_loading_would_change_is_refused(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, scale = v1.placeholder("float32", [2]), tf.Variable(1.0, name="scale")
        session.run(scale.initializer)
        v1.saved_model.simple_save(
            session,
            str(tmp_path / "model"),
            {"x": x},
            {"y": x * scale},
            tf.group(scale.assign(3.0)),
        )
    with pytest.raises(relayvm.UnsupportedError, match='sets the variable "scale"'):
        relayvm.import_model(tmp_path / "model")
