"""Text as people write it, against the same programs built in Python."""

import re

import numpy as np
import pytest

import relayvm
from relayvm.ir.equality import assert_structural_equal
from relayvm.ir.expr import Call, Function, Let, Span, Tuple, TupleGetItem, Var, const
from relayvm.ir.op import get_op
from relayvm.ir.text.parser import fromtext, parse, parse_expr, parse_file
from relayvm.ir.text.scanner import MAX_NESTING
from relayvm.ir.types import TensorType, scalar_type

SAMPLE = """\
#[version = "0.0.5"]
type Rope[T] { Strand(T), Knot(Rope[T], Rope[T]), }
// A comment that mentions #[metadata].
def @weigh(%r: Rope[Tensor[(?, 3), float32]]) -> float32 {
  match (%r) { /* Comments /* nest. */ */
    Strand(%rows) => { %0 = abs(%rows); sum(%0) * 0.5f },
    Knot(%a, %b) => @weigh(%a) + @weigh(%b),
  }
}
"""


@pytest.mark.parametrize(
    ("text", "build"),
    [
        ("%a + %b * %a - %b / 2", lambda a, b: a + b * a - b / 2),
        ("(%a+%b)*%a", lambda a, b: (a + b) * a),
        ("%a-1", lambda a, b: a - 1),
        ("%a-%b/%a", lambda a, b: a - b / a),
        ("%a - -4-1", lambda a, b: a - const(-4) - 1),
        ("%a < %b == %b >= %a + 1", lambda a, b: get_op("equal")(a < b, b >= a + 1)),
        ("((%a,), %b,).0.0", lambda a, b: TupleGetItem(TupleGetItem(Tuple([Tuple([a]), b]), 0), 0)),
        ("{ add(%a, %b,) }", lambda a, b: a + b),
        ("%1 = %a; %1 = %b; %2 = %a * %a; %1", lambda a, b: b),
        ('cast(%a, dtype = "int8")', lambda a, b: a.astype("int8")),
    ],
)
def test_expressions(text, build):
    a, b = (Var(name, scalar_type("int32")) for name in "ab")
    parsed = parse_expr(f"fn (%a:int32, %b: Tensor[(), int32]) {{ {text} }}")
    assert_structural_equal(parsed, Function([a, b], build(a, b)))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("12", np.int32(12)),
        ("--12", np.int32(12)),
        ("-2147483648", np.int32(-(2**31))),
        ("2147483648", np.int64(2**31)),
        ("-128i8", np.int8(-128)),
        ("18446744073709551615u64", np.uint64(2**64 - 1)),
        ("3f", np.float32(3)),
        ("0.25", np.float32(0.25)),
        ("1e-05f", np.float32(1e-5)),
        ("2.5f16", np.float16(2.5)),
        ("-inff64", np.float64(-np.inf)),
        ("nanf", np.float32(np.nan)),
        ("False", np.False_),
    ],
)
def test_literals(text, value):
    data = parse_expr(text).data
    assert (data.dtype, data.tobytes()) == (value.dtype, value.tobytes())


def test_a_numbered_node_is_shared_and_a_let_is_not_lost():
    shared = parse_expr("%0 = exp(1f); (%0, %0)")
    assert shared.fields[0] is shared.fields[1]
    effect = parse_expr("let %r = ref(1); ref_write(%r, 2); ref_read(%r)").body
    assert isinstance(effect, Let)


def test_only_a_function_sees_its_own_variable():
    outer = parse_expr("let %x = 1; let %x = %x; %x")
    assert outer.body.value is outer.var
    assert outer.body.body is outer.body.var
    loop = parse_expr("let %f = fn () { %f() }; %f")
    assert loop.value.body.op is loop.var


def test_the_longest_name_in_scope_wins_unless_it_is_quoted():
    function = parse_expr("fn (%t, %t.0) { (%t.0, %t.0.1, %t.1) }")
    whole, field_of_long, field_of_short = function.body.fields
    assert whole is field_of_long.tuple_value is function.params[1]
    assert field_of_short.tuple_value is function.params[0]
    assert isinstance(parse_expr('fn (%t, %"t.0") { %t.0 }').body, TupleGetItem)


