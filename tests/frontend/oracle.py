"""Comparing an imported model with ONNX Runtime, which runs the graph as written."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest

import relayvm
from relayvm import vm
from relayvm.frontend import import_model
from relayvm.ir.interpreter import Interpreter

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")


def model_of(graph, opset=18, **weights):
    """A model from a graph in ONNX's text syntax, whose free names are `weights`."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{graph}")
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def reference(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def runners(source, shape=None):
    """Functions from a feed to the list of outputs, one for each way to run a model."""
    module = import_model(source, shape)
    is_single = len(module["main"].attrs["output_names"]) == 1

    def runner(invoke):
        def run(feed):
            result = invoke("main", **feed)
            return _plain([result] if is_single else list(result))

        return run

    machine = vm.VirtualMachine(vm.compile(module))
    return [runner(Interpreter(module).invoke), runner(machine.invoke)]


def _plain(value):
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if value is None else np.asarray(value)


def assert_same(got, want):
    if isinstance(want, list):
        assert len(got) == len(want)
        for got_item, want_item in zip(got, want, strict=True):
            assert_same(got_item, want_item)
    elif want is None:
        assert got is None
    elif want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def check(model, *feeds, refused=()):
    """One import agrees with ONNX Runtime on each feed, and fails on each of `refused`."""
    feeds = [_as_arrays(feed) for feed in feeds]
    wanted = [reference(model, feed) for feed in feeds]
    for run in runners(model):
        for feed in refused:
            with pytest.raises(relayvm.Error):
                run(_as_arrays(feed))
        assert_same([run(feed) for feed in feeds], wanted)


def _as_arrays(feed):
    return {name: _plain(value) for name, value in feed.items()}
