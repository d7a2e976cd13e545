"""Channels stay last between convolutions, and the results stay the same."""

import numpy as np
import pytest

from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.target import parse_target
from relayvm.ir.expr import Call, const
from relayvm.ir.op import Op
from relayvm.ir.passes import run_passes
from relayvm.ir.traversal import post_order
from relayvm.ops.image.resizing import NOTHING
from tests.compiler.witnesses import Witnesses, call, module_of, tensor, weight

X = tensor("x", "n", 3, "h", "w")


def between_convolutions(middle):
    first = call("nn.conv2d", X, weight(12, 3, 1, 1))
    return module_of([X], call("nn.conv2d", middle(first), weight(4, 12, 1, 1)))


def operators(module):
    module = run_passes(module, pipeline(parse_target("llvm")), 3)
    calls = [node.op for node in post_order(module["main"]) if isinstance(node, Call)]
    return [op.name for op in calls if isinstance(op, Op)]


def resized(x, method, extra=0):
    size = [2 * length + extra for length in x.shape[2:]]
    mode = {"method": method, "coordinate_transformation_mode": "asymmetric"}
    return call("image.resize", x, NOTHING, NOTHING, size=size, axes=[2, 3], **mode)


def in_groups(x, step, groups=3):
    shape = [x.shape[0], groups, 12 // groups * x.shape[2] * x.shape[3]]
    stepped = step(call("reshape", x, shape, allowzero=True))
    return call("reshape", stepped, x.shape, allowzero=True)


def standardized(x, axes=(2,)):
    return call("nn.standardize", x, axes=axes)


FOLLOWING = {
    "bias and pool": lambda x: call("nn.max_pool2d", call("nn.relu", x + weight(12, 1, 1)), (2, 2)),
    "repeated pixels": lambda x: resized(x, "nearest_neighbor"),
    "nearest pixels": lambda x: resized(x, "nearest_neighbor", 1),
    "linear": lambda x: resized(x, "linear"),
    "cubic": lambda x: resized(x, "cubic", 1),
    "channels picked": lambda x: call("take", x, const(np.arange(12) * 5 % 12), axis=1),
    "group norm": lambda x: call("nn.group_norm", x, weight(12), weight(12), num_groups=4),
    "one group": lambda x: in_groups(x, standardized, 1),
    "scaled by group": lambda x: in_groups(
        x, lambda groups: standardized(groups) * weight(3, 1) + weight(1, 3, 1)
    ),
}
OTHERS = {
    "across groups": lambda x: in_groups(x, lambda groups: standardized(groups, (1, 2))),
    "softmax of groups": lambda x: in_groups(
        call("nn.relu", x), lambda groups: call("nn.softmax", groups)
    ),
    "shifted within groups": lambda x: in_groups(x, lambda groups: groups + groups * groups),
    "image as indices": lambda x: x + call("take", weight(5), x.astype("int32"), axis=0),
}


@pytest.mark.parametrize("name", FOLLOWING)
def test_an_image_is_transposed_only_on_its_way_in_and_out(name):
    assert operators(between_convolutions(FOLLOWING[name])).count("transpose") == 2


@pytest.mark.parametrize("name", FOLLOWING | OTHERS)
def test_results(name):
    witnesses = Witnesses(between_convolutions((FOLLOWING | OTHERS)[name]), levels=[3])
    for sizes in ({"n": 2, "h": 5, "w": 19}, {"n": 1, "h": 2, "w": 3}, {"n": 0, "h": 2, "w": 2}):
        witnesses.agree_at(**sizes)


def test_a_convolution_of_single_pixels_needs_no_padding():
    def twice_halved(x):
        return resized(resized(call("nn.max_pool2d", x, 4, 4), "linear"), "linear")

    assert "nn.pad" not in operators(between_convolutions(twice_halved))


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
def test_a_transposition_at_the_edges_of_its_blocks(dtype):
    x = tensor("x", 2, "n", "m", dtype=dtype)
    witnesses = Witnesses(module_of([x], call("transpose", x + x, [0, 2, 1])), levels=[3])
    for n, m in [(0, 3), (1, 1), (31, 2), (32, 17), (33, 3000), (97, 5)]:
        witnesses.agree_at(n=n, m=m)
