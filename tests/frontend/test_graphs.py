"""Signatures, names, functions and the errors of an import."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import relayvm
from relayvm.frontend import from_onnx, import_model
from relayvm.frontend.onnx.model import convert
from relayvm.ir.expr import Call
from relayvm.ir.interpreter import interpret
from relayvm.ir.traversal import post_order
from tests.frontend.oracle import assert_same, check, ints, model_of, normal, reference, runners


def calls(model):
    return [node for node in post_order(import_model(model)["main"]) if isinstance(node, Call)]


def joined(*dims):
    model = model_of("g (float[?] a, float[?] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    for info, dim in zip(model.graph.input, dims, strict=True):
        info.CopyFrom(helper.make_tensor_value_info(info.name, TensorProto.FLOAT, [dim]))
    return model


UNEQUAL = {"a": normal(2), "b": normal(3)}


@pytest.mark.parametrize("dim", ["n", None, -1, "?", "", "-1", "None", "past + 1", "floor(n/2)"])
def test_declared_sizes_need_not_agree(dim):
    for run in runners(joined(dim, dim)):
        assert_same(run(UNEQUAL), [np.concatenate([normal(2), normal(3)])])


def test_shape_fixes_sizes():
    module = import_model(joined("n", "m"), {"a": (np.int64(2),), "b": [3]})
    assert module["main"].body.shape == (5,)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [({"c": [1]}, '"a", "b"'), ({"a": 3}, "list of sizes"), ({"a": [1.5]}, "1.5"), ([1], "maps")],
)
def test_a_wrong_shape_argument(shape, cause):
    with pytest.raises(relayvm.InputError, match=cause):
        import_model(joined("n", "m"), shape)


def test_declared_results_are_only_hints():
    model = model_of("g (float[N] x) => (float[7, 7] y) <int64[1] t> { t = Neg(x)  y = Abs(t) }")
    for run in runners(model):
        assert_same(run({"x": normal(3)}), [np.abs(normal(3))])


def test_weights_listed_as_inputs_and_unused_inputs():
    text = "g (float[2] w, float[N] unused, float[2] x) => (float[2] y) { y = Add(x, w) }"
    model = model_of(text, w=normal(2) * 3)
    assert [p.name_hint for p in import_model(model)["main"].params] == ["unused", "x"]
    check(model, {"unused": normal(1), "x": normal(2)})


def test_an_input_with_a_default_is_fed_if_shape_names_it():
    model = model_of("g (float[2] x, float[K] w) => (float[2] y) { y = Add(x, w) }", w=normal(2))
    feed = {"x": normal(2), "w": normal(1)}
    for run in runners(model, {"w": [None]}):
        assert_same(run(feed), reference(model, feed))


TWO_STAGES = """g (float[N] x, float[N] later) => (float[N] y) {
    hidden = Exp(x)  odd = local.Unknown(hidden)  y = Add(odd, later) }"""


def test_named_outputs_leave_out_what_they_do_not_need():
    module, _ = convert(model_of(TWO_STAGES), None, None, outputs=["hidden", "x"])
    assert module["main"].attrs["output_names"] == ("hidden", "x")
    found = relayvm.vm.VirtualMachine(relayvm.vm.compile(module)).run(normal(3))
    assert_same([x.numpy() for x in found], [np.exp(normal(3)), normal(3)])


@pytest.mark.parametrize(("outputs", "cause"), [([], "at least one"), (["hiden"], '"hidden"')])
def test_a_wrong_outputs_argument(outputs, cause):
    with pytest.raises(relayvm.InputError, match=cause):
        convert(model_of(TWO_STAGES), None, None, outputs=outputs)


def test_an_output_may_be_an_input_a_weight_or_a_repeat():
    text = "g (float[N] x) => (float[N] x, float[2] w, float[N] y, float[N] y) { y = Neg(x) }"
    for run in runners(model_of(text, w=normal(2))):
        assert_same(run({"x": normal(3)}), [normal(3), normal(2), -normal(3), -normal(3)])


@pytest.mark.parametrize("name", ["past.0.key", "input:0", "0", 'a "b" {c}%', "名前", "self"])
def test_odd_names_are_kept(name):
    model = model_of("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    graph, output = model.graph, f"{name}/out"
    graph.input[0].name = graph.node[0].input[0] = graph.node[0].name = name
    graph.output[0].name = graph.node[0].output[0] = output
    assert import_model(model)["main"].attrs["output_names"] == (output,)
    assert calls(model)[0].span.source_name == name
    check(model, {name: normal(2)})


def test_nodes_out_of_order():
    model = model_of("g (float[N] x) => (float[N] y) { y = Add(a, b)  b = Neg(a)  a = Exp(x) }")
    check(model, {"x": normal(3)})


def test_a_long_chain():
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(3000))
    assert len(calls(model_of(f"g (float[N] v0) => (float[N] v3000) {{ {nodes} }}"))) == 3000


def test_shape_arithmetic_becomes_sizes():
    model = model_of(
        """g (float[B, S, 8] x) => (float[] y) { dims = Shape(x)  b = Gather(dims, zero)
        s = Gather(dims, one)  rows = Mul(b, s)  to = Concat<axis = 0>(rows, rest)
        y = Reshape(x, to) }""",
        zero=ints(0),
        one=ints(1),
        rest=ints(-1, 2),
    )
    assert {call.op.name for call in calls(model)} == {"from_sizes", "reshape"}
    check(model, {"x": normal(2, 3, 8)})


@pytest.mark.parametrize(
    ("nodes", "error", "cause"),
    [
        ("y = Neg(t)", relayvm.ParseError, 'nothing defines "t".*node "y"'),
        ("t = Neg(x)", relayvm.ParseError, 'nothing defines "y"'),
        ("y = Neg(x)  y = Abs(x)", relayvm.ParseError, 'defines "y" twice'),
        ("t = Neg(y)  y = Abs(t)", relayvm.ParseError, "cycle"),
        ("y = Add(x)", relayvm.ParseError, 'number of inputs.*\n.*node "y"'),
        ('y = Add(x, "")', relayvm.ParseError, "is missing"),
        ('y = Concat<axis = 0>(x, "")', relayvm.ParseError, "is missing"),
        ("y = Concat(x, x)", relayvm.ParseError, "attribute axis is missing"),
        ("y = Neg<fast = 1>(x)", relayvm.ParseError, "no attribute fast"),
        ("y = Softmax<axis = 1.0>(x)", relayvm.ParseError, "axis must be of type INT"),
        ("y = If(x)", relayvm.ParseError, "two branches"),
        ("y = MatMul(x, x)", relayvm.TypeCheckError, '3 and 2(.|\n)*node "y"'),
        ("y = Softmax<axis = 5>(x)", relayvm.TypeCheckError, 'axis 5(.|\n)*node "y"'),
        ("y = Cast<to = 8>(x)", relayvm.UnsupportedError, 'strings(.|\n)*node "y"'),
    ],
)
def test_an_invalid_graph_names_its_cause(nodes, error, cause):
    with pytest.raises(error, match=cause):
        import_model(model_of(f"g (float[2, 3] x) => (float[] y) {{ {nodes} }}"))


def test_an_attribute_that_no_converter_reads_is_refused():
    model = model_of("g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu<fast = 1>(x) }")
    with pytest.raises(relayvm.UnsupportedError, match="attribute fast"):
        import_model(model)


def test_an_opset_from_the_future():
    newest = onnx.defs.onnx_opset_version()
    with pytest.raises(relayvm.UnsupportedError, match=f"opset {newest + 1}"):
        import_model(model_of("g (float x) => (float y) { y = Neg(x) }", opset=newest + 1))


def test_one_error_lists_every_unsupported_operator():
    model = model_of(
        """g (bool c, float[2] x) => (float[2] y) {
        a = local.Mystery(x)  again = local.Mystery(a)  f = local.Wrapper(again)
        y = If(c) <then_branch = t () => (float[2] p) { p = ai.onnx.ml.CastMap(f) },
                   else_branch = e () => (float[2] q) { q = StringNormalizer(f) }> }
        <domain: "local", opset_import: ["" : 20]> Wrapper (u) => (v) { v = ImageDecoder(u) }"""
    )
    with pytest.raises(relayvm.UnsupportedError) as caught:
        import_model(model)
    assert [line.split(" (")[0].strip() for line in str(caught.value).splitlines()[1:]] == [
        'ImageDecoder, at node "f/v"',
        'StringNormalizer, at node "q"',
        'ai.onnx.ml.CastMap, at node "p"',
        'local.Mystery, at node "a" and 1 more',
    ]


def test_an_unsupported_operator_that_no_output_needs_is_ignored():
    model = model_of("g (float[2] x) => (float[2] y) { t = local.Mystery(x)  y = Neg(x) }")
    assert [call.op.name for call in calls(model)] == ["negative"]


FUNCTIONS = """
<domain: "local", opset_import: ["" : 18]>
Scaled <gain: float = 3.0, axis> (x, low) => (y, peak) {
    g = Constant<value_float: float = @gain>()  scaled = Mul(x, g)  y = Clip(scaled, low)
    peak = Softmax<axis: int = @axis>(y) }
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Twice <gain> (c, x) => (y) {
    y = If(c) <then_branch = t () => (float[] a) { a, b = local.Scaled<gain: float = @gain>(x) },
               else_branch = e () => (float[] b) { b = Neg(x) }> }
