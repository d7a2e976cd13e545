"""Matrix products at sizes around the edges of their tiles, panels and tasks."""

import numpy as np
import pytest

from tests.compiler.witnesses import (
    Witnesses,
    call,
    launches,
    module_of,
    tensor,
    weight,
    whole_numbers,
)

EDGES = (0, 1, 2, 3, 4, 5, 6, 7, 15, 16, 17, 23, 24, 25, 143, 144, 145, 383, 384, 385)
KINDS = {
    "float32": ("float32", "float32", ""),
    "float64": ("float64", "float64", ""),
    "float16": ("float16", "float16", ""),
    "bfloat16": ("bfloat16", "bfloat16", "float32"),
    "int32": ("int32", "int32", ""),
    "int64": ("int64", "int64", ""),
    "int8": ("int8", "int8", "int32"),
    "uint8": ("uint8", "int8", "int32"),
}


def packed(kind, rows, depth, units):
    left, right, out_dtype = KINDS[kind]
    x = tensor("x", rows, depth, dtype=left)
    return module_of([x], call("nn.dense", x, weight(units, depth, dtype=right), None, out_dtype))


@pytest.mark.parametrize("kind", KINDS)
def test_packed_weights_at_every_number_of_rows(kind):
    witnesses = Witnesses(packed(kind, "n", 7, 70), levels=[3])
    for n in EDGES:
        witnesses.agree_at(n=n)


@pytest.mark.parametrize("units", [1, 2, 15, 16, 17, 143, 385])
@pytest.mark.parametrize("depth", [0, 1, 5, 24, 383])
@pytest.mark.parametrize("rows", ["n", 0, 1, 3, 7, 145])
@pytest.mark.parametrize("kind", ["float32", "float64", "uint8"])
@pytest.mark.sample(16)
def test_packed_weights_of_every_size(kind, rows, depth, units):
    witnesses = Witnesses(packed(kind, rows, depth, units), levels=[3])
    for n in (1, 5, 145):
        witnesses.agree_at(n=n)


@pytest.mark.parametrize(
    ("kind", "transpose_a", "transpose_b"),
    [
        *(("float32", a, b) for a in (False, True) for b in (False, True)),
        *((kind, False, True) for kind in ("float64", "float16", "int8")),
    ],
)
def test_operands_that_are_made_at_run_time(kind, transpose_a, transpose_b):
    left, right, out_dtype = KINDS[kind]
    a = tensor("a", *"nk"[:: -1 if transpose_a else 1], dtype=left)
    b = tensor("b", *"km"[:: -1 if transpose_b else 1], dtype=right)
    product = call("nn.matmul", a, b, None, out_dtype, transpose_a, transpose_b)
    witnesses = Witnesses(module_of([a, b], product), levels=[3])
    for edge in EDGES:
        witnesses.agree_at(n=edge, k=5, m=17)
        witnesses.agree_at(n=7, k=edge, m=3)
        witnesses.agree_at(n=2, k=3, m=edge)


def with_a_variable_matrix(kind, rows, depth, units, is_transposed):
    left, right, out_dtype = KINDS[kind]
    x, bias = tensor("x", rows, depth, dtype=left), tensor("b", units, dtype=out_dtype or left)
    w = tensor("w", *(depth, units)[:: -1 if is_transposed else 1], dtype=right)
    product = call("nn.matmul", x, w, None, out_dtype, False, is_transposed)
    return Witnesses(module_of([x, w, bias], call("nn.relu", product + bias)), levels=[3])


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("kind", ["float32", "float64", "float16", "bfloat16"])
def test_a_variable_matrix_at_every_number_of_rows(kind, is_transposed):
    witnesses = with_a_variable_matrix(kind, "n", 43, 70, is_transposed)
    for n in (*range(8), 13, 14, 15, 16, 47, 48, 49, 50, 145):
        witnesses.agree_at(n=n)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "units"),
    [(1, 32, 32), (1, 37, 1041), (2, 64, 47), (0, 40, 40), (14, 33, 48), (4, 16403, 35)],
)
def test_a_few_rows_by_a_variable_matrix(rows, depth, units, is_transposed):
    with_a_variable_matrix("float32", rows, depth, units, is_transposed).agree_at()


