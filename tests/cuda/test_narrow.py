"""A file's narrow weights stay narrow on the GPU, for one row, a few and many."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from tests.compiler.test_quantised import CASTS, CODES, DEPTH, decoded
from tests.compiler.witnesses import call, module_of, tensor, whole_numbers
from tests.frontend.oracle import model_of, normal, reference
from tests.precision.models import error

pytestmark = pytest.mark.usefixtures("finding_races_if_full")
ROWS = (1, 3, 9)


@pytest.mark.full
@pytest.mark.parametrize("dtype", CASTS + CODES)
def test_weights_whose_depth_comes_first(gpu, dtype):
    x, (weight, values, size) = tensor("x", "n", 2 * DEPTH), decoded(dtype, 2 * DEPTH, 72, axis=0)
    exe = gpu.compile(module_of([x], call("nn.matmul", x, weight)))
    assert exe.stats["constant_bytes"] < 1.02 * size and exe.stats["cpu_operators"] == ()
    for x in (whole_numbers((rows, 2 * DEPTH)) for rows in ROWS):
        np.testing.assert_array_equal(vm.VirtualMachine(exe).run(x).numpy(), x @ values)


@pytest.mark.full
def test_the_warps_of_a_block_share_deep_weights(gpu):
    x, (weight, values, _) = tensor("x", 2, 3 * DEPTH), decoded("uint4", 1024, 3 * DEPTH, axis=1)
    exe, x = gpu.compile(module_of([x], call("nn.dense", x, weight))), whole_numbers((2, 3 * DEPTH))
    assert "barrier" not in exe.source.partition("__global__")[2]
    np.testing.assert_array_equal(vm.VirtualMachine(exe).run(x).numpy(), x @ values.T)


@pytest.mark.parametrize(
    ("bits", "has_zeros", "level", "dtype"),
    [
        (4, False, 0, "float32"),
        (4, True, 4, "float32"),
        (4, True, 0, "float16"),
        (8, True, 0, "float32"),
        (2, False, 0, "float32"),
    ],
)
@pytest.mark.sample(1)
def test_mat_mul_n_bits(gpu, bits, has_zeros, level, dtype):
    kind, random = dtype.removesuffix("32"), np.random.default_rng(0)
    weights = {"codes": random.integers(0, 256, (100, 8, 4 * bits), "uint8")}
    weights["scales"] = normal(100, 8, dtype=dtype) / 2**bits
    if has_zeros:
        weights["zeros"] = random.integers(0, 256, (100, bits), "uint8")
    graph = f"""g ({kind}[n, 256] x) => ({kind}[n, 100] y) {{
        y = com.microsoft.MatMulNBits
            <K = 256, N = 100, bits = {bits}, block_size = 32, accuracy_level = {level}>
            (x, {", ".join(weights)})
    }}"""
    exe = gpu.compile(relayvm.import_model(model := model_of(graph, **weights)))
    assert exe.stats["constant_bytes"] < 1.2 * sum(x.nbytes for x in weights.values())
    assert exe.stats["cpu_operators"] == ()
    for x in (normal(rows, 256, dtype=dtype) for rows in ROWS):
        # With 127 in each block, level 4 rounds to whole numbers, and no value is near a tie.
        x = np.where(np.arange(256) % 32, (x * 20).round() + 0.25, 127).astype(dtype)
        (wanted,) = reference(model, {"x": x})
        found = vm.VirtualMachine(exe).run(x)
        assert error(found, wanted.astype(float)) < (1e-3 if dtype == "float16" else 1e-6)
