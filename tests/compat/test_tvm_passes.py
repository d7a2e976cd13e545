"""The passes that only the mirror of TVM offers."""

import contextlib

import numpy as np
import pytest
from relayvm.compat.tvm.relay import transform

import relayvm
from relayvm.compat import tvm
from relayvm.compat.tvm import relay
from relayvm.errors import ExecutionError, InputError
from relayvm.ir.interpreter import interpret
from tests.random_programs.generator import generate
from tests.random_programs.oracle import Oracle, leaves
from tests.random_programs.rounding.step import CPU, UndecidedError

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.normal(size=(2, 3, 6, 6)).astype("float32")
x = relay.var("x", shape=(relay.Any(), 3, 6, 6))


def weight(*shape):
    return relay.const(RANDOM.uniform(0.5, 1, shape).astype("float32"))


def network():
    y = relay.nn.conv2d(relay.nn.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), weight(4, 3, 3, 3))
    y = relay.nn.batch_norm(relay.nn.bias_add(y, weight(4)), *(weight(4) for _ in range(4)))[0]
    y = relay.nn.max_pool2d(relay.nn.relu(y) * weight(4, 1, 1), 2, 2)
    y = relay.nn.conv2d(relay.concatenate([y, y + y], 1), weight(8, 1, 1, 1), groups=8)
    return tvm.IRModule.from_expr(y)


def applied(step, module, data=IMAGE, rtol=1e-5):
    """How often each operator is called afterwards. The result must not change."""
    changed = step(module)
    np.testing.assert_allclose(interpret(changed, data), interpret(module, data), rtol, rtol)
    return relay.analysis.list_op_freqs(transform.FoldConstant()(changed))


def test_an_image_changes_its_layout_once_each_way():
    step = transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"]})
    assert applied(step, network())["layout_transform"] == 2
    assert str(step(network())).count('data_layout="NHWC", kernel_layout="HWIO"') == 2


@pytest.mark.parametrize(
    ("step", "gone"),
    [
        (transform.FoldScaleAxis(), "nn.batch_norm"),
        (transform.FoldExplicitPadding(), "nn.pad"),
        (transform.CanonicalizeOps(), "nn.bias_add"),
    ],
)
def test_an_operator_goes(step, gone):
    assert gone in relay.analysis.list_op_freqs(network())
    assert gone not in applied(step, network())


def test_scales_go_into_the_weights():
    module = tvm.IRModule.from_expr(relay.nn.conv2d(x, weight(4, 3, 1, 1)) * weight(4, 1, 1))
    assert applied(transform.FoldScaleAxis(), module) == {"nn.conv2d": 1}


def test_mixed_precision_casts_once_and_gives_halves():
    assert applied(transform.ToMixedPrecision(), network(), rtol=2e-2)["cast"] == 1
    narrow = transform.ToMixedPrecision()(network())
    assert relay.create_executor("vm", narrow).evaluate()(IMAGE).dtype == "float16"
    with transform.PassContext(config={"relay.ToMixedPrecision.keep_orig_output_dtype": True}):
        assert transform.ToMixedPrecision("bfloat16")(network())["main"].body.dtype == "float32"


def test_mixed_precision_leaves_what_needs_the_range():
    product = relay.nn.conv2d(x, weight(4, 3, 1, 1))
    module = tvm.IRModule.from_expr(relay.Tuple([relay.exp(product), product + 1e9, product]))
    found = transform.ToMixedPrecision()(module)["main"].body.fields
    assert [each.dtype for each in found] == ["float32", "float32", "float16"]


def test_fake_quantisation_becomes_a_product_of_integers():
    codes = relay.var("codes", shape=(2, 8), dtype="int8")
    filters = relay.const(RANDOM.integers(-9, 9, (3, 8)), "int8")
    grid = relay.const(0.5), relay.const(1)
    product = relay.nn.dense(*(relay.qnn.dequantize(each, *grid) for each in (codes, filters)))
    module = tvm.IRModule.from_expr(relay.qnn.quantize(product, relay.const(2.0), relay.const(0)))
    step = transform.FakeQuantizationToInteger()
    assert "nn.dense" not in applied(step, module, RANDOM.integers(-9, 9, (2, 8), "int8"), 0)
    assert 'out_dtype="int32"' in str(step(module))


def test_a_pass_on_one_expression_keeps_its_variables():
    folded = transform.FoldConstantExpr(x * (relay.const(1.0) + relay.const(2.0)), tvm.IRModule())
    assert (folded.args[0], folded.args[1].data.numpy()) == (x, 3)


@pytest.mark.sample(10)
@pytest.mark.parametrize("seed", range(300))
def test_a_random_program_keeps_its_answers(seed):
    program = generate(seed)
    layouts = {"nn.conv1d": ["NWC"], "nn.conv2d": ["NHWC", "OHWI"], "nn.conv2d_transpose": ["NHWC"]}
    steps = [transform.ConvertLayout(layouts), transform.FlattenAtrousConv()]
    steps += [transform.FoldExplicitPadding(), transform.CanonicalizeOps()]
    steps += [relay.qnn.transform.CanonicalizeOps(), transform.AnnotateSpans()]
    steps += [transform.FakeQuantizationToInteger(), transform.FoldScaleAxis()]
    with transform.PassContext(opt_level=3):
        changed = transform.Sequential(steps)(program.module)
    machine = relayvm.vm.VirtualMachine(relayvm.vm.compile(changed))
    for inputs in program.runs:
        with contextlib.suppress(UndecidedError):
            try:
                expected = Oracle(program.module, CPU).expect(inputs)
            except (ExecutionError, InputError):
                continue
            pairs = zip(expected, leaves(machine.run(*inputs)), strict=True)
            assert not any(wanted.mismatch(np.asarray(found)) for wanted, found in pairs)
    narrow = transform.ToMixedPrecision()(program.module)
    assert "fatal" not in str(narrow) or "fatal" in str(changed)
