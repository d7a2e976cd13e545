import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from relayvm.frontend import import_model
from relayvm.ir.expr import Call, Function
from relayvm.ir.traversal import post_order
from tests.frontend.oracle import assert_same, check, normal, reference, runners

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN, FEATURES = 5, 3


def layer(kind, *, extras=True, steps="T", outputs=None, **attributes):
    """With `extras`, the layer has every optional input."""
    sides, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * HIDDEN
    weights = {"W": normal(sides, width, FEATURES), "R": normal(sides, width, HIDDEN) / 2}
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [steps, "A", FEATURES])]
    names, states = ["x", "W", "R"], ["h", "c"][: 1 + (kind == "LSTM")]
    if extras:
        weights |= {"B": normal(sides, 2 * width), "P": normal(sides, 3 * HIDDEN)}
        names += ["B", "lengths", *states, *["P"] * (kind == "LSTM")]
        inputs.append(helper.make_tensor_value_info("lengths", TensorProto.INT32, [None]))
        inputs += [helper.make_tensor_value_info(s, 1, [None, None, HIDDEN]) for s in states]
    outputs = outputs or ["y", *(f"last_{state}" for state in states)]
    graph = helper.make_graph(
        [helper.make_node(kind, names, outputs, hidden_size=HIDDEN, **attributes)],
        "layer",
        inputs,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs if name],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def feed(model, steps, lengths):
    sides, batch = model.graph.initializer[0].dims[0], len(lengths)
    state = normal(sides, batch, HIDDEN)
    every = {"x": normal(steps, batch, FEATURES), "h": state, "c": state[..., ::-1] * 2}
    every["lengths"] = np.array(lengths, np.int32)
    return {info.name: every[info.name] for info in model.graph.input}


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.sample(9)
def test_directions_and_lengths(kind, direction, extras):
    model = layer(kind, extras=extras, direction=direction)
    too_long = [feed(model, 2, [3])] * extras
    check(model, feed(model, 4, [4, 2, 0, 1]), feed(model, 1, [1]), refused=too_long)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("RNN", {"clip": 0.5}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"activations": ["HardSigmoid", "Softsign"]}),
        ("RNN", {"activations": ["Relu", "Softplus"], "direction": "bidirectional"}),
        ("RNN", {"activations": ["ThresholdedRelu"], "activation_alpha": [0.3]}),
        ("RNN", {"activations": ["Affine"], "activation_alpha": [0.3], "activation_beta": [0.1]}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "LeakyRelu", "ScaledTanh", "Sigmoid", "Tanh", "Elu"],
                "activation_alpha": [0.2, 0.7, 0.4],
                "activation_beta": [1.5],
                "direction": "bidirectional",
            },
        ),
    ],
)
def test_attributes(kind, attributes):
    model = layer(kind, **attributes)
    check(model, feed(model, 3, [3, 2]))


@pytest.mark.parametrize("kind", GATES)
def test_batch_first(kind):
    """ONNX Runtime has only the usual layout, so its answers are rearranged."""
    usual, batch_first = (layer(kind, direction="bidirectional", layout=i) for i in (0, 1))
    given = feed(usual, 4, [4, 2, 3])
    y, *states = reference(usual, given)
    swapped = {name: x.swapaxes(0, 1) if x.ndim == 3 else x for name, x in given.items()}
    for run in runners(batch_first):
        assert_same(run(swapped), [y.transpose(2, 0, 1, 3), *(s.swapaxes(0, 1) for s in states)])


def test_one_step_needs_no_loop():
    model = layer("LSTM", steps=1)
    assert not any(isinstance(n, Function) for n in post_order(import_model(model)["main"].body))
    check(model, feed(model, 1, [1, 0]))


def test_the_loop_has_one_product_and_stacks_only_what_is_used():
    model = layer("LSTM", extras=False, outputs=["", "last_h"])
    (loop,) = [n for n in post_order(import_model(model)["main"].body) if isinstance(n, Function)]
    called = [getattr(node.op, "name", "") for node in post_order(loop) if isinstance(node, Call)]
    assert called.count("nn.matmul") == 1
    assert "vm.append" not in called
    check(model, feed(model, 3, [3, 3]))
