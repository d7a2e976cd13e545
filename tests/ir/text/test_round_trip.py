"""Whatever the printer writes, the parser reads back."""

import random
import re

import numpy as np
import pytest

import relayvm
from relayvm import dtypes, sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.equality import assert_structural_equal, structural_hash
from relayvm.ir.expr import Call, Constant, Function, If, Span, Tuple, Var, const
from relayvm.ir.interpreter import interpret
from relayvm.ir.library import Prelude
from relayvm.ir.module import IRModule
from relayvm.ir.op import get_op
from relayvm.ir.text.parser import parse, parse_expr
from relayvm.ir.text.printer import format_expr
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType, scalar_type
from relayvm.sizes import Symbol
from tests.ir.text.programs import NAMES, random_bits, random_module, random_size
from tests.ops.samples import sample_calls


def read_back(function):
    return parse(IRModule({"main": function}).astext())["main"]


@pytest.mark.parametrize("seed", range(120))
def test_random_modules(seed):
    module = random_module(seed)
    parsed = parse(module.astext().encode().decode())
    assert_structural_equal(parsed, module)
    assert structural_hash(parsed) == structural_hash(module)


def test_every_operators_sample_calls():
    for call in sample_calls():
        function = call.function({})
        assert_structural_equal(read_back(function), function)


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_scalars_keep_their_bits(dtype):
    rng = random.Random(dtype)
    edges = [0, *dtypes.limits(dtype), *([-0.0, np.nan] if dtype in dtypes.FLOATS else [])]
    values = [np.array(edge, dtypes.to_numpy(dtype)) for edge in edges]
    values += [random_bits(rng, dtype) for _ in range(300)]
    parsed = parse_expr(format_expr(Tuple([Constant(value) for value in values])))
    for field, value in zip(parsed.fields, values, strict=True):
        assert (field.data.dtype, field.data.tobytes()) == (value.dtype, value.tobytes())


def test_a_float_that_rounding_twice_would_change():
    value = np.array(0x15AE43FD, np.uint32).view(np.float32)
    assert np.float32(float("7.038531e-26")) != value
    assert parse_expr(format_expr(Constant(value))).data.tobytes() == value.tobytes()


def test_float_attributes_keep_their_bits():
    rng = random.Random(0)
    values = [float(random_bits(rng, "float64")) for _ in range(300)] + [1.0, -0.0, 1e-5, -np.inf]
    parsed = read_back(Function([], Tuple([]), attrs={"values": values}))
    assert np.array(parsed.attrs["values"]).tobytes() == np.array(values).tobytes()


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, lambda x: x[::-1], lambda x: x.astype(">f4")]
)
def test_weights_of_any_layout(layout):
    weight = layout(np.arange(6, dtype=np.float32).reshape(2, 3))
    np.testing.assert_array_equal(read_back(Function([], Constant(weight))).body.data, weight)


def test_sizes_keep_their_values():
    rng = random.Random(0)
    symbols = [Symbol("n", signed=True), Symbol("n"), Symbol.named("n"), Symbol.named("a + b")]
    param = Var("x", TensorType([4], "int64", symbols))
    written = [random_size(rng, symbols) for _ in range(200)]
    parsed = read_back(Function([param], Tuple([]), attrs={"sizes": written}))
    for point in [(-4, 2, 7, 1), (5, 9, 3, 3), (1, 1, 1, 1)]:
        before = dict(zip(symbols, point, strict=True))
        after = dict(zip(parsed.params[0].checked_type.values, point, strict=True))
        got = [sizes.substitute(size, after) for size in parsed.attrs["sizes"]]
        assert got == [sizes.substitute(size, before) for size in written]


@pytest.mark.parametrize("name", [name for name in NAMES if name], ids=ascii)
def test_names_stay_text(name):
    x = Var(name, TensorType([name]))
    exp = Call(get_op("exp"), [x], span=Span(name))
    parsed = read_back(Function([x], Call(get_op("abs"), [exp], span=Span(name + "!"))))
    assert parsed.params[0].name_hint == name
    assert parsed.params[0].checked_type.shape == (Symbol.named(name),)
    assert (parsed.body.span, parsed.body.args[0].span) == (Span(name + "!"), Span(name))


def test_parameters_keep_their_names_when_others_clash():
    params = [Var(name, scalar_type("int32")) for name in ["", "v", "x", "x", "x1"]]
    names = [param.name_hint for param in read_back(Function(params, Tuple(params))).params]
    assert [names[1], names[2], names[4]] == ["v", "x", "x1"]
    assert len(set(names)) == 5


def test_constant_elements_are_left_out_and_found_again():
    block = BlockBuilder()
    shape = block.emit(const([2, 3], "int64") + const([1, 1], "int64"), "shape")
    text = IRModule.from_expr(block.finish(shape)).astext()
    assert "let %shape: Tensor[(2), int64] =" in text
    assert parse(text)["main"].body.var.checked_type.values == (3, 4)


def test_an_expression_with_free_variables():
    x, y = Var("x", TensorType([Symbol("n")])), Var("y")
    expr = Tuple([x + const([1.5]), y])
    assert_structural_equal(parse_expr(format_expr(expr, metadata=True)), expr, map_free_vars=True)


@pytest.mark.parametrize("with_lets", [False, True])
def test_a_chain_longer_than_pythons_stack(with_lets):
    block, x = BlockBuilder(), Var("x", TensorType(["n"]))
    value = x
    for _ in range(3000):
        value = block.emit(value + x) if with_lets else value + x
    function = Function([x], block.finish(value) if with_lets else value)
    assert_structural_equal(read_back(function), function)


def test_a_chain_of_branches_does_not_nest():
    value = x = Var("x", TensorType([2]))
    for _ in range(300):
        value = If(const(True), -value, value)
    text = format_expr(Function([x], value))
    assert max(map(len, re.findall(r"^ *", text, re.MULTILINE))) == 4
    assert sum(isinstance(node, If) for node in post_order(parse_expr(text))) == 300


def test_printing_any_depth():
    value = x = Var("x", TensorType([2]))
    for _ in range(400):
        value = If(const(True), x, value)
    assert format_expr(value).count("else") == 400


def test_the_prelude():
    module = Prelude().mod
    assert_structural_equal(parse(module.astext()), module)


@pytest.mark.parametrize("seed", range(20))
def test_a_module_that_is_read_back_computes_the_same(seed):
    def outcome(module):
        try:
            return np.asarray(
                interpret(module, np.float32([1, -2]), np.float32([5, 7]))[0]
            ).tolist()
        except relayvm.ExecutionError:
            return "failed"

    module = random_module(seed)
    assert outcome(parse(module.astext())) == outcome(module)
