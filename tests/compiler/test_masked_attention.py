"""Attention skips hidden keys, stores no mask, and reads grouped keys where they lie."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.ir.interpreter import interpret
from tests.compiler.witnesses import fenced

MASKS = {
    "causal": "where(%keys <= %queries, %scores, -inff)",
    "sliding": """%scores
        + where(logical_and(%keys <= %queries, %queries - %keys < 40i64), 0f, -3e38f)""",
    "capped": """tanh(%scores) * 30f
        + trilu(full(-inff, shape=[n, m]), from_sizes(values=[m - n + 1]))""",
    "blind rows": "%scores + where(%keys < %queries - 60i64, 0f, -3e38f)",
    "mild": "%scores + where(%keys <= %queries, 0f, -3f)",
}


def attention(mask, group=3, depth=16, dtype="float32"):
    def repeated(name):
        wide = f'expand_dims(transpose(cast(%{name}, dtype="float32"), axes=[1, 2, 0, 3]), axis=2)'
        copies = f"broadcast_to({wide}, shape=[b, 2, {group}, m, {depth}])"
        return f"reshape({copies}, newshape=[b, {2 * group}, m, {depth}])"

    cache = f"Tensor[(m, b, 2, {depth}), {dtype}]"
    return relayvm.parse(f"""
    def @main(%q: Tensor[(b, {2 * group}, n, {depth}), float32], %k: {cache}, %v: {cache}) {{
        let %keys = iota(length=m);
        let %queries = expand_dims(iota(length=n) + from_sizes(values=[m - n]), axis=1);
        let %columns = transpose({repeated("k")}, axes=[0, 1, 3, 2]);
        let %scores = nn.broadcast_matmul(%q, %columns) * 0.25f;
        nn.broadcast_matmul(nn.softmax({MASKS[mask]}), {repeated("v")})
    }}""")


def inputs(module, queries, keys):
    random, given = np.random.default_rng([queries, keys]), {"b": 2, "n": queries, "m": keys}
    return [
        random.standard_normal([given.get(str(size), size) for size in x.shape]).astype(x.dtype)
        for x in module["main"].params
    ]


@pytest.mark.parametrize("precision", [32, 16])
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.sample(6)
def test_skipping_changes_no_answer(mask, precision):
    module = attention(mask)
    machine = vm.VirtualMachine(vm.compile(module, precision=precision))
    tolerance = 1e-4 if precision == 32 else 3e-2
    for lengths in [(1, 1), (1, 70), (5, 5), (33, 200), (150, 150), (130, 257)]:
        given = inputs(module, *lengths)
        found = machine.run(*map(fenced, given)).numpy()
        np.testing.assert_allclose(found, interpret(module, *given), atol=tolerance, rtol=0)
    # What is hidden still spoils a plain sum, and a huge score still outweighs its mask.
    for operand, place, value in [(1, -1, np.nan), (2, -1, np.inf), (2, 0, np.nan), (1, -1, 3e38)]:
        given = inputs(module, 150, 150)
        given[operand][place, 0, 0, 0] = value
        found, wanted = machine.run(*given).numpy(), interpret(module, *given)
        if value != 3e38:
            np.testing.assert_array_equal(np.isnan(found), np.isnan(wanted))
        np.testing.assert_allclose(found[1], wanted[1], atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("group", "depth", "dtype"),
    [
        (1, 64, "float32"),
        (2, 5, "float32"),
        (3, 40, "float16"),
        (7, 64, "float16"),
        (8, 128, "float32"),
    ],
)
def test_a_few_queries_read_the_cache_where_it_lies(group, depth, dtype):
    module = attention("causal", group, depth, dtype)
    machine = vm.VirtualMachine(vm.compile(module), memory_limit=64 << 20)
    assert sum("matmul" in x for x in str(relayvm.debug.plan(module)).splitlines()) == 1
    assert "launch cast" not in str(relayvm.debug.plan(module)).replace("cast_transpose_expand", "")
    for lengths in [(1, 1), (1, 2), (1, 37), (2, 16), (3, 3), (4, 9), (1, 1500)]:
        given = inputs(module, *lengths)
        found = machine.run(*map(fenced, given)).numpy()
        np.testing.assert_allclose(found, interpret(module, *given), atol=1e-5, rtol=0)


@pytest.mark.parametrize("mask", ["causal", "sliding", "capped"])
def test_memory_is_linear_in_the_length(mask):
    module = attention(mask, group=2, depth=8)
    machine = vm.VirtualMachine(vm.compile(module), threads=1, memory_limit=6 << 20)
    given = inputs(module, 3000, 3000)  # Its mask would take 9 MB, even as bytes.
    wanted = interpret(module, given[0][:, :, -3:], *given[1:])
    np.testing.assert_allclose(machine.run(*given).numpy()[:, :, -3:], wanted, atol=1e-4, rtol=0)
