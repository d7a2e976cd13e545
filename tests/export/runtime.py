"""Checking an exported model, and running it in ONNX Runtime."""

import numpy as np
import onnx

import relayvm
from relayvm.ir.interpreter import interpret
from tests.frontend.oracle import onnxruntime
from tests.ops.samples import assert_agree


def runner(model, *, rewrites=True):
    """A function from the inputs, in order, to a tuple of the outputs. `model` may be a path."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not rewrites:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    names = [port.name for port in session.get_inputs()]
    return lambda *args: tuple(session.run(None, dict(zip(names, flat(args), strict=True))))


def flat(value):
    if isinstance(value, tuple):
        return tuple(leaf for part in value for leaf in flat(part))
    return (np.asarray(value),)


def check(module, *calls):
    """The export agrees with the interpreter on each tuple of arguments. Returns the model."""
    module = relayvm.parse(module) if isinstance(module, str) else module
    model = relayvm.to_onnx(module)
    run = runner(model)
    for args in calls:
        assert_agree(run(*args), flat(interpret(module, *args)))
    return model


def nodes(graph, op_type):
    """The nodes of one type, those in subgraphs included."""
    inner = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    found = [node for node in graph.node if node.op_type == op_type]
    return found + [node for subgraph in inner for node in nodes(subgraph, op_type)]
