"""Passes, their diffs, and kernels."""

import llvmlite.binding as llvm
import pytest

import relayvm
from relayvm import debug, vm
from relayvm.debug.diffing import module_diff
from relayvm.instrument import pass_instrument
from relayvm.transform import PassContext
from tests.debug import models


def changed_lines(diff):
    return [line for line in diff.split("\n")[2:] if line[0] in "+-"]


@pytest.mark.parametrize("level", [0, 3])
def test_the_stages_are_those_of_a_compile(level):
    seen = []

    @pass_instrument
    class Watch:
        def run_after_pass(self, mod, info):
            seen.append((info.name, str(mod)))

    mod = models.countdown()
    with PassContext(instruments=[Watch()]):
        vm.compile(mod, opt_level=level)
    stages = debug.passes(mod, opt_level=level)
    assert [(stage.name, str(stage.module)) for stage in stages[1:]] == seen
    with PassContext(disabled_pass=["FuseOps"]):
        assert debug.passes(mod)[-1].name == "LambdaLift"


def test_the_effect_of_a_pass():
    mod = relayvm.parse("def @main(%x: float32) { exp(%x) + exp(%x) + log(2f) }")
    stages = debug.passes(mod)
    assert "-1 log" in str(stages["FoldConstant"])
    assert "-1 exp" in str(stages["EliminateCommonSubexpr"])
    assert (stages["FuseOps"].changed, stages["SimplifyExpr"].changed) == (True, False)
    assert stages.diff("SimplifyExpr") == "(no difference)"
    with pytest.raises(relayvm.InputError, match="the stages are input, ToANormalForm"):
        stages["Fuse"]


def test_a_diff_ignores_renumbering():
    mod = relayvm.parse("def @main(%x: float32) { log(%x); tanh(sin(cos(exp(%x)))) }")
    [line] = changed_lines(debug.passes(mod).diff("DeadCodeElimination"))
    assert line == "-  let %v: float32 = log(%x);"


def test_a_diff_sees_swapped_operands():
    text = "def @main(%x: float32) {{ let %v1 = exp(%x); let %v2 = log(%x); {} }}"
    old, new = (relayvm.parse(text.format(end)) for end in ("%v1 - %v2", "%v2 - %v1"))
    assert [line[:20] for line in changed_lines(module_diff(old, new, "ab"))] == [
        "-  subtract(%v1, %v2",
        "+  subtract(%v2, %v1",
    ]


@pytest.mark.parametrize("level", [0, 3])
def test_the_kernels_are_those_that_run(level):
    mod = models.layer()
    profile = vm.VirtualMachine(vm.compile(mod, opt_level=level)).profile(models.X)
    listed = debug.kernels(mod, opt_level=level)
    assert {(k.name, k.nodes) for k in listed} == {(k.name, k.sources) for k in profile.kernels}
    for kernel in listed:
        for key in (kernel.number, kernel.name, *kernel.nodes):
            assert debug.kernel(mod, key, opt_level=level) is kernel


@pytest.mark.parametrize(
    ("target", "multiply_add"),
    [("llvm -mcpu=x86-64-v3", "vfmadd"), ("llvm -mtriple=aarch64-linux-gnu", "fmla")],
)
def test_the_views_of_a_kernel(target, multiply_add):
    kernel = debug.kernel(models.layer(), "MatMul", target)
    assert "packed_matmul(" in kernel.relay
    assert "in parallel(" in kernel.nest
    assert "multiply_add(" in kernel.nest
    llvm.parse_assembly(kernel.llvm).verify()
    assert multiply_add in kernel.assembly


def test_a_node_without_a_kernel():
    mod = relayvm.parse("def @main(%x: float32) { let %known = log(2f); %x + %known }")
    with pytest.raises(relayvm.InputError, match='no kernel computes "known"'):
        debug.kernel(mod, "known")
    with pytest.raises(relayvm.InputError, match="there is no kernel 1"):
        debug.kernel(mod, 1)
