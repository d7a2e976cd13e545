"""Each pass, as text in and text out."""

import numpy as np
import pytest

import relayvm
from relayvm.compiler.analysis.groups import operator_calls
from relayvm.compiler.fusion.policy import fuse_ops
from relayvm.compiler.passes.cleanup import (
    eliminate_common_subexpressions,
    eliminate_dead_code,
    fold_constants,
)
from relayvm.compiler.passes.invariants import hoist_invariants
from relayvm.compiler.passes.lambdas import lift_lambdas
from relayvm.compiler.passes.normalize import expand_composites, to_a_normal_form
from relayvm.compiler.passes.simplify import RULES, simplify
from relayvm.ir.blocks import is_primitive, split_block
from relayvm.ir.equality import assert_structural_equal, structural_equal
from relayvm.ir.expr import Call
from relayvm.ir.interpreter import interpret
from relayvm.ir.passes import run_passes
from tests.compiler.witnesses import Witnesses, whole_numbers
from tests.ops.samples import assert_agree

X = "%x: Tensor[(n, 4, 6), float32]"


def main(body, params=X):
    return f"def @main({params}) {{ {body} }}"


def after(program, *passes):
    module = relayvm.parse(program) if isinstance(program, str) else program
    return run_passes(module, [to_a_normal_form, expand_composites, *passes], 3)


def assert_gives(passes, before, expected):
    result = after(before, *passes, eliminate_dead_code)
    assert_structural_equal(result, after(expected))
    assert_structural_equal(relayvm.parse(result.astext()), result)


def calls_in(module):
    return [step for _, step in split_block(module["main"].body)[0] if isinstance(step, Call)]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.apply.__name__)
def test_a_rule_rewrites_its_witness_and_keeps_its_value(rule, monkeypatch):
    monkeypatch.setitem(simplify.change.__globals__, "RULES", [rule])
    before = after(main(rule.witness))
    rewritten = after(before, simplify, eliminate_dead_code)
    assert not structural_equal(rewritten, before)
    for n in (0, 1, 3):
        x = np.arange(n * 24, dtype=np.float32).reshape(n, 4, 6)
        assert_agree(interpret(rewritten, x), interpret(before, x))


@pytest.mark.parametrize(
    "body",
    ["add(%x, 0f)", "multiply(%x, 0f)", "strided_slice(%x, begin=[0], end=[9], axes=[0])"],
)
def test_what_only_looks_like_an_identity_stays(body):
    assert_gives([simplify], main(body), main(body))


def test_folding_evaluates_constants_and_chooses_arms():
    before = main("if (less(1, 2)) { multiply(%x, add(1f, 2f)) } else { exp(%x) }")
    assert_gives([fold_constants], before, main("multiply(%x, 3f)"))


def test_folding_states_shapes_as_sizes():
    before = main('multiply(take(shape_of(exp(%x), dtype="int64"), 0), 2i64)')
    assert_gives([fold_constants], before, main("from_sizes(values=[2 * n])"))


def test_folding_leaves_a_failure_to_the_run():
    assert_gives([fold_constants], main("divide(1, 0)"), main("divide(1, 0)"))


def test_equal_calls_are_shared():
    passes = [eliminate_common_subexpressions]
    assert_gives(passes, main("add(exp(%x), exp(%x))"), main("%0 = exp(%x); add(%0, %0)"))


@pytest.mark.parametrize(
    "body",
    [
        "(divide(%x, 0f), divide(%x, -0f))",
        "(sum(%x, axis=[0]), sum(%x, axis=[1]))",
        "(random.entropy(), random.entropy())",
        "(ref(%x), ref(%x))",
        "(if (less(sum(%x), 0f)) { exp(%x) } else { %x }, exp(%x))",
    ],
)
def test_calls_that_may_differ_are_not_shared(body):
    assert_gives([eliminate_common_subexpressions], main(body), main(body))


def test_dead_code_goes():
    assert_gives([], main("let %a = exp(%x); let %b = (%a, ref(%a)); %x"), main("%x"))


