"""Text in the manner of TVM's printer. The samples follow its documented layout."""

import base64
import json
import struct

import numpy as np
import pytest

import relayvm
from relayvm import LostWeightsWarning
from relayvm.ir.equality import assert_structural_equal
from relayvm.ir.expr import Span, const
from relayvm.ir.module import IRModule
from relayvm.ir.text.parser import parse, parse_expr
from relayvm.ir.types import TensorType

DUMP = """\
def @main(%input:0 {virtual_device=VirtualDevice(device_type=1, virtual_device_id=0,
    target=Target(id=5a1f, kind='llvm', keys={'cpu'}))}: Tensor[(1i64, 9i64), float32]
    /* ty=Tensor[(1i64, 9i64), float32] span=head.input:0:0:0 */, %onnx::Add_7: float32,
    %v/fc-1.bias: Tensor[(6), float32], executor=meta[Executor][0], relay_attrs={a=1}) {
  %0 = nn.dense(%input:0, meta[relay.Constant][0] /* ty=Tensor[(6, 9), float32] */, units=None)
    /* ty=Tensor[(1i64, 6), float32] */;
  %1 = on_device(%0, virtual_device=meta[VirtualDevice][0], constrain_result=True);
  %2 = fn (%p0: Tensor[(1, 6), float32], Primitive=1, hash="1f", relay.reshape_only=1) { %p0 };
  %3 = %2(%1) /* ty=Tensor[(1, 6), float32] */;
  add(%3, %v/fc-1.bias * %onnx::Add_7) /* ty=Tensor[(1i64, 6), float32] span=/head/Add:0:0 */
}
"""


def test_a_printed_module():
    with pytest.warns(LostWeightsWarning, match="%constant_0") as warnings:
        main = parse(DUMP)["main"]
    assert warnings[0].filename == __file__
    names = ["input:0", "onnx::Add_7", "v/fc-1.bias", "constant_0"]
    assert [param.name_hint for param in main.params] == names
    assert main.params[-1].checked_type == TensorType([6, 9])
    assert main.checked_type.ret_type == TensorType([1, 6])
    assert main.body.span == Span("/head/Add")


def test_lost_weights_are_passed_down_to_the_functions_that_use_them():
    lost = """
    def @inner() { (meta[relay.Constant][1] /* ty=Tensor[(2), float32] */, @inner2()) }
    def @inner2() { meta[relay.Constant][0] /* ty=Tensor[(3), int8] */ }
    def @main() { (@inner(), meta[relay.Constant][1], @free()) }
    def @free() { 1 }"""
    found = """
    def @inner(%a: Tensor[(3), int8], %b: Tensor[(2), float32]) { (%b, @inner2(%a)) }
    def @inner2(%a: Tensor[(3), int8]) { %a }
    def @main(%a: Tensor[(3), int8], %b: Tensor[(2), float32]) { (@inner(%a, %b), %b, @free()) }
    def @free() { 1 }"""
    with pytest.warns(LostWeightsWarning):
        assert_structural_equal(parse(lost), parse(found))


def test_our_own_print_keeps_short_integer_constants():
    module = IRModule.from_expr(const([[2, -1]], "int64"))
    assert_structural_equal(parse(str(module)), module)


def test_a_printed_function():
    with pytest.warns(LostWeightsWarning):
        function = parse_expr("fn () { meta[relay.Constant][4] /* ty=Tensor[(2), float32] */ }")
    assert function.params == (function.body,)


def test_a_numbered_node_outlives_its_braces():
    branch = parse_expr("if (True) { %0 = exp(1f); abs(%0) } else { %0 }")
    assert branch.true_branch.args[0] is branch.false_branch


