"""TVM's compilers, libraries, machines and importers."""

import numpy as np
import pytest
from relayvm.compat.tvm.contrib import graph_executor
from relayvm.compat.tvm.runtime.vm import Executable, VirtualMachine

import relayvm
from relayvm.compat import tvm
from relayvm.compat.tvm import relay

TEXT = """
def @main(%x: Tensor[(2), float32], %y: Tensor[(2), float32], %w: Tensor[(2), float32]) {
  (%x - %y, (%x * %w, %y))
}"""
X, Y, W = np.float32([1, 2]), np.float32([10, 30]), np.float32([3, 4])
CPU = tvm.cpu()


@pytest.fixture(scope="module")
def lib():
    return relay.build(relay.parse(TEXT), "llvm", params={"w": W, "gone": W})


@pytest.fixture
def graph(lib):
    return graph_executor.GraphModule(lib["default"](CPU))


def outputs(graph):
    return [graph.get_output(n).numpy().tolist() for n in range(graph.get_num_outputs())]


def test_a_graph_copies_and_casts_its_inputs(graph):
    given = np.float64([1, 2])
    graph.set_input("x", given, y=Y, w=W)
    given[:] = 0
    graph.run()
    first = graph.get_output(0)
    assert outputs(graph) == [[-9, -28], [3, 8], [10, 30]]
    graph.get_input(1).copyfrom(X)
    graph.run()
    assert (outputs(graph)[0], first.numpy().tolist()) == ([0, 0], [-9, -28])
    assert graph.get_input_info() == ({"x": (2,), "y": (2,)}, {"x": "float32", "y": "float32"})


def test_an_input_without_a_copy_is_read_later_and_never_written(graph):
    shared = tvm.nd.array(X)
    graph.set_input_zero_copy("x", shared)
    graph.load_params(relay.save_param_dict({"y": Y}))
    shared.copyfrom(Y)
    graph.run()
    assert outputs(graph)[0] == [0, 0]
    graph.set_input("x", X)
    assert shared.numpy().tolist() == Y.tolist()


def test_what_was_read_from_an_array_outlives_the_next_write(graph):
    place, kept = tvm.nd.empty((2,)), []
    for y in (X, Y):
        graph.run(x=X, y=y)
        kept.append(graph.get_output(0, place).numpy())
    graph.get_output(0).numpy()[:] = 5
    assert [each.tolist() for each in kept] == [[0, 0], [-9, -28]]
    assert outputs(graph)[0] == [-9, -28]


def test_an_array_from_dlpack_shares_its_memory():
    source = np.zeros(2, "float32")
    tvm.nd.array(X).copyto(tvm.nd.from_dlpack(source))
    assert source.tolist() == tvm.nd.from_dlpack(source.__dlpack__()).numpy().tolist() == [1, 2]


def test_mistakes_with_a_graph(graph):
    with pytest.raises(relayvm.InputError, match="no input 'z'"):
        graph.set_input("z", X)
    with pytest.raises(relayvm.InputError, match=r"never set: \['y'\]"):
        graph.run(x=X, why=Y)
    graph.run(y=Y)
    with pytest.raises(relayvm.InputError, match="shape"):
        graph.run(y=np.zeros(3))
    with pytest.raises(relayvm.InputError, match="no outputs"):
        graph.get_output(0)
    with pytest.raises(relayvm.UnsupportedError, match=r"relayvm\.debug"):
        graph.debug_get_output  # noqa: B018


def test_timing_makes_the_calls_that_it_is_asked_for(graph):
    assert len(graph.benchmark(CPU, repeat=2, number=1).results) == 2
    calls = []
    graph.run = lambda: calls.append(1)
    result = graph.module.time_evaluator("run", CPU, number=3, repeat=2)()
    assert (len(calls), result.min <= result.mean <= result.max) == (1 + 3 * 2, True)


def test_the_three_parts_of_a_graph(lib, tmp_path):
    text, library, params = lib
    library.export_library(tmp_path / "lib.tar", cc="some-cross-compiler")
    graph = graph_executor.create(text, tvm.runtime.load_module(tmp_path / "lib.tar"), CPU)
    graph.run(x=X, y=Y, **params)
    assert outputs(graph)[1] == [3, 8]
    assert relayvm.vm.load(tmp_path / "lib.tar").inputs[0].name == "x"


def test_the_vm_keeps_its_inputs(lib):
    machine, given = VirtualMachine(lib, [CPU]), X.copy()
    machine.set_input("main", Y, x=given)
    given[:] = 0
    assert machine.run()[0].numpy().tolist() == [-9, -28]
    machine.set_one_input("main", 1, X)
    machine.invoke_stateful("main")
    assert machine.get_outputs()[0].numpy().tolist() == [0, 0]
    assert (machine.get_input_index("y"), machine.get_input_index("w")) == (1, -1)
    with pytest.raises(relayvm.InputError, match="takes the inputs"):
        machine.run(x=X, why=Y)


