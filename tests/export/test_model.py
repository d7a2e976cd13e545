"""The exported model's signature, weights and files."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import relayvm
from relayvm.errors import InputError, UnsupportedError
from relayvm.export import writer
from relayvm.ir.expr import Constant, Function, Tuple, Var
from relayvm.ir.module import IRModule
from relayvm.ir.types import TensorType
from tests.export.runtime import check, runner
from tests.frontend.oracle import model_of, normal
from tests.ops.samples import assert_agree

DENSE = (
    "def @main(%x: Tensor[(n, 40), float32], %w: Tensor[(30, 40), float32]) { nn.dense(%x, %w) }"
)
X, W = normal(2, 40), normal(30, 40)


def signature(ports):
    return {
        port.name: [
            dim.dim_param or dim.dim_value or None for dim in port.type.tensor_type.shape.dim
        ]
        for port in ports
    }


def test_names_and_named_sizes_are_kept():
    source = model_of(
        """g (float[batch, past] "past.0:key", float[batch, new] x, float[?] unused)
            => (float[?, ?] joined, float[batch, new] x, int64[?, ?] where) {
          ["layer/0"] joined = Concat<axis = 1>("past.0:key", x)
          where = NonZero(x)
        }"""
    )
    model = check(relayvm.import_model(source), (normal(2, 3), normal(2, 1), normal(5)))
    inputs = {"past.0:key": ["batch", "past"], "x": ["batch", "new"], "unused": [None]}
    outputs = {"joined": ["batch", "new + past"], "x": ["batch", "new"], "where": [2, None]}
    assert (signature(model.graph.input), signature(model.graph.output)) == (inputs, outputs)
    (choice,) = [node for node in model.graph.node if node.op_type == "If"]
    assert "layer/0" in [node.name for arm in choice.attribute for node in arm.g.node]


def test_tuples_are_flattened():
    text = "def @main(%p: (float32, (int32, bool))) { (%p.1, %p.0 + 1f, %p.0 + 1f, 3) }"
    model = check(text, ((np.float32(2), (np.int32(3), np.True_)),))
    assert list(signature(model.graph.input)) == ["p.0", "p.1.0", "p.1.1"]
    assert list(signature(model.graph.output))[:3] == ["output_0.0", "output_0.1", "output_1"]


def test_no_name_is_given_twice():
    params = [Var(name, TensorType([2])) for name in ("add", "add", "output_0", "constant")]
    a, b, c, d = params
    module = IRModule.from_expr(Function(params, Tuple([(a + b + 1.0) * c, d])))
    model = check(module, tuple(normal(4, 2)))
    assert list(signature(model.graph.input)) == ["add", "add_1", "output_0", "constant"]


def test_params_become_weights():
    model = relayvm.to_onnx(relayvm.parse(DENSE), {"w": W}, name="dense")
    assert (model.graph.name, [node.op_type for node in model.graph.node]) == ("dense", ["MatMul"])
    assert_agree(runner(model)(X), (X @ W.T,))


def test_a_weight_that_is_used_twice_is_stored_once():
    x, weight = Var("x", TensorType([30, 40])), Constant(W)
    assert len(relayvm.to_onnx((x + weight) * weight).graph.initializer) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": {"v": W}}, '"v" must name one parameter'),
        ({"params": {"w": X}}, 'the parameter "w" must be'),
        ({"name": ""}, "name must be a string"),
        ({"mod": "model.onnx"}, "takes an IRModule, not a str"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        relayvm.to_onnx(**{"mod": relayvm.parse(DENSE), **arguments})


def test_a_large_model_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BYTES", W.nbytes)
    module, path = relayvm.parse(DENSE), tmp_path / "m.onnx"
    with pytest.raises(InputError, match="pass path="):
        relayvm.to_onnx(module, {"w": W})
    relayvm.to_onnx(module, {"w": W}, path=path)
    # The second export reads its weights from the very file that it replaces.
    relayvm.to_onnx(relayvm.import_model(path), path=path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert path.stat().st_size < W.nbytes
    assert_agree(runner(path)(X), (X @ W.T,))


def test_a_failed_export_leaves_the_old_file(tmp_path):
    path = tmp_path / "m.onnx"
    relayvm.to_onnx(relayvm.parse(DENSE), path=path)
    with pytest.raises(UnsupportedError):
        relayvm.to_onnx(relayvm.parse("def @main() { () }"), path=path)
    assert list(tmp_path.iterdir()) == [path]
    assert_agree(runner(onnx.load(path))(X, W), (X @ W.T,))


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        relayvm.to_onnx(relayvm.parse(DENSE), path=Path(tmp_path, "absent", "m.onnx"))
