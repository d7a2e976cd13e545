"""Finding nodes, and cutting out what lies between them."""

import gc
import weakref

import numpy as np
import pytest

import relayvm
from relayvm import debug, vm
from relayvm.ir.interpreter import interpret
from tests.debug import models
from tests.debug.models import WEIGHT, X


def names(nodes):
    return [node.name for node in nodes]


def run(mod, *args):
    """Through its text, since a cut is made to be saved."""
    return vm.VirtualMachine(vm.compile(relayvm.parse(mod.astext()))).run(*args)


def test_a_node_has_the_neighbours_that_the_source_gives_it():
    mod, graph = models.layer(), models.layer_proto().graph
    makers = {"x": "x"} | {node.output[0]: node.name for node in graph.node}
    for source in graph.node:
        node = debug.node(mod, source.name)
        assert debug.node(mod, source.output[0]).name == node.name == source.name
        assert names(node.inputs) == [makers[x] for x in source.input if x in makers]
        assert names(node.users) == [n.name for n in graph.node if source.output[0] in n.input]
        assert str(node.type) == "Tensor[(batch, 6), float32]"


def test_finding_by_part_pattern_and_operator():
    mod = models.layer()
    assert names(debug.find(mod, "/g")) == ["/grown/Exp", "/gap/Sub"]
    assert names(debug.find(mod, "/g*b")) == ["/gap/Sub"]
    assert names(debug.find(mod, "nn.softmax")) == [debug.node(mod, "Softmax").name]
    assert len(debug.find(mod, "[")) == 0
    with pytest.raises(relayvm.InputError, match="fits 2 nodes:\n  /grown/Exp\n  /gap/Sub"):
        debug.node(mod, "/g")
    with pytest.raises(relayvm.InputError, match='did you mean "/gap/Sub"'):
        debug.node(mod, "/gap/Sup")


def test_every_node_has_a_name_of_its_own():
    x = relayvm.var("x", shape=[2])
    for mod in (models.countdown(), models.tree()[0], relayvm.exp(relayvm.exp(x)) + x):
        for node in debug.find(mod):
            found = debug.node(mod, node.name)
            assert (found.name, found.operator) == (node.name, node.operator)
        assert len(set(names(debug.find(mod)))) == len(debug.find(mod))


def test_what_is_remembered_follows_the_module():
    mod = relayvm.parse("def @main(%x: float32) { let %y = exp(%x); %y }")
    assert debug.kernels(mod) is debug.kernels(mod)
    mod["main"] = relayvm.parse("def @main(%x: float32) { let %y = log(%x); %y }")["main"]
    assert (debug.node(mod, "y").operator, debug.kernel(mod, 0).name) == ("log", "log")
    watched = weakref.ref(mod)
    del mod
    gc.collect()
    assert watched() is None


def test_a_cut_runs():
    mod, product = models.layer(), X @ WEIGHT
    np.testing.assert_allclose(run(debug.cut(mod, "product"), X), product, atol=1e-6)
    middle = debug.cut(mod, ["gap", "Exp"], "MatMul")
    assert [param.name_hint for param in middle["main"].params] == ["product"]
    gap, grown = run(middle, product)
    np.testing.assert_allclose(gap, np.tanh(product) - np.exp(product), rtol=1e-5)
    np.testing.assert_allclose(grown, np.exp(product), rtol=1e-5)


def test_a_cut_takes_what_else_it_needs():
    part = debug.cut(models.layer(), "gap", "squashed")
    assert [param.name_hint for param in part["main"].params] == ["squashed", "x"]


def test_a_cut_keeps_its_sizes():
    mod = relayvm.parse("""def @main(%x: Tensor[(n), float32]) {
        let %twice = concatenate((%x, %x), axis=0);
        let %rows = reshape(%twice, newshape=[2, n]);
        let %hits: Tensor[(k, 1), int32] = argwhere(%x);
        let %ones = ones(shape=[k], dtype="int32");
        let %both = concatenate((%ones, %ones), axis=0);
        let %count = sum(%both) + sum(%hits);
        (%rows, %count)
    }""")
    assert run(debug.cut(mod, "rows", "twice"), [1, 2, 3, 4], 2).numpy().tolist() == [
        [1, 2],
        [3, 4],
    ]
    assert run(debug.cut(mod, "ones"), [5, 0, 7]).numpy().tolist() == [1, 1]
    assert run(debug.cut(mod, "count", "both"), [1, 1, 1, 1], [5, 0, 7], 2).numpy() == 4 + 2


def test_a_cut_inside_a_loop_is_one_iteration():
    assert run(debug.cut(models.countdown(), "root"), [10, 5]).numpy().tolist() == [3, 2]


def test_a_cut_may_call_the_main_that_it_came_from():
    mod = relayvm.parse("""def @main(%n: int32) -> int32 {
        if (%n == 0) { 1 } else { let %rest = @main(%n - 1); %rest * %n }
    }""")
    assert interpret(debug.cut(mod, "rest"), 5) == 24


def test_cuts_that_cannot_work_are_refused():
    with pytest.raises(relayvm.InputError, match="different functions or branches"):
        debug.cut(models.tree()[0], ["bent", "both"])
    written = relayvm.parse("let %r = ref(1); ref_write(%r, 2); let %read = ref_read(%r); %read")
    with pytest.raises(relayvm.InputError, match='writes to the reference "r"'):
        debug.cut(written, "read")
    with pytest.raises(relayvm.InputError, match="expected an IRModule, not str"):
        debug.cut("model.onnx", "y")