@pytest.mark.parametrize(
    "body",
    [
        "let %r = ref(%x); let %u = ref_write(%r, exp(%x)); ref_read(%r)",
        "let %r = ref(1); let %u = if (less(sum(%x), 0f)) { ref_write(%r, 2) } else { () }; %r",
        'let %u = fatal[int32]("stop"); %x',
        "let %u: Tensor[(3, 4, 6), float32] = %x; %x",
    ],
)
def test_effects_and_checks_stay(body):
    assert_gives([], main(body), main(body))


def test_a_dead_operator_leaves_its_check():
    check = """vm.check(
      condition=is_zero(n - 1), operator="squeeze",
      message="cannot drop axis 0, whose size is {}", details=[n]
    )"""
    assert_gives([], main("let %u = squeeze(%x, axis=[0]); %x"), main(f"let %u = {check}; %x"))


def loop(before, step):
    return main(f"""
        {before}
        let %loop = fn (%i: int32, %y: Tensor[(n, 4, 6), float32]) -> Tensor[(n, 4, 6), float32] {{
          if (less(%i, 3)) {{ %loop(add(%i, 1), {step}) }} else {{ %y }}
        }};
        %loop(0, %x)
    """)


def test_an_invariant_leaves_its_loop():
    before, expected = loop("", "add(%y, exp(%x))"), loop("let %e = exp(%x);", "add(%y, %e)")
    assert_gives([hoist_invariants], before, expected)


@pytest.mark.parametrize(
    "step",
    ["exp(%y)", "add(%y, squeeze(%x, axis=[0]))", 'add(%y, take(%x, 9, axis=0, mode="raise"))'],
)
def test_what_changes_or_may_fail_stays_in_its_loop(step):
    assert_gives([hoist_invariants], loop("", step), loop("", step))


def test_a_lifted_function_is_passed_what_it_captures():
    before = main("let %f = fn (%y: float32) { add(%a, %y) }; %f(1f)", "%a: float32")
    lifted = "def @f(%a: float32, %y: float32, Lifted=1) -> float32 { add(%a, %y) }"
    assert_gives([lift_lambdas], before, main("@f(%a, 1f)", "%a: float32") + lifted)


# A program, and the operators of each of its kernels.
FUSED = {
    "nn.relu(add(exp(%x), 1f))": ["exp add nn.relu"],
    "%0 = exp(%x); add(tanh(%0), erf(%0))": ["exp tanh erf add"],
    "%0 = exp(%x); (%0, tanh(%0))": ["exp tanh"],
    "sqrt(sum(abs(%x), axis=[2]))": ["abs sum sqrt"],
    "%0 = exp(%x); divide(%0, sum(%0, axis=[2], keepdims=True))": ["exp sum divide"],
    "tanh(nn.batch_matmul(%x, transpose(%x, axes=[0, 2, 1])))": ["transpose nn.batch_matmul tanh"],
    # Each of these would repeat work in one kernel.
    "nn.batch_matmul(exp(%x), %x, transpose_b=True)": ["exp", "nn.batch_matmul"],
    "add(expand_dims(exp(%x), axis=1), %x)": ["exp", "expand_dims add"],
    "nn.softmax(nn.softmax(%x, axis=1), axis=2)": ["nn.softmax", "nn.softmax"],
    "sum(nn.batch_matmul(%x, %x, transpose_b=True), axis=[2])": ["nn.batch_matmul", "sum"],
    "matrix_set_diag(nn.softmax(%x), sum(%x, axis=[2]))": ["nn.softmax", "sum", "matrix_set_diag"],
    "exp(sort(exp(%x)))": ["exp", "exp"],
}


@pytest.mark.parametrize("body", FUSED)
def test_fusion(body):
    groups = [step.op for step in calls_in(after(main(body), fuse_ops)) if is_primitive(step.op)]
    assert [" ".join(c.op.name for c in operator_calls(group)) for group in groups] == FUSED[body]
    Witnesses(main(body), levels=[3]).agree(whole_numbers((3, 4, 6), most=1))
