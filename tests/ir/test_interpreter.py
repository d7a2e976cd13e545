"""What only the interpreter has. The language itself is tested in tests/language."""

import tracemalloc

import numpy as np
import pytest

import relayvm as relay
from relayvm.ir.expr import Fatal
from relayvm.ir.interpreter import Interpreter, interpret
from relayvm.prelude import Prelude
from relayvm.sizes import Symbol

COUNTING = """
def @down(%n: int32) -> int32 { if (%n == 0) { 0 } else { let %m = %n - 1; @over(%m) } }
def @over(%n: int32) -> int32 { match ((%n,)) { (%m,) => fn () { @down(%m) }() } }
def @deep(%n: int32) -> int32 { if (%n == 0) { 0 } else { 1 + @deep(%n - 1) } }
"""


def test_tail_calls_take_no_depth_and_no_memory():
    interpreter = Interpreter(relay.parse(COUNTING), max_depth=2)

    def peak(iterations):
        tracemalloc.start()
        try:
            assert interpreter.invoke("down", iterations) == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1000)  # This fills the lists in which Python keeps freed tuples.
    assert peak(1000) < peak(100) + 900 * 64  # Less than one object for each further iteration.


def test_the_depth_limit():
    interpreter = Interpreter(relay.parse(COUNTING), max_depth=50)
    assert interpreter.invoke("deep", 49) == 49
    with pytest.raises(relay.ExecutionError, match="more than 50 deep"):
        interpreter.invoke("deep", 50)


def test_long_lists_go_in_and_out():
    items = list(range(3000))
    assert Interpreter(Prelude().mod).invoke("rev", items) == items[::-1]


@pytest.mark.parametrize("signed", [False, True])
def test_elements_bind_symbols(signed):
    k = Symbol("k", signed=signed)
    x, y = relay.var("x", "int64"), relay.Var("y", relay.TensorType((), "int64", [k]))
    module = relay.IRModule.from_expr(relay.Let(y, x, relay.zeros([k * k], "int8")))
    assert interpret(module, 3).shape == (9,)
    if signed:
        assert interpret(module, -2).shape == (4,)
    else:
        with pytest.raises(relay.ExecutionError, match="cannot be negative"):
            interpret(module, -2)


def test_failures_say_where():
    module = relay.parse("def @main(%x: Tensor[(?), int32], %y: Tensor[(?), int32]) {\n%x + %y }")
    with pytest.raises(relay.ExecutionError, match=r"broadcast(.|\n)*from_string:2"):
        interpret(module, [1, 2], [1, 2, 3])
    fatal = Fatal("no luck", relay.scalar_type("int32"), relay.Span("gate"))
    with pytest.raises(relay.ExecutionError, match='no luck\n  at node "gate"'):
        interpret(relay.IRModule.from_expr(fatal))


def test_a_result_is_a_copy():
    x, given = relay.var("x", shape=(2,)), np.ones(2, "float32")
    interpret(relay.IRModule.from_expr(x), x=given)[0] = 5
    assert given.tolist() == [1, 1]


@pytest.mark.parametrize("with_lets", [False, True])
def test_a_value_is_dropped_after_its_last_use(with_lets):
    x = last = relay.var("x", shape=("n",), dtype="float64")
    for _ in range(40):
        last = last + last
    module = relay.IRModule.from_expr(relay.Function([x], last))
    module = relay.transform.ToANormalForm()(module) if with_lets else module
    data = np.ones(100_000)
    tracemalloc.start()
    try:
        result, peak = interpret(module, data), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result == 2.0**40).all() and peak < 8 * data.nbytes
