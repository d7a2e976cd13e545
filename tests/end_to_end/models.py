"""Small ONNX models that stand in for a user's, with their answers in NumPy."""

import numpy as np
import onnx
import onnx.parser

import relayvm
from relayvm import vm

TABLE = np.random.default_rng(0).standard_normal((100, 4), np.float32)


def model_of(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]>{graph}')
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def compiled(model):
    return vm.compile(relayvm.import_model(model))


def encoder():
    """Looks up a vector for each token, and sums them with weights."""
    model = model_of(
        """encoder (int64[batch, tokens] ids, float[batch, tokens] mask, float[4] bias)
            => (float[batch, 4] pooled, float[batch, tokens, 4] vectors) {
            vectors = Gather(table, ids)
            weights = Unsqueeze(mask, last_axis)
            weighted = Mul(vectors, weights)
            total = ReduceSum<keepdims = 0>(weighted, token_axis)
            pooled = Add(total, bias)
        }""",
        table=TABLE,
        last_axis=[-1],
        token_axis=[1],
    )
    model.graph.node[0].name = "word_embeddings"
    return model


def encoder_inputs(batch=2, tokens=3):
    random = np.random.default_rng([batch, tokens])
    return {
        "ids": random.integers(0, len(TABLE), (batch, tokens)),
        "mask": random.random((batch, tokens), np.float32),
        "bias": np.array([1, 2, 3, 4], np.float32),
    }


def assert_encoded(pooled, inputs):
    ids, mask, bias = (inputs[name] for name in ("ids", "mask", "bias"))
    want = (TABLE[ids] * mask[:, :, None]).sum(axis=1) + bias
    np.testing.assert_allclose(np.asarray(pooled), want, rtol=1e-5, atol=1e-6, strict=True)


def counter(*, stacked=False):
    """Adds each trip's number to a vector. If `stacked`, it also returns every trip's vector."""
    outer, inner = (", int64[?, n] history", ", int64[n] noted") if stacked else ("", "")
    return model_of(
        f"""counter (int64 trips, int64[n] start) => (int64[n] total {outer}) {{
            total {", history" if stacked else ""} = Loop(trips, "", start) <
                body = trip (int64 i, bool go, int64[n] before)
                    => (bool again, int64[n] after {inner}) {{
                    after = Add(before, i)
                    noted = Identity(after)
                    again = Identity(go)
                }}
            >
        }}"""
    )
