"""Pruned weights become SciPy's block-sparse rows, and the result stays the same."""

import numpy as np
import pytest

import relayvm as relay
from relayvm import vm

convert = relay.data_dep_optimization.bsr_dense.convert


def pruned(units, inputs, block, every):
    """One block in `every` is kept."""
    rng = np.random.default_rng(0)
    grid = (units // block[0], inputs // block[1])
    is_kept = rng.permutation(grid[0] * grid[1]).reshape(grid) % every == 0
    return (rng.normal(size=(units, inputs)) * np.kron(is_kept, np.ones(block))).astype("float32")


def floats(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("float32")


def assert_gives(program, x, expected, params=None):
    found = vm.VirtualMachine(vm.compile(program, params=params)).run(x).numpy()
    np.testing.assert_allclose(found, expected, 2e-5, 2e-5)


def layer(weight_shape):
    x, w = relay.var("x", shape=("n", weight_shape[1])), relay.var("w", shape=weight_shape)
    return relay.Function([x, w], relay.nn.dense(x, w))


@pytest.mark.parametrize("block", [(16, 1), (4, 2), (1, 1)], ids=str)
def test_convert_gives_scipys_arrays(block):
    sparse = pytest.importorskip("scipy.sparse")
    params = {"w": pruned(64, 20, block, 10)}
    function, converted = convert(layer((64, 20)), params, block, 0.9)

    names = ["w.data", "w.indices", "w.indptr"]
    assert [param.name_hint for param in function.params] == ["x", *names]
    assert (list(converted), list(params)) == (names, ["w"])
    expected = sparse.bsr_array(params["w"], blocksize=block).sorted_indices()
    for name, part in zip(names, (expected.data, expected.indices, expected.indptr), strict=True):
        np.testing.assert_array_equal(converted[name], part)
    assert_gives(function, floats(9, 20), floats(9, 20) @ params["w"].T, converted)


@pytest.mark.parametrize(
    ("pruned_in", "every", "block"),
    [((16, 1), 2, (16, 1)), ((1, 1), 10, (16, 1)), ((1, 1), 100, (5, 1))],
    ids=["too dense", "zeros not in blocks", "blocks do not fit"],
)
def test_other_weights_stay_dense(pruned_in, every, block):
    function, params = convert(layer((64, 20)), {"w": pruned(64, 20, pruned_in, every)}, block, 0.8)
    assert list(params) == ["w"]
    assert relay.structural_equal(function.body.op, layer((64, 20)).body.op)


def test_a_weight_with_other_users_stays_and_is_compressed_once():
    x, w = relay.var("x", shape=(16, 16)), relay.var("w", shape=(16, 16))
    twice = relay.nn.dense(relay.nn.dense(x, w), w)
    weight = pruned(16, 16, (8, 1), 4)
    function, params = convert(relay.Function([x, w], twice + w), {"w": weight}, (8, 1), 0.5)
    assert list(params) == ["w", "w.data", "w.indices", "w.indptr"]
    assert_gives(function, floats(16, 16), floats(16, 16) @ weight.T @ weight.T + weight, params)


@pytest.mark.parametrize("leading", [(), (5,), (2, 3), (2, 0)], ids=str)
@pytest.mark.parametrize("product", ["dense", "matmul"])
@pytest.mark.parametrize("scale", [1, 0])
def test_the_pass_converts_constants(leading, product, scale):
    weight = scale * pruned(32, 20, (16, 1), 10)
    x = relay.var("x", shape=(*[relay.Any() for _ in leading], 20))
    stored = relay.const(weight if product == "dense" else weight.T)
    module = relay.IRModule.from_expr(relay.Function([x], getattr(relay.nn, product)(x, stored)))
    module = relay.transform.DenseToSparse((16, 1), 0.85)(module)
    assert "nn.sparse_dense" in str(module)
    assert_gives(module, floats(*leading, 20), floats(*leading, 20) @ weight.T)


@pytest.mark.parametrize(
    ("params", "block", "threshold", "message"),
    [
        ({}, (16, 0), 0.5, "blocksize"),
        ({}, 16, 0.5, "blocksize"),
        ({}, (16, 1), 90, "sparsity_threshold"),
        ({"w": floats(3)}, (16, 1), 0.5, 'the parameter "w" must be'),
    ],
)
def test_bad_arguments_are_named(params, block, threshold, message):
    with pytest.raises(relay.InputError, match=message):
        convert(layer((64, 20)), params, block, threshold)