def test_a_long_sum_with_a_variable_matrix_keeps_its_digits():
    x, w = tensor("x", 2, "k"), tensor("w", 1 << 19, 32)
    tenths = [np.full(shape, 0.1, np.float32) for shape in ((2, 1 << 19), (1 << 19, 32))]
    (machine, _) = Witnesses(module_of([x, w], call("nn.matmul", x, w)), levels=[3]).machines
    np.testing.assert_allclose(machine.run(*tenths).numpy(), 0.01 * (1 << 19), rtol=2e-5)


@pytest.mark.parametrize("is_packed", [True, False])
def test_an_epilogue_with_two_outputs_shares_the_kernel(is_packed):
    x, w, skip = tensor("x", "b", "n", 9), tensor("w", 37, 9), tensor("skip", "b", "n", 37)
    biased = call("nn.dense", x, weight(37, 9) if is_packed else w) + weight(37)
    module = module_of([x, w, skip], biased, call("nn.relu", biased + skip))
    witnesses = Witnesses(module, levels=[3])
    assert launches(witnesses.optimised) == 1
    for n in EDGES:
        witnesses.agree_at(b=1 + n % 2, n=n)


def test_rows_are_rearranged_as_the_product_is_stored():
    x = tensor("x", "b", "n", 9)
    biased = call("nn.dense", x, weight(40, 9)) + weight(40)
    witnesses = Witnesses(module_of([x], call("transpose", biased, [1, 0, 2])), levels=[3])
    assert launches(witnesses.optimised) == 1
    for n in EDGES:
        witnesses.agree_at(b=2, n=n)


def test_stacks_broadcast_at_run_time():
    a, b = tensor("a", "p", "n", 4), tensor("b", "q", 4, "m")
    witnesses = Witnesses(module_of([a, b], call("nn.broadcast_matmul", a, b)), levels=[3])
    for p, q in [(1, 1), (1, 3), (3, 1), (3, 3), (0, 1), (1, 0)]:
        witnesses.agree_at(p=p, q=q, n=7, m=17)


@pytest.mark.parametrize("left", ["int8", "uint8", "int16"])
def test_paired_integers_are_exact_at_their_limits(left):
    x = tensor("x", "n", 33, dtype=left)
    extremes = np.resize(np.array([-128, -128, 127], np.int8), (20, 33))
    witnesses = Witnesses(module_of([x], call("nn.dense", x, extremes, None, "int32")))
    limits = np.iinfo(left)
    witnesses.agree(np.repeat(np.array([[limits.min], [limits.max]], left), 33, axis=1))


def test_pairing_still_checks_the_inner_size():
    x = tensor("x", 2, "k", dtype="int8")
    witnesses = Witnesses(
        module_of([x], call("nn.dense", x, weight(5, 8, dtype="int8"), 5, "int32"))
    )
    witnesses.agree_at(k=8)
    witnesses.refuse(np.ones((2, 7), np.int8), match="nn.dense needs equal inner sizes")


@pytest.mark.parametrize("window", [1, 3])
def test_variable_filters_on_images_of_one_block_and_of_several(window):
    x, w = tensor("x", 1, 33, "h", "h"), tensor("w", 37, 33, window, window)
    witnesses = Witnesses(module_of([x, w], call("nn.conv2d", x, w, padding=window // 2)), [3])
    for h in (1, 3, 7, 35):
        witnesses.agree_at(h=h)


@pytest.mark.parametrize("offset", [1, 2, 3])
def test_inputs_are_read_at_any_address(offset):
    """As weights are that PyTorch has mapped from a file."""

    def shifted(array):
        moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + offset), offset)
        moved[...] = array
        return moved

    x, w, shift = tensor("x", "n", 40), tensor("w", 33, 40), tensor("shift", dtype="int32")
    module = module_of([x, w, shift], call("nn.dense", x, w) + shift.astype("float32"))
    machine = Witnesses(module, levels=[3]).machines[0]
    for n in (1, 60):
        inputs = whole_numbers((n, 40)), whole_numbers((33, 40)), np.array(-7, "int32")
        got = machine.run(*map(shifted, inputs)).numpy()
        np.testing.assert_array_equal(got, inputs[0] @ inputs[1].T - 7)