def test_a_parameter_takes_its_declared_dtype_if_that_changes_no_element():
    w, given = relay.var("w", shape=(2,)), np.array([np.nan, 0.5])
    bound = relay.build_module.bind_params_by_name(relay.Function([w], w), {"w": given})
    np.testing.assert_array_equal(bound.body.data.numpy(), np.float32(given), strict=True)


def test_the_compiler_in_stages():
    x, w = relay.var("x", shape=(2,)), relay.var("w", shape=(2,))
    mod, compiler = tvm.IRModule.from_expr(relay.exp(x) * w), relay.vm.VMCompiler()
    optimised, _ = compiler.optimize(mod, "llvm", params={"w": W})
    assert "Primitive=1" in str(optimised)
    for source in (mod, optimised):
        compiler.lower(source, "llvm")
        compiler.codegen()
        place = tvm.nd.empty((2,))
        VirtualMachine(compiler.get_exec(), CPU).invoke_with_outputs("main", {"x": X}, [place])
        np.testing.assert_allclose(place.numpy(), np.exp(X) * W, rtol=1e-6)


def test_what_tvm_built_is_refused(lib):
    with pytest.raises(relayvm.UnsupportedError, match="build the model again"):
        tvm.runtime.load_module(relayvm.vm._native.core.__file__)
    with pytest.raises(relayvm.UnsupportedError, match="build the model again"):
        Executable.load_exec(bytearray(64), lib)
    with pytest.raises(relayvm.UnsupportedError, match="build the model again"):
        graph_executor.create('{"nodes": []}', lib, CPU)
    with pytest.raises(relayvm.InputError, match="another library"):
        Executable.load_exec(relay.vm.compile(relay.const(1)).save()[0], lib)


@pytest.mark.parametrize("kind", ["vm", "debug"])
def test_a_list_is_a_chain_of_cells(kind):
    prelude = relay.Prelude()
    _, cons, nil = prelude.mod.get_type("List")
    executor = relay.create_executor(kind, prelude.mod)
    cells = executor.evaluate(cons(relay.const(7), nil()))
    assert (cells.tag, cells.fields[0].numpy(), cells.fields[1].tag) == (cons.tag, 7, nil.tag)
    assert executor.evaluate(prelude.length)(cells).numpy() == 1


def test_inputs_may_share_a_name():
    a, b = relay.var("x", "float32"), relay.var("x", "float32")
    assert relay.create_executor("graph").evaluate(relay.Function([a, b], a - b))(3, 1).numpy() == 2


@pytest.mark.full
def test_keras_takes_and_gives_channels_first():
    keras = pytest.importorskip("keras")
    image = keras.Input((6, 5, 3), name="image")
    features = keras.layers.Conv2D(4, 3)(image)
    model = keras.Model(image, [features, keras.layers.Flatten()(features)])
    data = np.random.default_rng(0).normal(size=(2, 3, 6, 5)).astype("float32")
    mod, params = relay.frontend.from_keras(model, {"image": data.shape})
    found = relay.create_executor("graph", mod, params=params).evaluate()(image=data)
    expected = model(data.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(found[0].numpy(), np.transpose(expected[0], (0, 3, 1, 2)), atol=1e-5)
    np.testing.assert_allclose(found[1].numpy(), expected[1], atol=1e-5)


@pytest.mark.full
def test_tensorflow_gives_nested_calls():
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        tf.nn.relu(tf.compat.v1.placeholder("float32", [None], "x") - 1.5, "y")
    mod, params = relay.frontend.from_tensorflow(graph.as_graph_def(), shape={"x": (2,)})
    assert mod["main"].body.op.name == "nn.relu"
    run = relay.create_executor("vm", mod, params=params).evaluate()
    assert run(x=X).numpy().tolist() == [0, 0.5]


@pytest.mark.full
def test_pytorch_takes_the_names_and_shapes_of_inputs():
    torch = pytest.importorskip("torch")
    layer, data = torch.nn.Linear(3, 2), torch.rand(4, 3)
    mod, params = relay.frontend.from_pytorch(layer, [("rows", (4, 3))])
    found = relay.create_executor("graph", mod, params=params).evaluate()(rows=data.numpy())
    np.testing.assert_allclose(found.numpy(), layer(data).detach(), atol=1e-6)
    assert mod["main"].params[0].shape == (4, 3)
    with pytest.raises(relayvm.UnsupportedError, match="without tracing"):
        relay.frontend.from_pytorch(torch.jit.trace(layer, data), [("rows", (4, 3))])
