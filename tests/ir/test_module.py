"""A module's tables, through the names that TVM's scripts use."""

import pickle

import pytest

import relayvm as relay
from relayvm.ir.interpreter import Interpreter, interpret

TEXT = """
type Pair { Pair(int32, int32) }
type Box[A] { Box(A) }
def @step(%x: int32) -> int32 { %x + 1 }
def @main(%x: int32) { @step(%x) }
"""


@pytest.fixture
def module():
    return relay.parse(TEXT)


def tripling():
    x = relay.var("x", "int32")
    return relay.Function([x], x * relay.const(3))


def test_global_vars_name_each_function(module):
    step, main = module.get_global_vars()
    assert (step.name_hint, main.name_hint) == ("step", "main")
    assert step is module.get_global_var("step")
    assert module[main] is module["main"]
    assert relay.IRModule().get_global_vars() == []


def test_global_type_vars_name_each_data_type(module):
    pair, box = module.get_global_type_vars()
    assert (pair.name_hint, box.name_hint) == ("Pair", "Box")
    assert box == module.get_global_type_var("Box")
    assert len(module[pair].constructors[0].inputs) == 2
    assert relay.IRModule().get_global_type_vars() == []


@pytest.mark.parametrize("key", [relay.IRModule.get_global_var, lambda module, name: name])
def test_callers_get_an_updated_function(module, key):
    assert interpret(module, 5) == 6
    module.update_func(key(module, "step"), tripling())
    assert interpret(module, 5) == 15
    assert relay.vm.VirtualMachine(relay.vm.compile(module)).run(5).numpy() == 15


def test_update_func_adds_a_new_function(module):
    triple = relay.GlobalVar("triple")
    module.update_func(triple, tripling())
    assert module.get_global_vars()[-1] is triple


def test_a_refused_update_changes_nothing(module):
    with pytest.raises(relay.TypeCheckError, match="free variables %y"):
        module.update_func("step", relay.Function([], relay.var("y", "int32")))
    assert interpret(module, 5) == 6


def test_a_deep_module_with_sizes_pickles():
    steps = "let %x = negative(%x);" * 2000
    module = relay.parse(
        f"""{TEXT} def @deep(%x: Tensor[(n, ?), float32]) {{
            {steps} Box(reshape(tile(%x, reps=[floordiv(n, 2) + 1, 1]), newshape=[-1])) }}"""
    )
    module = relay.transform.ToANormalForm()(module)
    copy = pickle.loads(pickle.dumps(module))
    relay.assert_structural_equal(copy, module)
    assert copy["deep"].params[0].shape[0] is module["deep"].params[0].shape[0]
    assert Interpreter(copy).invoke("deep", [[1.0], [2.0]])[0].tolist() == [1, 2, 1, 2]
