import numpy as np
import pytest

import relayvm as relay
from relayvm import analysis, transform
from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.target import parse_target
from relayvm.ir.interpreter import Interpreter, interpret
from tests.language import test_functions, test_references, test_sizes
from tests.language.conftest import plain

X = "%x: Tensor[(n, 4), float32]"
PASSES = [
    "DeadCodeElimination",
    "DefuseOps",
    "DynamicToStatic",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FuseOps",
    "InferType",
    "Inline",
    "LambdaLift",
    "SimplifyExpr",
    "SimplifyInference",
    "ToANormalForm",
    "ToGraphNormalForm",
]


def main(body):
    return f"def @main({X}) {{ {body} }}"


@pytest.mark.parametrize(
    ("step", "before", "after"),
    [
        (transform.FoldConstant(), main("exp(%x) * (1f + 2f)"), main("exp(%x) * 3f")),
        (
            transform.FoldConstant(),
            main("let %a = 1f + 2f; let %b = %x * %a; %b"),
            main("let %b = %x * 3f; %b"),
        ),
        (transform.SimplifyExpr(), main("exp(transpose(transpose(%x)))"), main("exp(%x)")),
        (transform.SimplifyInference(), main("exp(nn.dropout(%x).0)"), main("exp(%x)")),
        (
            transform.EliminateCommonSubexpr(),
            main("exp(%x) + exp(%x)"),
            main("%0 = exp(%x); %0 + %0"),
        ),
        (
            transform.EliminateCommonSubexpr(lambda call: call.op.name == "exp"),
            main("exp(abs(%x)) + exp(abs(%x))"),
            main("%0 = abs(%x); exp(%0) + exp(%0)"),
        ),
        (
            transform.DeadCodeElimination(),
            main("let %a = exp(%x); let %b = abs(%x); %b"),
            main("let %b = abs(%x); %b"),
        ),
        (
            transform.DeadCodeElimination(inline_once=True),
            main("let %a = exp(%x); let %b = %a + %a; %b"),
            main("let %a = exp(%x); %a + %a"),
        ),
        (
            transform.DynamicToStatic(),
            main("dyn.broadcast_to(sum(%x), shape_of(%x))"),
            main("broadcast_to(sum(%x), shape=[n, 4])"),
        ),
        (
            transform.ToANormalForm(),
            main("exp(abs(%x))"),
            main("let %a = abs(%x); let %b = exp(%a); %b"),
        ),
        (
            transform.ToGraphNormalForm(),
            main("let %a = abs(%x); let %b = %a + %a; %b"),
            main("%0 = abs(%x); %0 + %0"),
        ),
        (
            transform.RemoveUnusedFunctions(),
            "def @f() { 1f } def @g() { @g() }" + main("%x + @f()"),
            "def @f() { 1f }" + main("%x + @f()"),
        ),
        (
            transform.Inline(),
            "def @f(%y: Tensor[(n), float32], Inline=1) { tile(%y, reps=[n]) }"
            "def @g(%y: Tensor[(m), float32], Inline=1) { @f(exp(%y)) }"
            + main("@g(sum(%x, axis=[0]))"),
            main("tile(exp(sum(%x, axis=[0])), reps=[4])"),
        ),
        (
            transform.Sequential([transform.FuseOps(), transform.DefuseOps()]),
            main("exp(%x) + %x"),
            main("exp(%x) + %x"),
        ),
    ],
)
def test_what_a_pass_gives(step, before, after):
    given = relay.parse(before)
    with transform.PassContext(opt_level=3):
        result = step(given)
    relay.assert_structural_equal(result, relay.parse(after))
    data = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)
    np.testing.assert_allclose(interpret(result, data), interpret(given, data), rtol=1e-6)


def test_fusion_levels():
    module = relay.parse(main("exp(%x) + abs(%x)"))
    assert len(analysis.extract_fused_functions(module)) == 1
    assert str(transform.FuseOps(0)(module)).count("Primitive=1") == 3


def test_lambda_lift_makes_a_global():
    module = transform.LambdaLift()(relay.parse(main("fn (%y) { %y + %x }(exp(%x))")))
    features = analysis.detect_feature(module["main"].body)
    assert analysis.Feature.fGlobalVar in features
    assert analysis.Feature.fFunction not in features


def test_quantised_constants_are_folded_only_on_request():
    weight = relay.qnn.dequantize(relay.const([1, 2], "int8"), relay.const(0.5), relay.const(0))
    module = relay.IRModule.from_expr(weight)
    assert analysis.list_op_freqs(transform.FoldConstant()(module)) == {"qnn.dequantize": 1}
    assert transform.FoldConstant(fold_qnn=True)(module)["main"].body.data.tolist() == [0.5, 1]


def test_infer_type_leaves_its_input_alone():
    x, y = relay.var("x", shape=(2,)), relay.var("y")
    module = relay.IRModule.from_expr(relay.nn.bias_add(x, y, axis=0))
    assert transform.InferType()(module)["main"].ret_type == x.checked_type
    assert module["main"].known_type is None


RUNS = {
    test_functions.RECURSION: {"is_even": [3], "pairs_below": [4], "doubled": [[1, 2], 2]},
    test_functions.CLOSURES: {"curried": [1, 2, 3], "chosen": [True, 2], "chained": [3]},
    test_references.PROGRAM: {
        "ordered": [5],
        "separate": [5],
        "called_for_effect": [3],
        "shared_node": [5],
        "knot": [4],
        "snapshot": [[1, 2], 2],
    },
    test_sizes.PROGRAM: {"found": [[1, 0, 1]], "per_arm": [True, [1], [2, 3]], "matched": [[1]]},
}


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_keeps_the_meaning_of_the_whole_language(name):
    for text, calls in RUNS.items():
        module = relay.parse(text)
        before, after = Interpreter(module), Interpreter(getattr(transform, name)()(module))
        for entry, args in calls.items():
            assert plain(after.invoke(entry, *args)) == plain(before.invoke(entry, *args)), entry


@pytest.mark.parametrize("opt_level", [0, 3])
@pytest.mark.parametrize("name", PASSES)
def test_what_a_pass_gives_compiles(name, opt_level):
    module = relay.parse(main("let %f = fn (%y) { exp(%y) + %x }; %f(abs(%x) * 2f)"))
    executable = relay.vm.compile(getattr(transform, name)()(module), opt_level=opt_level)
    data = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)
    result = relay.vm.VirtualMachine(executable).run(data).numpy()
    np.testing.assert_allclose(result, np.exp(2 * abs(data)) + data, rtol=2e-5)


def test_a_name_has_one_level():
    shared = [step for step in pipeline(parse_target("llvm")) if hasattr(transform, step.info.name)]
    assert {"FoldConstant", "FuseOps", "ToANormalForm"} <= {step.info.name for step in shared}
    for step in shared:
        assert getattr(transform, step.info.name)().info == step.info


def test_nothing_fuses_across_a_stop():
    module = relay.parse(main("abs(annotation.stop_fusion(exp(%x)))"))
    assert relay.vm.compile(module).stats["kernels"] == 3
