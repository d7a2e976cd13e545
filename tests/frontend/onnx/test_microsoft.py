"""The fused operators of ONNX Runtime's own domain."""

from functools import partial

import numpy as np
import onnx
import pytest

from relayvm import import_model
from relayvm.errors import UnsupportedError
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.registry import all_converters
from tests.frontend.onnx import nodes
from tests.frontend.onnx.nodes import Fixed, integers
from tests.frontend.oracle import (
    assert_same,
    check,
    ints,
    model_of,
    normal,
    onnxruntime,
    reference,
    runners,
)

check_node = partial(nodes.check_node, domain=DOMAIN)
node_model = partial(nodes.node_model, domain=DOMAIN)

PADDING = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
MASKS = [
    None,
    np.int32([5, 3]),
    np.int32([5, 3, 0, 5, 10, 0, 5, 10]),
    PADDING,
    np.tril(np.ones((2, 5, 5), "int32"), 1),
]


def angles(count, pairs):
    return Fixed(np.cos(normal(count, pairs))), Fixed(np.sin(normal(count, pairs)))


@pytest.mark.parametrize(
    ("op_type", "count"),
    [("Gelu", 1), ("BiasGelu", 2), ("FastGelu", 1), ("FastGelu", 2), ("QuickGelu", 1)],
)
def test_gelu_family(op_type, count):
    check_node(op_type, *[normal(2, 3, 8) * 3, normal(8)][:count])


@pytest.mark.parametrize(
    ("op_type", "count"),
    [
        ("SkipLayerNormalization", 1),
        ("SkipLayerNormalization", 3),
        ("SkipSimplifiedLayerNormalization", 1),
        ("SkipSimplifiedLayerNormalization", 2),
    ],
)
def test_skip_layer_normalization(op_type, count):
    inputs = *normal(2, 2, 3, 8), *normal(count, 8)
    check_node(op_type, *inputs, outputs=[True, False, False, True], epsilon=0.01)


@pytest.mark.parametrize("positions", [None, np.int32([[4, 0, 2, 2, 1]])])
def test_embed_layer_normalization(positions):
    ids, segments = (integers("int32", 2, 5, low=0, high=high) for high in (11, 2))
    tables = map(Fixed, (normal(11, 8), normal(7, 8), normal(2, 8), *normal(2, 8)))
    check_node("EmbedLayerNormalization", ids, segments, *tables, PADDING, positions, outputs=3)


