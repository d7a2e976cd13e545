"""Input sizes that share a name, which ONNX Runtime lets differ."""

import itertools

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.frontend import import_model
from relayvm.ir.traversal import post_order
from tests.frontend.oracle import assert_same, ints, model_of, normal, reference

ATTENTION = """e = Add(a, b)  t = Transpose<perm = [0, 2, 1]>(e)  s = MatMul(e, t)
    m = Unsqueeze(c, one)  masked = Add(s, m)  p = Softmax(masked)  z = MatMul(p, e)"""

# Each has its inputs' sizes, and the nodes that make `z`.
GRAPHS = {
    "joined": ({"a": "B, n", "b": "B, n"}, "z = Concat<axis = 1>(a, b)"),
    "broadcast": ({"a": "B, n", "b": "B, n"}, "e = Exp(a)  z = Add(e, b)"),
    "not square": ({"a": "n, n", "b": "n"}, "z = MatMul(a, b)"),
    "attention": ({"a": "B, 2, 4", "b": "B, 2, 4", "c": "B, 2"}, ATTENTION),
    "lengths": ({"a": "2, n, 4", "b": "2, n, 4", "c": "2, n"}, ATTENTION),
    "rows summed": ({"a": "B, 3", "b": "B, 3"}, "s = ReduceSum(a, zero)  z = Add(s, b)"),
    "rows mixed": ({"a": "B, 3", "b": "B, 3"}, "s = Softmax<axis = 0>(a)  z = Add(s, b)"),
    "rows counted": (
        {"a": "B, 3", "b": "B, 3"},
        "n = Size(a)  f = Cast<to = 1>(n)  s = Mul(a, f)  z = Add(s, b)",
    ),
    "rows that must agree": (
        {"a": "B, 3", "b": "B, 3", "c": "B, 6"},
        "s = Concat<axis = 1>(a, b)  z = Add(s, c)",
    ),
    "first rows": (
        {"a": "B, 3", "b": "B, 3"},
        "n = Shape<end = 1>(b)  s = Slice(a, zero, n)  t = Add(s, b)  z = Add(t, a)",
    ),
    "another's shape": (
        {"a": "B, 6", "b": "B, 2, 3"},
        "to = Shape(b)  r = Reshape(a, to)  z = Add(r, b)",
    ),
    "loop": (
        {"a": "B, 3", "b": "B, 3"},
        """n = Add(one, one)
        z = Loop(n, "", a) <body = step (int64 i, bool go, float[] h) => (bool on, float[] k) {
            on = Identity(go)  k = Add(h, b) }>""",
    ),
}


def model_with(inputs, nodes, padding=0):
    declared = ", ".join(f"float[{shape}] {name}" for name, shape in inputs.items())
    chain = " ".join(f"z{at + 1} = Identity(z{at})" for at in range(padding))
    body = f"{nodes}  z0 = Identity(z)  {chain}  y = Identity(z{padding})"
    return model_of(f"g ({declared}) => (float[] y) {{ {body} }}", zero=ints(0), one=ints(1))


def every_feed(inputs):
    axes = {name: shape.split(", ") for name, shape in inputs.items()}
    choices = [[int(x)] if x.isdigit() else [1, 2, 3] for shape in axes.values() for x in shape]
    random = np.random.default_rng(0)
    for chosen in map(iter, itertools.product(*choices)):
        shapes = {name: [next(chosen) for _ in shape] for name, shape in axes.items()}
        yield {name: random.standard_normal(x, "float32") for name, x in shapes.items()}


@pytest.mark.parametrize("padding", [0, 80], ids=["short", "long"])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_saved_file_takes_the_feeds_that_onnx_runtime_takes(name, padding, tmp_path):
    inputs, nodes = GRAPHS[name]
    vm.compile(import_model(model_with(inputs, nodes, padding))).save(tmp_path / "model.rvm")
    machine, oracle = vm.VirtualMachine(vm.load(tmp_path / "model.rvm")), model_with(inputs, nodes)
    for feed in every_feed(inputs):
        try:
            (want,) = reference(oracle, feed)
        except Exception:  # ONNX Runtime's errors have no base of their own.
            with pytest.raises(relayvm.InputError, match=r'input "[abc]" has \d on axis'):
                machine.run(**feed)
        else:
            assert_same(machine.run(**feed).numpy(), want)


