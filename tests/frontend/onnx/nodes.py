"""Checking one node against ONNX Runtime."""

import itertools
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from tests.frontend.oracle import assert_same, reference, runners

# ONNX Runtime's products of uint8 and int8 saturate on some processors unless weights have 7 bits.
SEVEN_BITS = {"low": -64, "high": 64}


@dataclass
class Fixed:
    """An input that is stored in the model."""

    data: np.ndarray


def check_node(op_type, *inputs, want=None, **settings):
    """Checks the node with the inputs' sizes declared, and again with those of data unknown.

    If `want` is given, the first output must be exactly that too.
    """
    expected = reference(*node_model(op_type, *inputs, **settings))
    for hides_sizes in (False, True):
        model, feed = node_model(op_type, *inputs, hides_sizes=hides_sizes, **settings)
        for run in runners(model):
            got = run(feed)
            assert_same(got, expected)
            if want is not None:
                np.testing.assert_array_equal(got[0], want, strict=True)


def node_model(
    op_type, *inputs, outputs=1, opset=22, ml_opset=3, domain="", hides_sizes=False, **attributes
):
    """A model of one node, and its feed.

    An input of None is left out. `outputs` is a count, or says for each output if it is used.
    """
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    used = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{at}" if is_used else "" for at, is_used in enumerate(used)]
    node = helper.make_node(op_type, names, results, "the node", domain=domain, **attributes)
    if op_type == "QLinearSoftmax":  # It has an attribute for the opset that it came from.
        node.attribute.append(helper.make_attribute("opset", opset))
    given = dict(zip(names, inputs, strict=True))
    feed = {name: np.asarray(x) for name, x in given.items() if name and not isinstance(x, Fixed)}
    weights = [
        numpy_helper.from_array(np.asarray(x.data), name)
        for name, x in given.items()
        if isinstance(x, Fixed)
    ]
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": ml_opset}
    opsets = list(itertools.starmap(helper.make_opsetid, versions.items()))
    declared = [_declaration(name, x, hides_sizes) for name, x in feed.items()]
    untyped = [helper.make_empty_tensor_value_info(name) for name in results if name]
    graph = helper.make_graph([node], "node", declared, untyped, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def _declaration(name, array, hides_sizes):
    is_data = array.dtype.kind == "f" or array.dtype.name in ("int8", "uint8", "int16", "uint16")
    shape = [None] * array.ndim if hides_sizes and is_data else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def floats(*values):
    return np.array(values, np.float32)


def integers(dtype, *shape, low=None, high=None):
    info = np.iinfo(dtype)
    low, high = info.min if low is None else low, info.max + 1 if high is None else high
    return np.asarray(np.random.default_rng(shape).integers(low, high, shape, dtype))
