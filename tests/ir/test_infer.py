from itertools import pairwise

import numpy as np
import pytest

import relayvm as relay
from relayvm.ir.infer import infer_types
from relayvm.ir.interpreter import interpret
from relayvm.ir.traversal import post_order
from relayvm.prelude import Prelude
from relayvm.sizes import Symbol

V2, V3, VN, VQ = (f"Tensor[({size}), float32]" for size in (2, 3, "n", "?"))


def parse(text):
    return relay.parse(text, init_module=Prelude().mod)


@pytest.mark.parametrize(
    ("params", "body", "result"),
    [
        (f"%x: {V2}", "fn (%y) { %y + %y }(%x)", V2),
        (f"%x: {V2}, %y: {V3}", "let %f = fn (%z) { exp(%z) }; (%f(%x), %f(%y))", f"({VQ}, {VQ})"),
        (f"%x: {V2}", "Cons(%x, Nil)", f"List[{V2}]"),
        (f"%x: {V2}, %y: {V3}", "Cons(%x, Cons(%y, Nil))", f"List[{VQ}]"),
        (f"%x: {VN}", "@hd(Cons(%x, Nil))", VN),
        (f"%x: {V2}", "let %r = ref(Nil); ref_write(%r, Cons(%x, Nil)); %r", f"ref(List[{V2}])"),
        ("%xs: List[int32]", "@map(fn (%x) { (%x, %x > 0) }, %xs)", "List[(int32, bool)]"),
        ("%xs: List[(int32, bool)]", "@map(fn (%x) { %x.1 }, %xs)", "List[bool]"),
        ("%xs: List[int32]", "@map(@id, @map(Some, %xs))", "List[Option[int32]]"),
        ("%c: bool", "if (%c) { None } else { Some(1f) }", "Option[float32]"),
        ("", "@length(Nil)", "int32"),
        ("", "let %f = @id; (%f(1), %f(True))", "(int32, bool)"),
        ("%x: int32", "let %y: (_, List[_]) = (%x, Cons(1f, Nil)); %y", "(int32, List[float32])"),
        ("%xs", "match (%xs) { Cons(%x, _) => %x, Nil => 0 }", "int32"),
        ("%f", "if (%f(1)) { 1f } else { 2f }", "float32"),
        (f"%c: bool, %x: {VN}", "if (%c) { %x } else { @main(%c, exp(%x)) }", VN),
        (f"%c: bool, %x: {VN}", "if (%c) { %x } else { @main(%c, concatenate((%x, %x))) }", VQ),
        (f"%x: {VQ}", f"let %y: {VN} = %x; @id(%y)", VQ),
        (
            f"%x: {V2}",
            "let %f = fn (%y, %c) { if (%c) { %f(%y, %c) } else { %y } }; %f(%x, False)",
            V2,
        ),
    ],
)
def test_the_result_type(params, body, result):
    module = parse(f"def @main({params}) {{ {body} }}")
    assert str(module["main"].checked_type.ret_type) == result
    assert infer_types(module)["main"] is module["main"]
    relay.assert_structural_equal(relay.parse(module.astext()), module)


def test_an_operator_may_refuse_sizes_that_then_widen():
    module = parse(f"""
        def @main(%x: {V2}, %y: {V3}) {{
          let %f = fn (%z, %done) {{ if (%done) {{ %z + %y }} else {{ %f(%y, True) }} }};
          %f(%x, False)
        }}""")
    assert interpret(module, [0, 0], [1, 2, 3]).tolist() == [2, 4, 6]


def test_a_callers_size_is_not_taken_for_the_callees():
    module = parse(f"""
        def @second(%a: {VN}, %b) {{ %b }}
        def @main(%x: Tensor[(m), float32], %y: {VN}) {{ @second(%x, %y) }}""")
    assert interpret(module, [1], [2, 3]).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @main(%x) { exp(%x) }", "nothing determines the type of %x"),
        (
            "def @main() { let %f = fn (%x) { %x }; (%f(1), %f(1f)) }",
            "must be int32, but is float32",
        ),
        ("def @main() { fn (%x) { %x(%x) } }", "contains itself"),
        ("def @main() { Cons(1, Cons(1f, Nil)) }", "argument 1 of Cons"),
        ("def @main() { @id(1, 2) }", "takes 1 arguments, not 2"),
        ("def @main() { @id(1)(2) }", "cannot be called"),
        ("def @main() { @id((1,)).3 }", "has no field 3"),
        ("def @main() { @id(1) + 1f }", "add"),
        ("def @main() { if (@id(1)) { 1 } else { 2 } }", "the condition must be bool"),
        ("def @main() { ref_read(@id(1)) }", "expected a reference"),
        ("def @main[A](%x: A) -> int32 { @id(%x) }", "must be int32, but is A"),
        (f"def @f(%x: {V2}) {{ %x }} def @main(%x: {V3}) {{ @f(%x) }}", "argument 0 must be"),
        ("def @main() { match (Some(1)) { Nil => 0, _ => 1 } }", "Nil cannot match"),
        ("def @main(%x: (int32,)) { match (%x) { (_, _) => 0 } }", "cannot match"),
        ("def @main(%x: (int32,)) { match (%x) { (%y: bool,) => 0 } }", "%y must be bool"),
        ("def @main(%x: Tensor[(n + 1), int32]) { %x }", "size n is used out of scope"),
        (f"def @main(%x: List[{VN}]) {{ %x }}", "size n is used out of scope"),
        (f"def @main(%x: {VQ}) -> {VN} {{ let %y: {VN} = %x; %y }}", "size n is used out of scope"),
        (
            "def @main(%x: List[Option[int32]]) { match (%x) { Cons(Some(_), Nil) => 0 } }",
            r"no clause for Cons\(Some\(_\), Cons\(_, _\)\), Cons\(None, _\), Nil;",
        ),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(relay.TypeCheckError, match=message) as raised:
        parse(text)
    assert "in @main" in str(raised.value)


