import itertools

import numpy as np
import pytest

from relayvm.ir.equality import assert_structural_equal, structural_equal, structural_hash
from relayvm.ir.expr import Constant, Function, Let, Span, Tuple, Var
from relayvm.ir.text.parser import parse, parse_expr
from relayvm.ir.types import FuncType, TensorType, TypeVar

TYPES = parse("type T[A] { One(A), Two(A), Zero }")


def vector(size):
    return f"Tensor[({size}), int32]"


# The programs of one row are equal, and those of different rows are not.
CLASSES = [
    ["fn (%x, %y) { %x - %y }", "fn (%y, %x) { subtract(%y, %x) }"],
    ["fn (%x, %y) { %y - %x }"],
    ["fn (%x, %y) { %x + %y }"],
    ["fn (%x, %y, Primitive=1) { %x + %y }"],
    ["fn (%x: int32, %y) { %x + %y }"],
    ["fn (%x) { %0 = exp(%x); (%0, %0) }"],
    ["fn (%x) { (exp(%x), exp(%x)) }"],
    ["%0 = 1; %1 = (); %2 = Zero; (%0, %0, %1, %1, %2, %2)", "(1, 1, (), (), Zero, Zero)"],
    ["let %x = 1; let %y = 1; %x", "let %a: int32 = 1; let %b = 1; %a"],
    ["let %x = 1; let %y = 1; %y"],
    ["let %f = fn () { %f() }; %f", "let %g = fn () { %g() }; %g"],
    ["0f"],
    ["-0f"],
    ["0"],
    ["nanf", "nanf32"],
    ["nanf(0x7fc00001)"],
    ["fn (%x) { sum(%x) }", "fn (%x) { sum(%x, axis=None) }"],
    ["fn (%x) { sum(%x, axis=[0]) }"],
    ["fn (%x) { %x.0 }"],
    ["fn (%x) { %x.1 }"],
    ["fn (%x) { ref(%x) }"],
    ["fn (%x) { ref_read(%x) }"],
    ["fn [A, B](%x: A, %y: B) { %x }", "fn [B, A](%x: B, %y: A) -> B { %x }"],
    ["fn [A, B](%x: B, %y: A) { %x }"],
    ["fn (%x) { match %x { One(%a) => %a } }", "fn (%x) { match %x { One(%b) => %b } }"],
    ["fn (%x) { match? %x { One(%a) => %a } }"],
    ["fn (%x) { match %x { Two(%a) => %a } }"],
    ["One(1)", "One[int32](1)"],
    ["Zero[int8]"],
    ["Zero[int32]"],
    ["@f"],
    ["@g"],
    ['fatal[()]("a")'],
    ['fatal[()]("b")'],
    [f"fn (%x: {vector(sizes)}) {{ 1 }}" for sizes in ["n, n", "m, m", "$n, $n"]],
    [f"fn (%x: {vector(sizes)}) {{ 1 }}" for sizes in ["n, m", "m, n", "$n, n"]],
    [f"fn (%x: {vector('?, ?')}) {{ 1 }}"],
    [f"fn (%x: {vector(sizes)}) {{ 1 }}" for sizes in ["a, b, min(a, b)", "z, y, min(z, y)"]],
    [f"fn (%x: {vector(sizes)}) {{ 1 }}" for sizes in ["a, b, a - b", "b, a, b - a"]],
    [f"fn (%x: {vector('a, b, b - a')}) {{ 1 }}"],
    [f"(fn (%x: {vector('n')}) {{ 1 }}, fn (%x: {vector(size)}) {{ 1 }})" for size in "nm"],
    [f"fn (%x: {vector(size)}) {{ iota(length={size}) }}" for size in "nm"],
    [f"fn (%x: {vector('m')}) {{ iota(length=n) }}"],
    ["fn (%x: Tensor[(), int32, [$a]]) { 1 }", "fn (%x: Tensor[(), int32, [b]]) { 1 }"],
    ["fn (%x: Tensor[(), int32, [~a]]) { 1 }"],
    ["fn (%x: Tensor[(), int32, [3]]) { 1 }"],
    ["fn (%x: int32) { 1 }"],
]


def test_programs_are_equal_only_within_their_class():
    programs = [(row, text) for row, texts in enumerate(CLASSES) for text in texts]
    left, right = ({text: parse_expr(text, TYPES) for _, text in programs} for _ in range(2))
    for (row, a), (other, b) in itertools.product(programs, programs):
        assert structural_equal(left[a], right[b]) == (row == other), (a, b)
        assert (structural_hash(left[a]) == structural_hash(right[b])) == (row == other), (a, b)


def test_free_variables_are_renamed_only_on_request():
    x, y = Var("x", TensorType(["n"])), Var("x", TensorType(["m"]))
    assert structural_equal(x + x, x + x)
    assert not structural_equal(x + x, y + y)
    assert structural_equal(x + x, y + y, map_free_vars=True)
    assert structural_hash(x + x, map_free_vars=True) == structural_hash(y + y, map_free_vars=True)
    assert not structural_equal(Tuple([x, y]), Tuple([x, x]), map_free_vars=True)
    assert not structural_equal(Function([x], x), Function([y], x))


def test_types_and_lists():
    a, b = TypeVar("A"), TypeVar("A")
    assert structural_equal([FuncType([a], a, [a])], [FuncType([b], b, [b])])
    assert not structural_equal(a, b)
    assert not structural_equal(TensorType(["n"]), TensorType(["m"]))
    assert not structural_equal([a], [a, a])


def test_constants_compare_by_value_shape_and_dtype():
    data = np.arange(4, dtype=np.int32)
    assert structural_equal(Constant(data, Span("a")), Constant(data.astype(">i4")))
    for other in (data.reshape(2, 2), data.view(np.uint32), data[::-1]):
        assert not structural_equal(Constant(data), Constant(other))


def test_modules():
    module = parse("type T[A] { X(A), Y } def @f() { 1 } def @g() { 2 }")
    assert_structural_equal(module, parse("type T[B] { X(B), Y } def @g() { 2 } def @f() { 1 }"))
    for other in [
        "type T[A] { Y, X(A) } def @f() { 1 } def @g() { 2 }",
        "type T[A] { X(A), Y } def @f() { 2 } def @g() { 1 }",
        "type T[A] { X(A), Y } def @f() { 1 }",
        "#[attributes(a=1)] type T[A] { X(A), Y } def @f() { 1 } def @g() { 2 }",
    ]:
        assert not structural_equal(module, parse(other))


def test_the_assertion_shows_the_first_difference():
    with pytest.raises(ValueError, match="first differ at\n  2f\nand\n  3f"):
        assert_structural_equal(parse_expr("(1f, exp(2f))"), parse_expr("(1f, exp(3f))"))


def test_a_let_need_not_repeat_its_values_type():
    value = Constant(np.int32([1, 2]))
    plain = Let(Var("x"), value, value)
    assert structural_equal(plain, Let(Var("x", TensorType([2], "int32")), value, value))
    assert not structural_equal(plain, Let(Var("x", TensorType([None], "int32")), value, value))