@pytest.mark.parametrize(
    ("left", "right", "attributes"),
    [
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1, "alpha": 0.5}),
        ((3, 2, 4), (5, 2, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_mat_mul(left, right, attributes):
    check_node("FusedMatMul", normal(*left), normal(*right), **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Softsign", {}),
        ("Softplus", {}),
        ("Elu", {"alpha": 0.7}),
        ("ThresholdedRelu", {"alpha": 0.7}),
        ("Selu", {"alpha": 0.7, "gamma": 1.3}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("ScaledTanh", {"alpha": 0.3, "beta": 0.4}),
        ("ParametricSoftplus", {"alpha": 0.3, "beta": 0.4}),
    ],
)
def test_fused_gemm(activation, parameters):
    attributes = {f"activation_{name}": value for name, value in parameters.items()}
    inputs = normal(3, 5), Fixed(normal(4, 5)), normal(4)
    check_node("FusedGemm", *inputs, activation=activation, transB=1, beta=0.5, **attributes)


@pytest.mark.parametrize(
    ("attributes", "addend"),
    [
        ({}, normal(2, 4, 3)),
        ({"activation": "Tanh"}, normal(2, 4, 3)),
        ({"activation": "HardSwish"}, None),
        ({"activation": "LeakyRelu", "activation_params": [0.2]}, None),
        ({"activation": "Clip", "activation_params": [-0.5, 2.0]}, None),
        ({"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}, None),
    ],
)
def test_fused_conv(attributes, addend):
    inputs = normal(2, 3, 5), Fixed(normal(4, 3, 3)), Fixed(normal(4)), addend
    check_node("FusedConv", *inputs, **attributes)


def test_gemm_fast_gelu():
    x, weight, bias = normal(2, 3, 5), normal(5, 4), normal(4)
    # ONNX Runtime has no kernel for it on a CPU.
    want = reference(*node_model("FastGelu", x @ weight, bias))
    model, feed = node_model("GemmFastGelu", x, Fixed(weight), bias)
    for run in runners(model):
        assert_same(run(feed), want)


def test_every_attribute_of_onnx_runtimes_schemas_is_accepted_with_its_default():
    schemas = onnxruntime.capi._pybind_state.get_all_operator_schema()
    known = [
        (s, all_converters()[s.domain, s.name][0])
        for s in schemas
        if s.domain == DOMAIN and (s.domain, s.name) in all_converters()
    ]
    assert len(known) > 30
    for schema, converter in known:
        ours = {name: p.default for name, p in converter.attributes.items()} | {**converter.only}
        assert schema.attributes.keys() <= ours.keys(), schema.name
        for name, attribute in schema.attributes.items():
            if (default := onnx.AttributeProto.FromString(attribute._default_value)).type:
                value = onnx.helper.get_attribute_value(default)
                value = (
                    value.decode()
                    if isinstance(value, bytes)
                    else pytest.approx(value, abs=0, rel=1e-6)
                )
                assert ours[name] == value, (schema.name, name)


def test_an_unsupported_feature_may_be_stated_to_be_off():
    inputs = normal(1, 4, 32), *normal(2, 1, 4, 16), None, None, np.int32([3]), np.int32(4)
    heads = {"num_heads": 2, "kv_num_heads": 1}
    off = {"qk_output": 0, "k_quant_type": "NONE", "kv_cache_bit_width": 0, "qk_norm_epsilon": 1e-6}
    check_node("GroupQueryAttention", *inputs, **heads, **off)
    model, _ = node_model("GroupQueryAttention", *inputs, **heads, k_quant_type="PER_TENSOR")
    with pytest.raises(UnsupportedError, match="k_quant_type is supported only as 'NONE'"):
        import_model(model)


@pytest.mark.parametrize("mask", [*MASKS, np.int32([5, 4, 2, 1])])
@pytest.mark.sample(3)
def test_attention_masks(mask):
    check_node(
        "Attention", normal(2, 5, 6), Fixed(normal(6, 24)), Fixed(normal(24)), mask, num_heads=2
    )


def test_attention_with_a_past_and_a_bias():
    inputs = (
        normal(2, 2, 6),
        Fixed(normal(6, 24)),
        Fixed(normal(24)),
        PADDING,
        normal(2, 2, 2, 3, 4),
    )
    check_node("Attention", *inputs, outputs=2, num_heads=2, unidirectional=1)
    inputs = (
        normal(2, 5, 6),
        Fixed(normal(6, 22)),
        Fixed(normal(22)),
        None,
        None,
        normal(1, 2, 5, 5),
    )
    check_node("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 6], scale=0.3)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.sample(3)
def test_multi_head_attention_masks(mask):
    inputs = *normal(2, 2, 5, 8), normal(2, 5, 6), Fixed(normal(22)), mask, normal(2, 1, 5, 5)
    check_node("MultiHeadAttention", *inputs, num_heads=2)


@pytest.mark.parametrize(("count", "added", "past"), [(1, 5, 0), (2, 5, 0), (5, 2, 0), (2, 3, 2)])
def test_causal_attention_over_other_keys_than_its_queries(count, added, past):
    pasts = normal(2, 2, 2, past, 4) if past else ()
    inputs = normal(2, count, 8), *normal(2, 2, added, 8), None, None, None, *pasts
    check_node("MultiHeadAttention", *inputs, outputs=3, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("value", [-3.0, float(np.finfo("float32").min), -np.inf])
def test_causal_attention_padded_on_the_left(value):
    inputs = *normal(3, 2, 5, 8), None, PADDING[:, ::-1]
    check_node(
        "MultiHeadAttention", *inputs, num_heads=2, unidirectional=1, mask_filter_value=value
    )


def test_multi_head_attention_with_a_cache():
    inputs = *normal(3, 2, 2, 8), None, None, None, *normal(2, 2, 2, 3, 4)
    check_node("MultiHeadAttention", *inputs, outputs=3, num_heads=2, unidirectional=1)
    check_node("MultiHeadAttention", normal(2, 3, 8), *normal(2, 2, 2, 5, 4), num_heads=2)


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 16), ints(2), 4, {}),
        ((2, 3, 16), ints(2), 4, {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 2, 3, 8), ints([0, 1, 2], [5, 3, 6]), 4, {"interleaved": 1}),
        ((2, 3, 16), ints([0, 1, 2], [5, 3, 6]), 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(shape, positions, pairs, attributes):
    check_node("RotaryEmbedding", normal(*shape), positions, *angles(9, pairs), **attributes)


@pytest.mark.sample(8)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0},
        {"local_window_size": 2, "smooth_softmax": 1, "scale": 0.4},
        {"local_window_size": 2},
        {"causal": 0},
    ],
)
@pytest.mark.parametrize(
    ("count", "added", "past", "lengths"),
    [
        pytest.param(4, 4, 0, [4, 4], id="prompt"),
        pytest.param(4, 4, 0, [4, 1], id="padded prompt"),
        pytest.param(1, 1, 4, [5, 3], id="ragged step"),
        pytest.param(3, 3, 2, [5], id="second prompt"),
        pytest.param(1, 1, 8, [4, 6], id="buffer"),
        pytest.param(4, 0, 6, [4, 2], id="shared prompt"),
        pytest.param(1, 0, 5, [5, 3], id="shared step"),
    ],
)
def test_group_query_attention(count, added, past, lengths, attributes):
    batch = len(lengths)
    inputs = normal(batch, count, 64), *normal(2, batch, added, 32), *normal(2, batch, 2, past, 16)
    totals = np.int32(lengths) - 1, np.int32(max(lengths))
    tables = angles(9, 8) if attributes.get("do_rotary") else ()
    check_node(
        "GroupQueryAttention",
        *inputs,
        *totals,
        *tables,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


def test_group_query_attention_packed_with_positions_a_bias_and_sinks():
    inputs = normal(1, 2, 128), None, None, *normal(2, 1, 2, 3, 16), np.int32([4]), np.int32(5)
    extras = *angles(9, 8), ints([7, 2]), normal(1, 4, 2, 5), normal(4)
    check_node(
        "GroupQueryAttention", *inputs, *extras, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1
    )


def test_group_query_attention_refuses_lengths_beyond_its_past():
    graph = """g (float[1, 1, 16] x, float[1, 1, p, 16] past, int32[1] last, int32 total)
        => (float[1, 1, 16] y) {
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
            (x, x, x, past, past, last, total)
    }"""

    def feed(length):
        lengths = {"last": np.int32([length - 1]), "total": np.int32(length)}
        return {"x": normal(1, 1, 16), "past": normal(1, 1, 3, 16), **lengths}

    check(model_of(graph), feed(4), refused=[feed(6)])


def test_one_group_query_attention_serves_prompts_steps_and_shared_caches():
    graph = """g (float[b, s, 32] q, float[b, n, 16] kv, float[b, 1, p, 16] past, int32[b] last,
                  int32 total, int64[b, s] at, float[b, 1, s, t] bias)
        => (float[] y, float[] keys, float[] values) {
        y, keys, values = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
            (q, kv, kv, past, past, last, total, cos, sin, at, bias)
    }"""

    def feed(count, added, past, lengths, **changes):
        total = max(lengths)
        return {
            "q": normal(2, count, 32),
            "kv": normal(2, added, 16),
            "past": normal(2, 1, past, 16),
            "last": np.int32(lengths) - 1,
            "total": np.int32(total),
            "at": ints([2, 0, 1, 0], [5, 5, 3, 1])[:, :count],
            "bias": normal(2, 1, count, total),
        } | changes

    check(
        model_of(graph, cos=np.cos(normal(9, 8)), sin=np.sin(normal(9, 8))),
        feed(4, 4, 0, [4, 2]),
        feed(1, 1, 4, [5, 3]),
        feed(4, 0, 4, [4, 2]),
        feed(1, 0, 5, [5, 3]),
        feed(1, 1, 4, [5, 3], bias=np.full((2, 1, 1, 5), -np.inf, "float32")),
        refused=[
            feed(4, 2, 0, [4, 2]),
            feed(1, 1, 4, [5, 3], at=ints([1], [-1])),
            feed(1, 1, 4, [5, 3], bias=normal(2, 1, 1, 4)),
        ],
    )


def test_nan_in_the_padding_of_a_prompt_reaches_no_result():
    keys = normal(2, 4, 16)
    keys[1, 2:] = np.nan
    inputs = normal(2, 4, 32), keys, keys, None, None, np.int32([3, 1]), np.int32(4)
    check_node("GroupQueryAttention", *inputs, num_heads=2, kv_num_heads=1)


def test_a_negative_id_does_not_count_from_the_end():
    graph = """g (int32[1, n] ids) => (float[] y) {
        y, length = com.microsoft.EmbedLayerNormalization(ids, "", table, table, "", w, w)
    }"""
    model = model_of(graph, table=normal(5, 8), w=normal(8))
    check(model, {"ids": np.int32([[4, 0]])}, refused=[{"ids": np.int32([[-1, 0]])}])
