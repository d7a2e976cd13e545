"""Attention becomes one kernel, however it is spelled."""

import numpy as np
import pytest

from relayvm import parse
from relayvm.ir.expr import const
from tests.compiler.witnesses import Witnesses, call, inputs_for, launches, module_of, tensor

# The numbers of queries and of keys.
LENGTHS = [(1, 1), (1, 17), (2, 16), (3, 15), (4, 1), (5, 7), (6, 33), (7, 2), (0, 3), (5, 0)]
LENGTHS += [(47, 25), (48, 24), (49, 143), (767, 5), (769, 17)]


def product(a, b):
    return call("nn.broadcast_matmul", a, b)


def scores_of(q, k):
    return product(q, call("transpose", k, [0, 1, 3, 2]))


def softmax(x):
    return call("nn.softmax", x)


def masked(scores, mask):
    return call("where", mask, scores, const(-np.inf))


def spelled_softmax(x):
    raised = call("exp", x - call("max", x, -1, True))
    return raised / call("sum", raised, -1, True)


def repaired(weights):
    return call("where", call("isnan", weights), const(0.0), weights)


def repaired_by_rows(scores):
    is_hidden = call("all", call("equal", scores, const(-np.inf)), -1, True)
    return call("where", is_hidden, const(0.0), softmax(scores))


WEIGHTS = {
    "scale after": lambda q, k, mask: softmax(scores_of(q, k) / 4.0),
    "scale before": lambda q, k, mask: softmax(scores_of(q * 0.5, k * 0.25)),
    "additive mask": lambda q, k, mask: softmax(scores_of(q, k) * 0.125 + mask),
    "where mask": lambda q, k, mask: softmax(masked(scores_of(q, k), mask)),
    "repaired": lambda q, k, mask: repaired(softmax(masked(scores_of(q, k), mask))),
    "repaired by rows": lambda q, k, mask: repaired_by_rows(masked(scores_of(q, k), mask)),
    "spelled softmax": lambda q, k, mask: spelled_softmax(scores_of(q, k) + mask),
}
SELECTING = ("where mask", "repaired", "repaired by rows")


def attention(spelling, mask_shape=("b", 1, "n", "m"), key_heads=2, queries="n", depth=8):
    q, k = tensor("q", "b", 2, queries, depth), tensor("k", "b", key_heads, "m", depth)
    v = tensor("v", "b", key_heads, "m", 20)
    mask = tensor("mask", *mask_shape, dtype="bool" if spelling in SELECTING else "float32")
    return module_of([q, k, v, mask], product(WEIGHTS[spelling](q, k, mask), v))


def assert_fused_and_right(module, **sizes):
    witnesses = Witnesses(module, levels=[3])
    assert launches(witnesses.optimised) == 1
    for n, m in LENGTHS:
        witnesses.agree_at(b=1 + n % 2, n=n, m=m, **sizes)
    return witnesses


@pytest.mark.parametrize("spelling", WEIGHTS)
def test_spellings(spelling):
    witnesses = assert_fused_and_right(attention(spelling))
    for n in (2, 9):
        *operands, mask = inputs_for(witnesses.module, b=1, n=n, m=19)
        mask[:, :, 1] = False if spelling in SELECTING else -np.inf
        hidden_row = witnesses.agree(*operands, mask)[:, :, 1]
        if spelling.startswith("repaired"):
            assert not hidden_row.any()
        elif not spelling.startswith("scale"):
            assert np.isnan(hidden_row).all()


@pytest.mark.parametrize(
    "options",
    [
        {"mask_shape": ("b", 1, 1, "m")},
        {"mask_shape": ("n", "m")},
        {"mask_shape": ("one", 1, "one", "m")},
        {"key_heads": 1},
        {"queries": 2, "mask_shape": ("m",)},
        {"depth": "d"},
    ],
    ids=str,
)
def test_shapes(options):
    assert_fused_and_right(attention("additive mask", **options), one=1, d=5)


@pytest.mark.parametrize("spelling", WEIGHTS)
def test_a_fixed_single_query(spelling):
    witnesses = Witnesses(attention(spelling, mask_shape=["m"], queries=1), levels=[3])
    assert launches(witnesses.optimised) == 1
    for _, m in LENGTHS:
        witnesses.agree_at(b=2, m=m)


def test_heads_are_split_and_merged_within_the_kernel():
    inputs = [tensor("q", "b", "n", 24), tensor("k", "b", "m", 24), tensor("v", "b", "m", 24)]
    q, k, v = (call("transpose", call("reshape", x, [0, 0, 3, 8]), [0, 2, 1, 3]) for x in inputs)
    mixed = call("transpose", product(softmax(scores_of(q, k) / 4.0), v), [0, 2, 1, 3])
    assert_fused_and_right(module_of(inputs, call("reshape", mixed, [0, 0, 24])))


def test_queries_may_be_their_own_keys():
    x = tensor("x", "b", "n", 8)
    scaled = x * 0.5
    weights = softmax(call("nn.batch_matmul", scaled, scaled))
    assert_fused_and_right(module_of([x], call("nn.batch_matmul", weights, x, transpose_b=False)))


@pytest.mark.parametrize(
    ("first", "second"), [("float64", "float32"), ("float32", "float64"), ("float64", "float64")]
)
def test_each_product_keeps_its_precision(first, second):
    q, k = tensor("q", 1, 2, "n", 8, dtype=first), tensor("k", 1, 2, "m", 8, dtype=first)
    v = tensor("v", 1, 2, "m", 20, dtype=second)
    module = module_of([q, k, v], product(softmax(call("cast", scores_of(q, k), second)), v))
    witnesses = Witnesses(module, levels=[3])
    for n, m in LENGTHS:
        witnesses.agree_at(n=n, m=m)


def test_weights_that_are_also_a_result_are_stored():
    q, k = tensor("q", 1, 2, "n", 8), tensor("k", 1, 2, "m", 8)
    weights = softmax(scores_of(q, k))
    Witnesses(module_of([q, k], product(weights, k), weights), levels=[3]).agree_at(n=7, m=17)


def test_a_stack_of_one_tensor_merges_no_heads():
    source = "def @main(%x: Tensor[(n, 2, 8), float32]) { exp(stack((exp(%x),), axis=1)) }"
    Witnesses(parse(source), levels=[3]).agree_at(n=3)
