"""A product with pruned weights, against our dense kernel and SciPy, on one thread.

python -m benchmarks.sparse_dense
"""

from typing import Any

import numpy as np
import scipy.sparse

import relayvm as relay
from benchmarks.minima import best_seconds
from relayvm import vm

Array = np.ndarray[Any, Any]

ROWS, INPUTS, UNITS = 128, 768, 3072
SPARSITY = 0.9
BLOCKS = ((16, 1), (1, 1), (4, 4), (1, 16))


def pruned_weight(random: np.random.Generator, block: tuple[int, int]) -> Array:
    grid = (UNITS // block[0], INPUTS // block[1])
    is_kept = random.permutation(grid[0] * grid[1]).reshape(grid) >= SPARSITY * grid[0] * grid[1]
    mask = is_kept.repeat(block[0], axis=0).repeat(block[1], axis=1)
    return random.standard_normal((UNITS, INPUTS), np.float32) * mask


def compare(block: tuple[int, int]) -> dict[str, float]:
    random = np.random.default_rng(0)
    x, weight = random.standard_normal((ROWS, INPUTS), np.float32), pruned_weight(random, block)
    data = relay.var("x", shape=("rows", INPUTS))
    module = relay.IRModule.from_expr(relay.nn.dense(data, relay.const(weight)))
    dense = vm.VirtualMachine(vm.compile(module), threads=1)
    module = relay.transform.DenseToSparse(block, SPARSITY)(module)
    sparse = vm.VirtualMachine(vm.compile(module), threads=1)

    # SciPy is given the layout that suits it, and the better of its two formats counts.
    transposed = np.ascontiguousarray(x.T)
    bsr, csr = scipy.sparse.bsr_array(weight, blocksize=block), scipy.sparse.csr_array(weight)
    np.testing.assert_allclose(sparse.run(x).numpy(), (csr @ transposed).T, atol=1e-4)
    rivals = {
        "sparse": lambda: sparse.run(x),
        "dense": lambda: dense.run(x),
        "bsr": lambda: bsr @ transposed,
        "csr": lambda: csr @ transposed,
    }
    return best_seconds(rivals, rounds=15)


def main() -> None:
    print(f"{ROWS}x{INPUTS} by {UNITS}x{INPUTS}, {SPARSITY:.0%} zeros")
    print("block  milliseconds  speed-up over dense  over SciPy")
    for block in BLOCKS:
        seconds = compare(block)
        ours, peer = seconds["sparse"], min(seconds["bsr"], seconds["csr"])
        name = f"{block[0]}x{block[1]}"
        print(f"{name:5}  {ours * 1e3:12.2f}  {seconds['dense'] / ours:19.1f}  {peer / ours:10.1f}")


if __name__ == "__main__":
    main()