def test_else_if():
    assert_structural_equal(
        parse_expr("if (True) { 1 } else if (False) { 2 } else { 3 }"),
        parse_expr("if (True) { 1 } else { if (False) { 2 } else { 3 } }"),
    )


def test_a_constructor_with_no_fields_as_a_function():
    module = parse("type T { Leaf } def @main() { (Leaf, Leaf(), fn Leaf) }")
    bare, called, itself = module["main"].body.fields
    assert bare.op is called.op is itself
    assert_structural_equal(parse(module.astext()), module)


def test_definitions_in_any_order_and_from_another_module():
    given = fromtext(SAMPLE)
    text = "def @main(%x: Tensor[(2, 3), float32]) { @later(%x) }"
    module = parse(
        text + "def @later(%x: Tensor[(?, 3), float32]) { @weigh(Strand(%x)) }", "", given
    )
    assert module["main"].checked_type.ret_type == scalar_type("float32")
    assert list(given.definitions) == ["weigh"]


def test_a_lone_expression_becomes_main():
    main = parse("free_var %x: Tensor[(n), float32]; exp(%x)")["main"]
    assert main.checked_type.arg_types == (TensorType(["n"]),)


def test_nodes_know_their_places():
    call = parse("def @main() {\n  exp(1f)\n}", "a.rly")["main"].body
    assert isinstance(call, Call)
    assert call.span == Span("a.rly", 2, 3)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.replace(" ", "\t"),
        SAMPLE.replace(" ", "\xa0"),
        SAMPLE.partition("\n")[2].rstrip(),
    ],
    ids=["byte-order mark", "CRLF", "CR", "tabs", "no-break spaces", "no header"],
)
def test_files_as_editors_save_them(saved, tmp_path):
    (tmp_path / "a.rly").write_bytes(saved.encode())
    assert_structural_equal(parse_file(tmp_path / "a.rly"), parse(SAMPLE))
    assert_structural_equal(parse(saved), parse(SAMPLE))


def test_a_file_in_another_encoding(tmp_path):
    (tmp_path / "a.rly").write_text(SAMPLE, "utf-16")
    with pytest.raises(relayvm.ParseError, match=r"a\.rly is not UTF-8"):
        parse_file(tmp_path / "a.rly")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_error_shows_its_place(newline):
    with pytest.raises(relayvm.ParseError) as caught:
        parse(newline.join(["\ufeffdef @main() {", "\tadd(1, %y)", "}"]), "model.rly")
    assert str(caught.value) == (
        "model.rly:2:9: %y is not defined here\n   add(1, %y)\n          ^"
    )


@pytest.mark.parametrize("operand", ["1f", "@f()"])
def test_a_type_error_shows_its_place(operand):
    with pytest.raises(relayvm.TypeCheckError) as caught:
        parse(f"def @f() {{ 1f }} def @main() {{\nadd(1, {operand})\n}}", "model.rly")
    assert "model.rly:2:1" in str(caught.value)
    assert str(caught.value).endswith(f"\n  add(1, {operand})\n  ^")