def test_a_short_graph_may_reshape_to_the_sizes_of_a_namesake():
    model = model_with({"a": "n, m", "b": "n, m"}, "to = Shape(b)  z = Reshape(a, to)")
    feed = {"a": normal(2, 3), "b": normal(3, 2)}
    found = vm.VirtualMachine(vm.compile(import_model(model))).run(**feed)
    assert_same([found.numpy()], reference(model, feed))


@pytest.mark.parametrize("padding", [0, 80])
def test_the_signature_keeps_the_names(padding):
    exe = vm.compile(import_model(model_with(*GRAPHS["broadcast"], padding)))
    assert [port.shape for port in (*exe.inputs, *exe.outputs)] == [("B", "n")] * 3


def test_names_that_the_user_gives_are_promises():
    module = import_model(model_with(*GRAPHS["joined"]), {"a": ["B", "n"], "b": ["B", "n"]})
    with pytest.raises(relayvm.InputError, match='both are the size "n"'):
        vm.VirtualMachine(vm.compile(module)).run(normal(2, 3), normal(2, 4))


def test_a_failure_with_sizes_that_agree_is_not_blamed_on_them():
    model = model_with({"a": "n", "b": "n"}, "s = Add(a, b)  z = Gather(s, one)")
    with pytest.raises(relayvm.ExecutionError, match="out of range"):
        vm.VirtualMachine(vm.compile(import_model(model))).run(normal(1), normal(1))


def test_two_conversions_store_their_weights_once(tmp_path):
    text = "g (float[B, 256] a, float[B, 256] b) => (float[] y) { s = Add(a, b)  y = MatMul(s, w) }"
    model, sizes = model_of(text, w=normal(256, 256)), []
    for shape in (None, {"a": ["B", 256], "b": ["B", 256]}):
        vm.compile(import_model(model, shape)).save(tmp_path / "model.rvm")
        sizes.append((tmp_path / "model.rvm").stat().st_size)
    assert sizes[0] - sizes[1] < normal(256, 256).nbytes / 4


def test_a_long_graph_launches_what_it_would_if_the_names_were_promises():
    inputs, nodes = GRAPHS["attention"]
    model = model_with(inputs, f"{nodes.replace(' z =', ' h =')}  z = Add(h, e)", padding=80)
    promised = {"a": ["B", 2, 4], "b": ["B", 2, 4], "c": ["B", 2]}
    loose, strict = (vm.compile(import_model(model, x)).bytecode for x in (None, promised))
    assert loose.count("invoke_kernel") == strict.count("invoke_kernel")


def test_sizes_must_agree_if_a_rank_depends_on_that():
    nodes = "n = Shape(a)  m = Shape(b)  l = Sub(n, m)  o = Add(l, one)"
    model = model_with(
        {"a": "n", "b": "n"}, f"{nodes}  to = Expand(one, o)  r = ReduceSum(a)  z = Reshape(r, to)"
    )
    feed = {"a": normal(3), "b": normal(3)}
    found = vm.VirtualMachine(vm.compile(import_model(model))).run(**feed)
    assert_same([found.numpy()], reference(model, feed))


@pytest.mark.parametrize("padding", [0, 80])
def test_the_rank_that_is_served_is_that_of_sizes_that_agree(padding):
    nodes = """n = Shape(a)  m = Shape(b)  same = Equal(n, m)  z = If(same) <
        then_branch = t () => (float[] p) { p = Neg(a) },
        else_branch = e () => (float[] q) { q = Unsqueeze(b, one) }>"""
    module = import_model(model_with({"a": "n", "b": "n"}, nodes, padding))
    assert_same(vm.VirtualMachine(vm.compile(module)).run(normal(3), normal(3)).numpy(), -normal(3))


def test_a_loop_keeps_the_sizes_of_its_state_if_the_names_agree():
    inputs, nodes = GRAPHS["loop"]
    main = import_model(model_with(inputs, nodes, padding=80))["main"]
    loops = [x for x in post_order(main.body) if isinstance(x, relayvm.Function)]
    assert "B" in {str(loop.checked_type.ret_type.fields[0].shape[0]) for loop in loops}
