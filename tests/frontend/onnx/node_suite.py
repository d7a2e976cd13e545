"""The ONNX standard's node tests, taken through import, compile, save, load and run.

As published, they have fixed sizes and no weights, which is unlike any real model. So each also
runs with its float inputs' sizes erased, and with every input but the first made a constant.
"""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import relayvm
from relayvm import vm

EXPECTED_FAILURES = Path(__file__).with_name("expected_failures.txt")


def as_published(graph, feed):
    pass


def erase_sizes(graph, feed):
    """A size of 1 stays, since Squeeze and others take their result's rank from it."""
    kinds = onnx.TensorProto
    for declared in graph.input:
        tensor = declared.type.tensor_type
        if tensor.elem_type in (kinds.FLOAT16, kinds.FLOAT, kinds.DOUBLE):
            for size in tensor.shape.dim:
                if size.dim_value > 1:
                    size.ClearField("dim_value")


def bind_inputs(graph, feed):
    for position in reversed(range(1, len(graph.input))):
        if graph.input[position].type.HasField("tensor_type"):
            name = graph.input.pop(position).name
            graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(name), name))


MODES = {"plain": as_published, "dynamic": erase_sizes, "constant": bind_inputs}


@cache
def cases():
    # The cases compute their expected values as they load, some by dividing by zero.
    with warnings.catch_warnings(action="ignore"):
        loaded = load_model_tests(kind="node")
    return {case.name: case for case in sorted(loaded, key=lambda case: case.name)}


def expected_failures():
    """The reason for each (name, mode) that is listed."""
    reasons = {}
    for line in EXPECTED_FAILURES.read_text(encoding="utf-8").splitlines():
        if line.strip() and not line.startswith("#"):
            fields = line.split(maxsplit=2)
            assert len(fields) == 3, f"not NAME MODES REASON: {line}"
            name, modes, reason = fields
            for mode in MODES if modes == "all" else modes.split(","):
                assert (name, mode) not in reasons, f"{name} is listed twice for {mode}"
                reasons[name, mode] = reason
    return reasons


def check(name, mode):
    case = cases()[name]
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        feed = dict(zip([i.name for i in model.graph.input], to_numpy(inputs), strict=True))
        MODES[mode](model.graph, feed)
        image = vm.compile(relayvm.import_model(model)).save()
        result = vm.VirtualMachine(vm.load(image)).run(**feed)
        results = result if len(outputs) > 1 else [result]
        assert_matches(to_numpy(results), to_numpy(outputs), case)


def to_numpy(value):
    match value:
        case None:
            return None
        case list() | tuple():
            return [to_numpy(item) for item in value]
        case onnx.TensorProto():
            return onnx.numpy_helper.to_array(value)
    return np.asarray(value)


def assert_matches(got, want, case):
    assert type(got) is type(want), f"got {type(got).__name__}, not {type(want).__name__}"
    if isinstance(want, list):
        assert len(got) == len(want), f"got {len(got)} values, not {len(want)}"
        for got_item, want_item in zip(got, want, strict=True):
            assert_matches(got_item, want_item, case)
    elif want is not None:
        got_type, want_type = (f"{array.dtype}{list(array.shape)}" for array in (got, want))
        assert got_type == want_type, f"got {got_type}, not {want_type}"
        if "float" in want.dtype.name:
            # The standard's own runner allows bfloat16 two units in the last place.
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, case.atol)
        else:
            np.testing.assert_array_equal(got, want)