# The mistake is where the arrow is.
@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ('#[version = →"0.0.4"]', 'expected version "0.0.5"'),
        ("let %x = 1→\n%x", "expected ';'"),
        ("def @f() { add(1, 2→", "but the text ends"),
        ("def @f() { 1 } →1", "expected def or type"),
        ("→ad(1, 2)", "did you mean add"),
        ("fn (%x) { →x }", "as %x"),
        ("→Leaf(1)", "no constructor named Leaf"),
        ("→@missing(1)", "@missing is not defined"),
        ("→%3", "%3 is not defined"),
        ("→", "this text is empty"),
        ("(let %x = 1; %x, →%x)", "%x is not defined"),
        ("fn (%x, →%x) { 1 }", "bound twice"),
        ("def @f() { 1 } →def @f() { 1 }", "already defined"),
        ("type A { X } type B { →X }", "A already has a X"),
        ("fn (%x: →flaot32) { 1 }", "no type named flaot32"),
        ("type A[T] {} def @f(%x: →A) { 1 }", "takes 1 type arguments"),
        ("fn (%x: Tensor[(2), →float]) { 1 }", "expected a dtype"),
        ("fn (%x: Tensor[(→-1), int8]) { 1 }", "unknown one as ?"),
        ("fn (%x: Tensor[(→None), int8]) { 1 }", "? for an unknown one"),
        ("fn (%x: Tensor[(→2.5), int8]) { 1 }", "whole number"),
        ("fn (%x: Tensor[(n→ // 2), int8]) {\n1 }", "floordiv(a, b)"),
        ("fn (%x: Tensor[(n→/2), int8]) { 1 }", "floordiv(a, b)"),
        ("fn (%x: Tensor[(→floordiv(n, 0)), int8]) { 1 }", "divided by 0"),
        ("fn (%x: Tensor[(2), int8, →[a]]) { 1 }", "one for each element"),
        ("cast(1, dtype=→float32)", 'write a string "float32"'),
        ("→cast(1, dtype='int8')", "double quotes"),
        ("cast(1, dtype=→“int8”)", "double quotes"),
        ("sum(1, axis=→(0, 1))", "square brackets"),
        ("sum(1, axis=0, →axis=1)", "given twice"),
        ("sum(axis=0, →1)", "those come last"),
        ("→-exp(1f)", "write negative("),
        ("→128i8", "does not fit int8"),
        ("→1e39f", "does not fit float32"),
        ("→8_int4", "does not fit int4"),
        ("→7_float4_e2m1fn", "does not fit float4_e2m1fn"),
        ("→inf_float8_e4m3fn", "does not fit float8_e4m3fn"),
        ("→1.5i32", "cannot have a point"),
        ("→0x10", "suffix must be one of"),
        ("→" + "9" * 5000, "at most 1000 digits"),
        ("→nanf(0x1)", "not the bits of a float32 NaN"),
        ("1 →/* /* */", "never closed"),
        ('fatal[()](→"oops)', "not closed"),
        ('fatal[()](→"C:\\models")', "bad escape"),
        ("if (True) { 1 }→", "expected 'else'"),
    ],
    ids=lambda text: text[:40],
)
def test_mistakes(marked, message):
    place = f"from_string:1:{marked.index('→') + 1}: "
    with pytest.raises(relayvm.ParseError, match=f"^{place}.*{re.escape(message)}"):
        parse(marked.replace("→", ""))


@pytest.mark.parametrize("attribute", ['axis="0"', "axis=0.5", "axes=0"])
def test_a_wrong_attribute(attribute):
    with pytest.raises(relayvm.TypeCheckError, match="from_string:1:32: "):
        parse(f"fn (%x: Tensor[(2), int32]) {{  expand_dims(%x, {attribute}) }}")


NESTS = {
    "brackets": lambda n: "(" * n + "1" + ")" * n,
    "calls": lambda n: "abs(" * n + "1" + ")" * n,
    "branches": lambda n: "if (True) { 1 } else {" * n + "1" + "}" * n,
    "else if": lambda n: "if (True) { 1 } else " * n + "{ 1 }",
    "lets": lambda n: "let %x = (" * n + "1" + "); %x" * n,
    "functions": lambda n: "let %f = fn () {" * n + "1" + "}; %f()" * n,
    "matches": lambda n: "match (1) { _ => {" * n + "1" + "}}" * n,
    "scrutinees": lambda n: "match " * n + "1" + "{ _ => 1 }" * n,
    "patterns": lambda n: "fn (%x) { match %x {" + "(" * n + ")" * n + " => 1 }}",
    "types": lambda n: "fn (%x: " + "(" * n + ")" * n + ") { 1 }",
    "sizes": lambda n: "fn (%x: Tensor[(" + "max(1, " * n + "n" + ")" * n + "), int8]) { 1 }",
    "lists": lambda n: "fn (a=" + "[" * n + "]" * n + ") { 1 }",
}


@pytest.mark.parametrize("kind", NESTS)
def test_the_nesting_limit(kind):
    assert str(parse_expr(NESTS[kind](MAX_NESTING - 3)))
    with pytest.raises(relayvm.ParseError, match=f"nested more than {MAX_NESTING} deep"):
        parse(NESTS[kind](20_000))


def test_a_size_that_multiplies_out_too_far():
    product = " * ".join(f"(a{i} + b{i})" for i in range(40))
    with pytest.raises(relayvm.ParseError, match="at most 1000 terms"):
        parse(f"fn (%x: Tensor[({product}), int8]) {{ 1 }}")