"""


def test_local_functions():
    model = model_of(
        """g (bool c, float[N, 3] x) => (float[] y, float[] peak, float[] z) {
        y, ignored = local.Scaled(x, low)  other, peak = local.Scaled<gain = 2.0, axis = 0>(y)
        z = local.Twice<gain = -1.5>(c, x) }"""
        + FUNCTIONS,
        low=np.float32(0.5),
    )
    check(model, *({"c": c, "x": normal(4, 3)} for c in (True, False)))


def test_a_function_that_calls_itself():
    model = model_of("""g (float x) => (float y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again (u) => (v) { v = local.Again(u) }""")
    with pytest.raises(relayvm.ParseError, match="calls itself"):
        import_model(model)


@pytest.mark.parametrize(
    "node",
    ["LeakyRelu<alpha = 0.3>(x)", "LeakyRelu(x)", "Gelu(x)", 'Gelu<approximate = "tanh">(x)'],
)
def test_the_standards_own_bodies_stand_in_for_converters(monkeypatch, node):
    from relayvm.frontend.onnx.registry import all_converters

    for op_type in ("LeakyRelu", "Gelu"):
        monkeypatch.delitem(all_converters(), ("", op_type), raising=False)
    model = model_of(f"g (float[N] x) => (float[N] y) {{ y = {node} }}", opset=20)
    assert {call.span.source_name for call in calls(model)} == {"y"}
    check(model, {"x": normal(9)})


def test_from_onnx():
    text = "g (float[N, 4] x) => (float[] y) { t = MatMul(x, w)  y = Reshape(t, to) }"
    model = model_of(text, w=normal(4, 2), to=ints(-1))
    (want,) = reference(model, {"x": normal(3, 4)})

    module, params = from_onnx(model, {"x": (3, 4)})
    assert params == {}
    assert_same(interpret(module, normal(3, 4)), want)

    module, params = from_onnx(model, freeze_params=False)
    assert list(params) == ["w"]
    assert_same(interpret(module, x=normal(3, 4), w=params["w"] * 2), want * 2)


def test_from_onnx_takes_a_dtype_and_an_opset():
    model = model_of("g (float[2, 3, 4] x) => (float[] y) { y = Softmax(x) }")
    model.graph.input[0].type.tensor_type.elem_type = 0
    module, _ = from_onnx(model, dtype={"x": "float64"}, opset=11)
    result = interpret(module, normal(2, 3, 4, dtype="float64"))
    assert_same(result.sum((1, 2)), np.ones(2))
