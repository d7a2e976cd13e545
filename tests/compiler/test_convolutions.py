"""What lies around a convolution joins it, and the result stays the same."""

import numpy as np
import pytest

from relayvm.compiler.passes.cleanup import eliminate_dead_code
from relayvm.compiler.passes.convolutions import fold_scales, restore_dilation
from relayvm.compiler.passes.normalize import to_a_normal_form
from relayvm.compiler.passes.simplify import simplify
from relayvm.ir.expr import Call, Constant, If, Let, Var, const
from relayvm.ir.interpreter import interpret
from relayvm.ir.op import Op
from relayvm.ir.passes import run_passes
from relayvm.ir.traversal import post_order
from tests.compiler.witnesses import Witnesses, call, inputs_for, module_of, tensor, weight
from tests.ops.samples import assert_agree

LAST = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
X = tensor("x", "n", "h", "w", 4)


def convolved(x, **attrs):
    return call("nn.conv2d", x, weight(3, 2, 4 // attrs.get("groups", 1), 4), **LAST, **attrs)


def operators_after(step, *results, params=(X,)):
    """The names that are left, once the rewritten program is seen to give the same values."""
    module = module_of(list(params), *results)
    rewritten = run_passes(module, [to_a_normal_form, step, eliminate_dead_code], 3)
    for sizes in ({"n": 2, "h": 9, "w": 10}, {"n": 1, "h": 12, "w": 7}):
        inputs = inputs_for(module, **sizes)
        assert_agree(interpret(rewritten, *inputs), interpret(module, *inputs))
    calls = [x.op for x in post_order(rewritten["main"]) if isinstance(x, Call)]
    return [op.name for op in calls if isinstance(op, Op) and op.name != "vm.check"]


def in_blocks(x, convolve, cell):
    """As TensorFlow dilates: padded to whole blocks, and cropped again."""
    extras = [-(length + 3) % size for length, size in zip(x.shape[1:], cell, strict=False)]
    blocks = call("nn.space_to_batch_nd", x, cell, [(1, 2 + extra) for extra in extras])
    return call("nn.batch_to_space_nd", convolve(blocks), cell, [(0, extra) for extra in extras])


@pytest.mark.parametrize("groups", [1, 4])
def test_a_convolution_of_blocks_is_a_dilated_one(groups):
    result = in_blocks(X, lambda blocks: convolved(blocks, groups=groups), (2, 3))
    assert operators_after(restore_dilation, result) == ["nn.pad", "nn.conv2d"]
    Witnesses(module_of([X], result), levels=[3]).agree_at(n=2, h=7, w=8)


def test_so_is_that_of_a_sequence():
    def as_one_row(blocks):
        row = call("nn.conv2d", call("expand_dims", blocks, 1), weight(1, 3, 4, 5), **LAST)
        return call("squeeze", row, [1])

    x = tensor("x", "n", "w", 4)
    left = operators_after(restore_dilation, in_blocks(x, as_one_row, (3,)), params=[x])
    assert left == ["nn.pad", "expand_dims", "nn.conv2d", "squeeze"]


@pytest.mark.parametrize("attrs", [{"strides": 2}, {"padding": 1}])
def test_blocks_stay_if_their_convolution_strides_or_pads(attrs):
    result = in_blocks(X, lambda blocks: convolved(blocks, **attrs), (2, 2))
    assert "nn.batch_to_space_nd" in operators_after(restore_dilation, result)


def test_bias_and_batch_norm_become_weights_and_one_bias():
    result = weight(1, 1, 4) + (convolved(X) + weight(4)) * weight(1, 4) * 2.0
    assert operators_after(fold_scales, result) == ["nn.conv2d", "add"]


def test_channels_may_come_first():
    x = tensor("x", "n", 4, "w")
    result = call("nn.conv1d", x, weight(6, 2, 3), groups=2) * weight(6, 1)
    assert operators_after(fold_scales, result, params=[x]) == ["nn.conv1d"]


def test_a_convolution_is_never_repeated_or_moved():
    once, named = convolved(X), Var("y")
    biased = once + weight(4)
    for results in [(once, once * 2.0), (biased, biased * 2.0), (once, biased * 2.0)]:
        assert operators_after(fold_scales, *results).count("nn.conv2d") == 1
    in_a_branch = Let(named, once, If(call("any", X > 0.0), named * 2.0, X))
    assert operators_after(fold_scales, in_a_branch)[0] == "nn.conv2d"


def test_only_finite_factors_for_each_channel_are_folded():
    x = tensor("x", "n", 5, "w", 4)
    for factor in (weight(3, 1, 1), Constant(np.float32([1, np.inf, 2, 3]))):
        assert "multiply" in operators_after(fold_scales, convolved(x) * factor, params=[x])


def test_a_hard_sigmoid_needs_no_division():
    clipped = call("clip", convolved(X), 0, 6)
    assert "divide" not in operators_after(simplify, clipped / 6.0)
    assert "divide" in operators_after(simplify, clipped / 7.0)


@pytest.mark.parametrize(
    ("fill", "widths", "mode"),
    [(1, (1, 1), "constant"), (0, (-1, 1), "constant"), (0, (1, 1), "edge")],
)
def test_only_added_zeros_join_a_convolution(fill, widths, mode):
    padded = call("nn.pad", X, const(fill, "float32"), [(0, 0), widths, (0, 0), (0, 0)], mode)
    assert "nn.pad" in operators_after(simplify, convolved(padded))


def test_zeros_stay_if_they_can_win_a_max_pool():
    def pooled(x, width):
        padded = call("nn.pad", x, const(0.0), [(0, 0), (width, 0), (0, 0), (0, 0)])
        return call("nn.max_pool2d", padded, pool_size=2, layout="NHWC")

    assert "nn.pad" in operators_after(simplify, pooled(X, 1))
    assert "nn.pad" in operators_after(simplify, pooled(call("nn.relu", X), 2))


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "side"),
    [(32, 32, 8, 3), (16, 16, 8, 3), (8, 16, 8, 3), (16, 16, 16, 7), (1, 40, 1, 3)],
)
def test_narrow_groups_large_windows_and_lone_filter_banks(inputs, outputs, groups, side):
    x, filters = tensor("x", 2, inputs, "h", "w"), weight(outputs, inputs // groups, side, side)
    result = call("nn.conv2d", x, filters, groups=groups, padding=side // 2)
    witnesses = Witnesses(module_of([x], result), levels=[3])
    assert "packed" not in witnesses.optimised.bytecode
    for h, w in ((1, 2), (9, 21)):
        witnesses.agree_at(h=h, w=w)
