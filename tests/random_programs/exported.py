"""ONNX Runtime as a witness, within the limits that docs/onnx-export.md states."""

import re
from unittest.mock import Mock

import numpy as np
import onnx

import relayvm
from relayvm import dtypes
from relayvm.errors import UnsupportedError
from tests.frontend.oracle import onnxruntime
from tests.random_programs.rounding.step import is_float

_errors = onnxruntime.capi.onnxruntime_pybind11_state
_MAX_FOR_A_LOOP = 10_000
_MAX_FOR_A_FOREST = 20  # Rows. Each step of each row through each tree is a trip of a loop.

# Each stated limit: what the export says, and what the text of such a program must have in it.
_LIMITS = {
    "references": ("has no references", r"\bref\("),
    "recursion": ("recursive data type|calls itself and then does more", r"\bmatch\b"),
    "a chosen function": ("has no function values", r"(?s)\A(?=.*\bfn ?\()(?=.*\bif \()"),
    "a narrow dtype": ("are not exported; use a wider dtype", "|".join(dtypes.NARROW)),
}


def export(module, counts):
    """A function that runs the exported model, or None for a stated limit, which is counted."""
    try:
        model = relayvm.to_onnx(module)
    except UnsupportedError as error:
        for limit, (message, feature) in _LIMITS.items():
            if re.search(message, str(error)) and re.search(feature, module.astext()):
                counts[f"not exported for {limit}"] += 1
                return None
        raise
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError as error:
        return _refusing(error)
    ports = (*model.graph.input, *model.graph.output)
    if any(port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for port in ports):
        counts["not exported for bfloat16"] += 1  # ONNX Runtime cannot exchange it with NumPy.
        return None
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except _errors.NotImplemented as error:
        if re.search(r"for (Acosh?|Asinh?|Atanh?|Cosh|Erf|Sinh|Tan)\(", str(error)):
            counts["not exported for a float64 function"] += 1  # ONNX Runtime lacks these.
            return None
        raise
    except _errors.Fail as error:
        if "[ShapeInferenceError]" in str(error):
            return _refusing(error)
        raise
    names = [port.name for port in model.graph.input]
    has_loops = b"Loop" in model.SerializeToString()  # At any depth.
    has_forest = "tree_ensemble" in module.astext()

    def run(inputs):
        """None if it would take too long: a sort's or a scan's loop copies its result each trip."""
        if has_loops and any(array.size > _MAX_FOR_A_LOOP for array in inputs):
            return None
        if has_forest and any(array.shape[:1] > (_MAX_FOR_A_FOREST,) for array in inputs):
            return None
        return session.run(None, dict(zip(names, inputs, strict=True)))

    return run


def _refusing(error):
    """ONNX may prove that sizes clash. That is right if the interpreter refuses every run too."""
    return Mock(side_effect=error)


def can_witness(steps):
    return not any(map(_is_left_open, steps))


def _is_left_open(step):
    """Whether ONNX or its runtime gives this call no fixed meaning."""
    data = step.operands[0] if step.operands else np.zeros(1)
    if re.search("^(arg)?(max|min)$|max_pool", step.name) and is_float(data):
        may_be_nan = np.isnan(step.wide[0]).any() or np.isinf(step.errors[0]).any()
        is_empty = not (data.size and step.results[0].size)
        return may_be_nan or ("pool" in step.name and (is_empty or -np.inf in step.result))
    if step.name == "vision.select_boxes":
        return np.isnan(step.operands[1]).any()
    if step.name == "nn.log_softmax":
        return np.isnan(step.result).any() or np.isinf(step.errors[0]).any()
    if step.name.startswith("scatter") and {"max", "min"} & set(map(str, step.attrs.values())):
        pairs = zip(step.wide, step.errors, strict=True)
        return any(np.isnan(x).any() or np.isinf(error).any() for x, error in pairs)
    if step.name == "cast" and step.results[0].dtype == np.float16 and step.is_foreign:
        # Only these steps tell the program's own casts from those of the rule for half precision.
        is_exact = np.array_equal(step.result, data.astype(float), equal_nan=True)
        return not is_exact or step.errors[0].any()
    if step.name == "take":
        return data.size == 0 and step.operands[1].size > 0
    if step.name == "prod" and not is_float(data):
        return (step.run(np.maximum(np.abs(data.astype(float)), 1))[0] >= 2**31).any()
    if re.search("conv|pool|standardize|_norm$", step.name):
        return any(x.size == 0 for x in (*step.operands, *step.results))
    return False
