"""Checking one node against ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from tests.frontend.oracle import check


@dataclass
class Fixed:
    """An input that is stored in the model."""

    data: np.ndarray


def check_node(op_type, *inputs, outputs=1, opset=22, domain="", **attributes):
    """Checks the node with the inputs' sizes declared, and again with those of floats unknown.

    An input of None is left out. `outputs` is a count, or says for each output if it is used.
    """
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    used = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{at}" if is_used else "" for at, is_used in enumerate(used)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    given = dict(zip(names, inputs, strict=True))
    feed = {name: np.asarray(x) for name, x in given.items() if name and not isinstance(x, Fixed)}
    weights = [
        numpy_helper.from_array(np.asarray(x.data), name)
        for name, x in given.items()
        if isinstance(x, Fixed)
    ]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    for hides_sizes in (False, True):
        declared = [_declaration(name, x, hides_sizes) for name, x in feed.items()]
        untyped = [helper.make_empty_tensor_value_info(name) for name in results if name]
        graph = helper.make_graph([node], "node", declared, untyped, weights)
        check(helper.make_model(graph, opset_imports=opsets, ir_version=10), feed)


def _declaration(name, array, hides_sizes):
    shape = [None] * array.ndim if hides_sizes and array.dtype.kind == "f" else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def floats(*values):
    return np.array(values, np.float32)


def integers(dtype, *shape, low=None, high=None):
    info = np.iinfo(dtype)
    low, high = info.min if low is None else low, info.max + 1 if high is None else high
    return np.asarray(np.random.default_rng(shape).integers(low, high, shape, dtype))
