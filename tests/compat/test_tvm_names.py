"""The mirror of TVM's modules: what it has, and what it says of the rest."""

import importlib
import json

import numpy as np
import pytest

import relayvm
from relayvm.compat import tvm
from relayvm.compat.tvm import relay
from relayvm.compat.tvm._names import NAMES, SAME


def module(name):
    return importlib.import_module(f"relayvm.compat.{name}")


def test_every_listed_name_exists():
    for name, homes in NAMES.items():
        listed = [entry.partition("=")[0] for names in homes.values() for entry in names.split()]
        assert set(listed) - {"*"} <= set(module(name).__all__)
        assert all(getattr(module(name), each) is not None for each in module(name).__all__)
    assert all(module(path) is module(original) for path, original in SAME.items())
    assert (relay.Call, relay.op.nn.relu) == (relayvm.Call, relayvm.nn.relu)


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda: tvm.te.compute, "no tensor expressions"),
        (lambda: tvm.build, "relay.build"),
        (lambda: tvm.rpc.connect, "export_library"),
        (lambda: tvm.auto_scheduler.extract_tasks, "Nothing needs tuning"),
        (lambda: relay.transform.gradient, "no gradients"),
        (lambda: relay.transform.PartitionGraph, "no outside code generators"),
        (lambda: relay.frontend.from_tflite, "use from_onnx"),
        (lambda: relay.nn.conv2D, "Did you mean conv2d"),
        (lambda: module("tvm.contrib.cublas"), "no outside code generators"),
        (lambda: tvm.device("opencl"), '"cpu" and "cuda"'),
        (lambda: relay.backend.Executor("aot"), "leave out executor="),
        (lambda: tvm.ir.load_json(json.dumps({"root": 1, "nodes": []})), "astext"),
    ],
)
def test_what_is_left_out_says_what_to_do(use, advice):
    with pytest.raises(relayvm.UnsupportedError, match=advice):
        use()


def test_a_script_can_ask_what_there_is():
    assert not hasattr(tvm, "opencl")
    with pytest.raises(ImportError):
        module("tvm.micro")


def test_targets():
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
    assert (target.kind.name, target.host) == ("cuda", "llvm")
    assert tvm.device(target, 1) == relayvm.cuda(1)
    with tvm.target.Target("llvm -mtriple=aarch64-linux-gnu -mattr=+neon"):
        assert "aarch64" in relay.build(relay.exp(relay.var("x", "float32"))).stats
    assert tvm.target.Target.current() is None


def test_attributes_are_written_out_in_full():
    x = relay.var("x", shape=(1, 2, 5, 5))
    attrs = relay.nn.conv2d(x, relay.var("w"), 2, (1, 0), kernel_size=3).attrs
    assert (attrs.strides, attrs.padding, attrs.kernel_size) == ((2, 2), (1, 0, 1, 0), (3, 3))
    with pytest.raises(TypeError, match="pool_size"):
        relay.nn.max_pool2d(x, 2, pool_size=3)


def test_sizes_are_told_apart_as_in_tvm():
    shape = relay.TensorType(
        (tvm.tir.Any(), tvm.te.size_var("n"), tvm.tir.IntImm("int32", 3))
    ).shape
    assert [isinstance(size, tvm.tir.Any) for size in shape] == [True, True, False]
    assert isinstance(shape[2], tvm.tir.IntImm)


def test_attributes_are_compared_up_to_float32():
    x = relay.var("x")
    exact, rounded, other = (relay.nn.leaky_relu(x, a) for a in (0.1, float(np.float32(0.1)), 0.2))
    assert tvm.ir.structural_equal(exact, rounded)
    assert not tvm.ir.structural_equal(exact, other)
    assert not relayvm.structural_equal(exact, rounded)


def test_json_keeps_the_weights():
    mod = tvm.IRModule.from_expr(relay.var("x", shape=(2,)) + relay.const([1.5, 2.5]))
    tvm.ir.assert_structural_equal(tvm.ir.load_json(tvm.ir.save_json(mod)), mod)


def test_test_data_is_fetched_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_DATA_ROOT_PATH", str(tmp_path))
    (source := tmp_path / "source").write_text("first")
    for _ in range(2):
        path = tvm.contrib.download.download_testdata(source.as_uri(), "copy", module="data")
        source.write_text("second")
    assert (path, (tmp_path / "data/copy").read_text()) == (str(tmp_path / "data/copy"), "first")
