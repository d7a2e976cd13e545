"""The least time that each corpus model could take on one core of this machine.

That is its arithmetic over the measured peak or, if greater, the weights that it streams from
memory over the measured bandwidth.

python -m benchmarks.limits
"""

from __future__ import annotations

import numpy as np

import relayvm
from benchmarks import corpus
from benchmarks.cases import Case
from benchmarks.minima import best_seconds
from relayvm import vm
from relayvm.compiler.target import parse_target
from relayvm.kernel.scalar import Lane, apply
from relayvm.ops.core import NestBuilder, Tensor, case, op
from relayvm.serialize.reader import Reader

PROCESSOR = parse_target("llvm").processor
CHAINS, STEPS = 12, 2_000_000
CACHE_BYTES = 32 << 20  # Weights that fit the last-level cache do not come from memory.


@op("benchmark.spin", reference=lambda x: x, samples=[case("f32[12, 8] in 0..0")])
def spin(x: Tensor) -> Tensor:
    """Independent chains of multiply-adds, and nothing else."""
    nest, lane = NestBuilder(), Lane(PROCESSOR.vector_bytes // 4)
    out = nest.output(x.shape, x.dtype)
    chains = [nest.variable(x[row, lane], lane=lane) for row in range(CHAINS)]
    with nest.loop(STEPS):
        for chain in chains:
            nest.assign(chain, apply("multiply_add", chain, chain, chain))
    for row, chain in enumerate(chains):
        nest.store(out, (row, lane), chain)
    return nest.result(out)


def rate(body: relayvm.Expr, x: np.ndarray, amount: float) -> float:
    machine = vm.VirtualMachine(vm.compile(body), threads=1)
    return amount / best_seconds({"": lambda: machine.run(x)}, rounds=25)[""]


def peak_flops() -> float:
    x = np.zeros((CHAINS, PROCESSOR.vector_bytes // 4), np.float32)
    return rate(spin(relayvm.var("x", shape=x.shape)), x, 2 * x.size * STEPS)


def bandwidth() -> float:
    x, weight = np.ones((1, 1024), np.float32), np.ones((1024, 1 << 16), np.float32)
    product = relayvm.nn.matmul(relayvm.var("x", shape=x.shape), relayvm.const(weight))
    return rate(product, x, weight.nbytes)


def work_of(name: str) -> tuple[int, int]:
    """A model's operations, as it is compiled, and the bytes of its products' weights."""
    folder = corpus.folder_of(name)
    exe = vm.compile(relayvm.import_model(folder / "model.onnx"))
    profile = vm.VirtualMachine(exe, threads=1).profile(**Case.load(folder, 0).inputs)
    constants = map(np.asarray, Reader(memoryview(exe.save())).program().constants)
    panels = [c for c in constants if c.ndim >= 4 and c.shape[-1] in PROCESSOR.panel_widths]
    return sum(kernel.flops for kernel in profile.kernels), sum(c.nbytes for c in panels)


def main() -> None:
    peak, speed = peak_flops(), bandwidth()
    print(f"peak {peak / 1e9:.0f} GFLOP/s, bandwidth {speed / 1e9:.0f} GB/s")
    for name in corpus.MODELS:
        flops, size = work_of(name)
        bounds = {"arithmetic": flops / peak, "memory": size / speed * (size > CACHE_BYTES)}
        cause = max(bounds, key=lambda key: bounds[key])
        print(f"{name:22}{bounds[cause] * 1e3:10.4g} ms  {cause}", flush=True)


if __name__ == "__main__":
    main()
