"""Sparse products agree with SciPy, and refuse a malformed matrix."""

import numpy as np
import pytest

import relayvm as relay
from relayvm import vm

sparse = pytest.importorskip("scipy.sparse")

# For each of the two ways to vectorise, with one part of a block at a time and with several.
BLOCKS = [None, (1, 1), (16, 1), (8, 1), (32, 1), (24, 1), (1, 4), (4, 4), (7, 3), (16, 16)]


def pruned(block, block_rows, block_columns):
    rng = np.random.default_rng(0)
    is_kept = rng.random((block_rows, block_columns)) < 0.3
    is_kept[1] = False
    mask = np.kron(is_kept, np.ones(block or (1, 1)))
    matrix = (rng.normal(size=mask.shape) * mask).astype("float32")
    return sparse.bsr_array(matrix, blocksize=block) if block else sparse.csr_array(matrix)


def machine_for(data_shape, sparse_lhs=False):
    x = relay.var("x", shape=("m", "k"))
    parts = (
        relay.var("data", shape=data_shape),
        relay.var("indices", shape=("count",), dtype="int32"),
        relay.var("indptr", shape=("starts",), dtype="int32"),
    )
    function = relay.Function([x, *parts], relay.nn.sparse_dense(x, parts, sparse_lhs))
    return vm.VirtualMachine(vm.compile(function), threads=2)


@pytest.mark.parametrize("sparse_lhs", [False, True])
@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_one_executable_serves_every_matrix(block, sparse_lhs):
    machine = machine_for(("count", *(block or ())), sparse_lhs)
    for rows, block_rows in [(0, 3), (1, 3), (7, 1100), (33, 17), (150, 70)]:
        matrix = pruned(block, block_rows, 9)
        x = np.random.default_rng(1).normal(size=(rows, matrix.shape[1])).astype("float32")
        expected = matrix.astype("float64") @ x.T
        found = machine.run(x, matrix.data, matrix.indices, matrix.indptr).numpy()
        np.testing.assert_allclose(found, expected if sparse_lhs else expected.T, 2e-5, 2e-5)


def test_a_scipy_matrix_is_an_operand():
    matrix, x = pruned((16, 1), 4, 10), relay.var("x", shape=(3, 10))
    exe = vm.compile(relay.Function([x], relay.nn.sparse_dense(x, matrix)))
    ones = np.ones((3, 10), "float32")
    np.testing.assert_allclose(
        vm.VirtualMachine(exe).run(ones).numpy(), ones @ matrix.T, 2e-5, 2e-5
    )


@pytest.mark.parametrize("block", [(16, 1), (2, 2)], ids=str)
def test_a_malformed_matrix_fails_the_run(block):
    machine = machine_for(("count", *block))
    x, data = np.ones((5, 4 * block[1]), "float32"), np.ones((3, *block), "float32")
    for indices, indptr, message in [
        ([0, 4, 1], [0, 1, 3], "has no column 4 among 4"),
        ([0, -1, 1], [0, 1, 3], "has no column -1"),
        ([0, 1, 2], [0, 9, 3], "a row from entry 0 to 9 of 3"),
        ([0, 1, 2], [0, 2, 1, 3], "a row from entry 2 to 1"),
        ([0, 1, 2], [-1, 1, 3], "indptr to run from 0 to 3"),
        ([0, 1, 2], [0, 1, 2], "indptr to run from 0 to 3"),
        ([0, 1, 2], [], "at least one element in indptr"),
    ]:
        with pytest.raises(relay.ExecutionError, match=message):
            machine.run(x, data, indices, indptr)


def test_blocks_must_divide_the_columns():
    x, data = np.ones((1, 5), "float32"), np.ones((1, 2, 2), "float32")
    with pytest.raises(relay.ExecutionError, match="cannot cut 5 columns into blocks of 2"):
        machine_for(("count", 2, 2)).run(x, data, [0], [0, 1])


def test_a_dense_matrix_is_not_a_sparse_operand():
    x = relay.var("x", shape=(3, 3))
    with pytest.raises(relay.TypeCheckError, match="data, indices and indptr"):
        relay.nn.sparse_dense(x, x)
