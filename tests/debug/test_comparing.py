"""Faults are planted in the compiler, and the comparison must name each."""

import numpy as np
import pytest

import relayvm
from relayvm import debug, vm
from relayvm.compiler.emit import functions
from relayvm.compiler.kernels import elementary
from relayvm.compiler.passes.simplify import RULES, Rule, producer
from relayvm.dataflow_pattern import DFPatternCallback, is_op, rewrite, wildcard
from relayvm.debug.differences import Judge
from relayvm.debug.wrong_kernels import wrong_kernel
from relayvm.ir.interpreter import interpret
from relayvm.ir.op import get_op
from relayvm.transform import function_pass
from tests.debug import models
from tests.debug.models import X
from tests.random_programs.generator import generate


@pytest.fixture
def plant_rule():
    """Adds a rule to SimplifyExpr."""
    before = list(RULES)
    yield lambda apply: RULES.append(Rule(apply, ""))
    RULES[:] = before


def tanh_minus_y_is_y(call, block):
    is_match = call.op.name == "subtract" and producer(block, call.args[0], get_op("tanh"))
    return call.args[1] if is_match else None


def reloaded(comparison, folder):
    """The saved program and inputs, on which the VM must still differ from the interpreter."""
    program, inputs = comparison.save(folder / "fault.rly")
    mod, given = relayvm.import_model(program), dict(np.load(inputs))
    got = vm.VirtualMachine(vm.compile(mod)).run(**given)
    assert Judge(None).difference(got, interpret(mod, **given))
    return mod, given


def operators(mod):
    return [node.operator for node in debug.find(mod) if node.operator != "parameter"]


def test_sound_models_agree():
    for mod, inputs in [(models.layer(), [X]), (models.countdown(), [3, [9, 1]]), models.tree()]:
        comparison = debug.compare(mod, inputs)
        assert (comparison.agrees, comparison.cause) == (True, None)
    with pytest.raises(relayvm.InputError, match="no fault to save"):
        comparison.save("never.rly")
    failing = relayvm.parse("def @main(%x: int32) { 1 / %x }")
    assert "both fail" in str(debug.compare(failing, [0]))


def test_a_wrong_rewrite_is_named(plant_rule, tmp_path):
    plant_rule(tanh_minus_y_is_y)
    comparison = debug.compare(models.layer(), {"x": X})
    assert (comparison.cause, comparison.name) == ("pass", "SimplifyExpr")
    assert comparison.nodes == ("/gap/Sub",)
    mod, inputs = reloaded(comparison, tmp_path)
    assert operators(mod) == ["tanh", "exp", "subtract"]
    assert debug.compare(mod, inputs).name == "SimplifyExpr"


def test_a_rewrite_that_is_wrong_only_in_a_late_iteration(plant_rule, tmp_path):
    plant_rule(lambda call, block: call.args[0] if call.op.name == "abs" else None)
    mod = relayvm.parse("""def @main(%x: float32, %total: float32) -> float32 {
        if (%x < -2f) { %total } else { let %size = abs(%x); @main(%x - 1f, %total + %size) }
    }""")
    comparison = debug.compare(mod, [2, 0])
    assert (comparison.name, comparison.nodes) == ("SimplifyExpr", ("size",))
    assert reloaded(comparison, tmp_path)[1] == {"x": -1}


def test_a_wrong_pass_of_the_users_on_a_graph_without_names():
    class Cancel(DFPatternCallback):
        """exp(log(x)) is x only where x is not negative."""

        x = wildcard()
        pattern = is_op("exp")(is_op("log")(x))

        def callback(self, pre, post, node_map):
            return node_map[self.x][0]

    cancel = function_pass(lambda f, mod, ctx: rewrite(Cancel(), f), opt_level=0, name="Cancel")
    x = relayvm.var("x", shape=[2])
    graph = relayvm.sum(relayvm.tanh(relayvm.exp(relayvm.log(relayvm.sin(x) * 2.0))))
    assert debug.compare(graph, [[1, 2]], first=[cancel]).agrees
    comparison = debug.compare(graph, [[1, -2]], first=[cancel])
    assert (comparison.cause, comparison.name) == ("pass", "Cancel")
    assert operators(comparison._case.module) == ["log", "exp"]


@pytest.mark.parametrize("level", [0, 3])
def test_a_wrong_kernel_is_named(level, monkeypatch, tmp_path):
    right = elementary.FUNCTIONS["float32"]["tanh"]
    monkeypatch.setitem(elementary.FUNCTIONS["float32"], "tanh", lambda x: right(x) * 1.01)
    mod = models.layer()
    comparison = debug.compare(mod, [X], opt_level=level)
    assert comparison.cause == "kernel"
    assert comparison.name == debug.kernel(mod, "Tanh", opt_level=level).name
    assert "/squashed/Tanh" in comparison.nodes
    assert "tanh" in operators(reloaded(comparison, tmp_path)[0])

    in_recursion = debug.compare(*models.tree(), opt_level=level)
    assert (in_recursion.name, in_recursion.nodes) == ("tanh", ("bent",))


def test_wrong_bytecode_is_blamed_on_no_pass_or_kernel(monkeypatch, tmp_path):
    right = functions._FunctionEmitter._value

    def first_field(self, value):
        is_field = isinstance(value, relayvm.TupleGetItem)
        return right(self, relayvm.TupleGetItem(value.tuple_value, 0) if is_field else value)

    monkeypatch.setattr(functions._FunctionEmitter, "_value", first_field)
    mod = relayvm.parse("""type Box { Box((int32, int32)) }
        def @main() { 0 }
        def @second(%box: Box) { match (%box) { Box(%pair) => %pair.1 } }""")
    comparison = debug.compare(mod, [vm.ADT("Box", [(1, 2)])], function="second")
    assert (comparison.cause, comparison.name) == ("unknown", None)
    assert "it gives 1 instead of 2" in str(comparison)
    assert interpret(reloaded(comparison, tmp_path)[0]) == 2


@pytest.mark.parametrize("seed", range(200))
@pytest.mark.sample(8)
def test_no_sound_kernel_is_blamed(seed):
    program = generate(seed)
    last = debug.passes(program.module, opt_level=3 * (seed % 2))[-1].module
    assert wrong_kernel(last, "main", program.runs[0], "llvm", Judge(None)) is None


@pytest.mark.parametrize(
    ("got", "want", "differs"),
    [
        ([1, 2, 1e-7], [1, 2, 0], False),
        ([1e-9, 3e-9], [1e-9, 2e-9], True),
        ([5.202e-42], [5.199e-42], False),
        ([0], [5e-39], True),
        ([-3e38, 1, 2, 3.1], [-3e38, 1, 2, 3], True),
        ([np.nan, np.inf], [np.nan, np.inf], False),
        ([np.nan], [1], True),
        ([1], [np.nan], True),
        ([-np.inf], [np.inf], True),
        ([1, 1], [1], True),
        ([], [], False),
    ],
)
def test_what_counts_as_a_difference(got, want, differs):
    assert bool(Judge(None).difference(np.float32(got), np.float32(want))) == differs


def test_integers_are_compared_exactly():
    assert Judge(1).difference(np.array(2**60 + 1), np.array(2**60))


def test_chance_is_refused():
    with pytest.raises(relayvm.UnsupportedError, match="differs from run to run"):
        debug.compare(relayvm.parse("random.entropy()"))