@pytest.mark.parametrize(
    ("printed", "plain"),
    [
        (
            "arange(0f, 4f, 1f, start=meta[relay.Constant][0], stop=%x, step=meta[relay.Call][0])",
            "arange(0f, 4f, 1f)",
        ),
        ('broadcast_to(%x, shape=[2i64, 6i64], dtype="")', "broadcast_to(%x, shape=[2, 6])"),
        (
            "split(%x, indices_or_sections=meta[runtime.BoxInt][0])"
            " /* ty=(Tensor[(3), int8], Tensor[(3), int8]) */",
            "split(%x, indices_or_sections=2)",
        ),
        (
            "split(%x, indices_or_sections=[meta[runtime.BoxInt][0], meta[runtime.BoxInt][1]])"
            " /* ty=(Tensor[(1), int8], Tensor[(3), int8], Tensor[(2), int8]) */",
            "split(%x, indices_or_sections=[1, 4])",
        ),
    ],
)
def test_attributes_as_tvm_prints_them(printed, plain):
    head = "free_var %x: Tensor[(6), int8];"
    assert_structural_equal(parse(head + printed), parse(head + plain))


def with_metadata(code, shape=(2,), change=lambda graph: None):
    record = struct.pack("<QQiiiBBHqq", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 2, 32, 1, *shape, 8)
    graph = {
        "root": 1,
        "nodes": [
            {"type_key": ""},
            {"type_key": "Map", "keys": ["relay.Constant", "IntImm", "tir.Var"], "data": [2, 4, 6]},
            {"type_key": "Array", "data": [3]},
            {"type_key": "relay.Constant", "attrs": {"data": "0", "span": "0"}},
            {"type_key": "Array", "data": [5]},
            {"type_key": "IntImm", "attrs": {"dtype": "int32", "span": "0", "value": "-1"}},
            {"type_key": "Array", "data": [7]},
            {"type_key": "tir.Var", "attrs": {"dtype": "int32", "name": "8"}},
            {"type_key": "runtime.String", "repr_str": "batch"},
        ],
        "b64ndarrays": [base64.b64encode(record + struct.pack("<2f", 1.5, -2)).decode()],
        "attrs": {"tvm_version": "0.19.0"},
    }
    change(graph)
    return f'#[version = "0.0.5"]\n{code}\n#[metadata]\n{json.dumps(graph, indent=2)}'


def test_metadata():
    size = "Tensor[(meta[tir.Var][0]), int8]"
    text = with_metadata(f"""
    def @main(%x: {size}, %y: {size}) {{
      (meta[relay.Constant][0], meta[relay.Constant][1], expand_dims(%x, axis=meta[IntImm][0]))
    }}""")
    extra = const([7])
    main = parse(text, init_meta_table={"relay.Constant": [extra]})["main"]
    stored, given, call = main.body.fields
    np.testing.assert_array_equal(stored.data, np.float32([1.5, -2]), strict=True)
    assert given is extra
    assert call.attrs.axis == -1
    assert main.params[0].shape == main.params[1].shape
    assert main.params[0].shape[0].name == "batch"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("meta[relay.Constant][0]", "neither data in a ..metadata. section nor a ty= comment"),
        ("sum(1, axis=meta[IntImm][0])", r"cannot take meta\[IntImm\]\[0\] \(the text has no"),
        ("def @f() { meta[relay.Constant][0] /* ty=int8 */ } def @g() { @f }", "used as a value"),
        (with_metadata("meta[relay.Constant][1]"), "has 1 entries under relay.Constant"),
        (with_metadata("meta[IntImm][0]"), "is not an expression"),
        (with_metadata("1")[:-40], "from_string:3:1: this metadata cannot be read"),
        (with_metadata("1", shape=(2**40,)), "8 bytes do not make float32"),
        (with_metadata("1", change=lambda g: g.pop("nodes")), "lacks the field 'nodes'"),
        (with_metadata("1", change=lambda g: g.update(root=99)), "do not form a table"),
        ("1 #[metadata]" + "[" * 100_000, "do not form a table"),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_recovered(text, message):
    with pytest.raises(relayvm.ParseError, match=message):
        parse(text)