def test_every_name_must_be_bound_once_around_its_uses():
    x, one = relay.var("x", "int32"), relay.const(1)
    for body, message in [
        (x, "nothing binds it"),
        (relay.Let(x, one, x) + x, "nothing binds it"),
        (relay.Let(x, x + one, x), "nothing binds it"),
        (relay.Let(x, one, relay.Let(x, one, x)), "bound twice"),
        (relay.Tuple([relay.op.get("exp")]), "not a value"),
        (relay.GlobalVar("missing")(), "no function @missing"),
        (relay.zeros([Symbol.named("n")], "int8"), "size n is used out of scope"),
        (relay.Function([relay.Var("y", relay.GlobalTypeVar("T")())], one), "define the type T"),
        (relay.Function([relay.Var("y", relay.TypeVar("T"))], one), "T is not a parameter"),
    ]:
        with pytest.raises(relay.TypeCheckError, match=message):
            infer_types(relay.IRModule({"main": relay.Function([], body)}))


def test_sharing_and_spans_are_kept():
    module = parse("def @main(%x: float32) { %0 = exp(@id(%x)); %0 * %0 }")
    left, right = module["main"].body.args
    assert left is right
    assert left.span.line == 1
    assert all(node.known_type is not None for node in post_order(module["main"]))


def test_callers_follow_a_replaced_function():
    module = relay.parse("def @f() { 1 } def @g() { @f() } def @main() { (@g(),) }")
    module["f"] = relay.parse("def @f() { 2 }")["f"]
    assert interpret(module) == (2,)
    module["f"] = relay.parse("def @f() { 2f }")["f"]
    with pytest.raises(relay.TypeCheckError, match="in @g"):
        infer_types(module)


@pytest.mark.parametrize(
    ("layer", "attrs", "shapes"),
    [
        ("conv2d", {"channels": 6, "kernel_size": (3, 1), "groups": 2}, [(6, 2, 3, 1)]),
        (
            "conv2d",
            {"channels": 5, "kernel_size": 2, "data_layout": "NHWC", "kernel_layout": "HWIO"},
            [(2, 2, 9, 5)],
        ),
        ("conv2d_transpose", {"channels": 6, "kernel_size": 3, "groups": 2}, [(4, 3, 3, 3)]),
        ("dense", {"units": 7}, [(7, 9)]),
        ("matmul", {"units": 7, "transpose_a": True}, [(8, 7)]),
        ("bias_add", {}, [(4,)]),
        ("prelu", {"axis": -2}, [(8,)]),
        ("layer_norm", {}, [(9,)] * 2),
        ("instance_norm", {}, [(4,)] * 2),
        ("group_norm", {"num_groups": 2}, [(4,)] * 2),
        ("batch_norm", {"axis": 2}, [(8,)] * 4),
    ],
)
def test_layers_type_their_weights(layer, attrs, shapes):
    data = relay.var("data", shape=("batch", 4, 8, 9), dtype="float64")
    result = getattr(relay.nn, layer)(data, *(relay.var("w") for _ in shapes), **attrs)
    module = infer_types(relay.IRModule.from_expr(result[0] if layer == "batch_norm" else result))
    found = [param.checked_type for param in module["main"].params[1:]]
    assert found == [relay.TensorType(shape, "float64") for shape in shapes]


def test_a_dtype_without_a_shape_is_checked():
    data = relay.var("data", shape=(2, 3))
    good, bad = (relay.nn.bias_add(data, relay.var("b", dtype=d)) for d in ("float32", "int8"))
    assert relay.transform.InferTypeLocal(good) == data.checked_type
    with pytest.raises(relay.TypeCheckError, match="%b has dtype int8"):
        relay.transform.InferTypeLocal(bad)


def test_python_numbers_take_the_dtype_that_inference_finds():
    x, y = relay.var("x", "float64"), relay.var("y")
    module = relay.IRModule.from_expr(relay.Let(y, x, 1 + y * 0.1))
    assert interpret(module, 3.0) == 1 + 3.0 * 0.1
    with pytest.raises(relay.TypeCheckError, match=r"0\.5 is not a value of int32"):
        relay.transform.InferTypeLocal(relay.Let(y, relay.const(1), y * 0.5))


def test_deep_programs_need_no_recursion():
    count = 3000
    names = [relay.var("v") for _ in range(count + 1)]
    body = names[-1]
    for _ in range(count):
        body = relay.negative(body)
    for earlier, later in reversed(list(pairwise(names))):
        body = relay.Let(later, earlier + names[0], body)
    module = relay.IRModule.from_expr(relay.Function([names[0]], body)(relay.const(2)))
    assert interpret(module) == np.int32(2 * (count + 1))
