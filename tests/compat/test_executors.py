import numpy as np
import pytest

import relayvm as relay

TEXT = """
type Pair { Both(int32, Tensor[(2), float32]) }
def @twice(%n: int32) { %n * 2 }
def @main(%n: int32, %w: Tensor[(2), float32]) { Both(@twice(%n), %w) }
"""


@pytest.fixture(params=["debug", "vm"])
def kind(request):
    return request.param


def test_main_with_params(kind):
    params = {"w": relay.nd.array(np.float32([1, 2]))}
    pair = relay.create_executor(kind, relay.parse(TEXT), relay.cpu(), params=params).evaluate()(
        n=4
    )
    assert isinstance(pair, relay.vm.ADT)
    assert (pair.tag, pair[0].numpy(), pair[1].numpy().tolist()) == (0, 8, [1, 2])


def test_globals_functions_and_other_expressions(kind):
    module = relay.parse(TEXT)
    executor, twice = relay.create_executor(kind, module), module.get_global_var("twice")
    n = relay.var("n", "int32")
    assert executor.evaluate(twice)(3).numpy() == 6
    assert executor.evaluate(relay.Function([n], twice(n) + 1))(3).numpy() == 7
    assert executor.evaluate(twice(n), {n: relay.const(5)}).numpy() == 10
    assert executor.evaluate(relay.Function([n], n))(relay.nd.array(np.int32(2))).numpy() == 2
    halves = relay.create_executor(kind).evaluate(relay.split(relay.arange(2), 2))
    assert [half.numpy().tolist() for half in halves] == [[0], [1]]


def test_other_kinds_are_refused():
    with pytest.raises(relay.UnsupportedError, match='not "jit"'):
        relay.create_executor("jit")


def test_constants_and_arrays_stand_for_each_other(kind):
    x, executor = relay.var("x", "int32"), relay.create_executor(kind)
    assert executor.evaluate(relay.Function([x], x + x))(relay.const(2)).numpy() == 4
    assert executor.evaluate(x + x, binds={x: np.int32(3)}).numpy() == 6


def test_an_empty_list_can_go_to_a_parameter_without_a_type(kind):
    mod = relay.prelude.Prelude().mod
    x, nil = relay.var("x"), mod.get_constructor("Nil")
    assert relay.create_executor(kind, mod).evaluate(relay.Function([x], x)(nil())) == []
