"""CUDA kernels and generated models against PyTorch on the same GPU. It needs no network.

    python -m benchmarks.gpu_race

PyTorch's copy gives the bandwidth, and its products are cuBLAS's. Inputs are already on the GPU,
and a time ends when the results are complete. `--device cpu` checks the benchmark itself.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import scipy.sparse
import torch

import relayvm
from benchmarks.generated import encoder
from benchmarks.turns import race, row
from relayvm import vm

_Tensor = Any


class Case(NamedTuple):
    name: str
    module: Any
    inputs: Sequence[_Tensor]
    peer: str
    call: Callable[[], _Tensor]
    check: Callable[[], _Tensor] | None = None  # The right answer, where there is one to compare.
    flags: str = ""


def _program(body: str, **inputs: _Tensor) -> Any:
    def type_of(x: _Tensor) -> str:
        sizes = ", ".join(map(str, x.shape[1:]))
        return f"Tensor[(?, {sizes}), {str(x.dtype).removeprefix('torch.')}]"

    parameters = ", ".join(f"%{name}: {type_of(x)}" for name, x in inputs.items())
    return relayvm.parse(f"def @main({parameters}) {{ {body} }}")


def _kernels(side: int) -> Iterator[Case]:
    x = torch.randn(16 * side, 1024)
    copy = partial(torch.empty_like(x).copy_, x)
    rows = {
        "tanh(%x) * 2f": lambda: x.tanh() * 2,
        "nn.softmax(%x)": lambda: x.softmax(1),
        "nn.standardize(%x)": lambda: torch.nn.functional.layer_norm(x, [1024]),
    }
    for body, answer in rows.items():
        yield Case(f"`{body}`", _program(body, x=x), [x], "a copy", copy, answer)
    for dtype, flags in ((torch.float32, ""), (torch.float16, "-tensor-cores")):
        a, b = torch.randn(2, side, side, dtype=dtype)
        module, product = _program("nn.matmul(%a, %b)", a=a, b=b), partial(torch.matmul, a, b)
        yield Case(f"product of {dtype}", module, [a, b], "cuBLAS", product, product, flags)

    x = torch.randn(128, side)
    weight = torch.randn(side, side) * (torch.rand(side // 16, side) < 0.05).repeat_interleave(
        16, 0
    )
    sparse = scipy.sparse.bsr_array(weight.cpu().numpy(), blocksize=(16, 1))
    parts = map(relayvm.const, (sparse.data, sparse.indices, sparse.indptr))
    data = relayvm.var("x", shape=("rows", side))
    module = relayvm.Function([data], relayvm.op.get("nn.sparse_dense")(data, *parts))
    dense = partial(torch.nn.functional.linear, x, weight)
    yield Case("5% of 16 x 1 blocks", module, [x], "dense cuBLAS", dense, dense)


_RECURRENCE = """
def @steps(%i: int64, %n: int64, %h: Tensor[(1, 256), float32], %x: Tensor[(?, 1, 256), float32],
           %w: Tensor[(256, 256), float32]) -> Tensor[(1, 256), float32] {
    if (%i == %n) { %h } else {
        let %gate = sigmoid(nn.dense(%h, %w) + take(%x, %i, axis=0));
        @steps(%i + 1i64, %n, %gate * %h + (1f - %gate) * tanh(%gate), %x, %w)
    }
}
def @main(%x: Tensor[(100, 1, 256), float32], %w: Tensor[(256, 256), float32]) {
    @steps(0i64, 100i64, zeros(shape=[1, 256], dtype="float32"), %x, %w)
}"""


def _models() -> Iterator[Case]:
    ids = torch.randint(1000, (1, 128))
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True)
    twin = torch.nn.Sequential(
        torch.nn.Embedding(1000, 768), torch.nn.TransformerEncoder(layer, 12)
    )
    module = relayvm.import_model(encoder(12, 12, 64, 1000))
    yield Case("BERT-base's shape, 128 tokens", module, [ids], "eager", partial(twin.eval(), ids))

    x, w = torch.randn(100, 1, 256), torch.randn(256, 256) / 16

    def steps() -> _Tensor:
        h = torch.zeros(1, 256)
        for step in x:
            gate = torch.sigmoid(h @ w.T + step)
            h = gate * h + (1 - gate) * gate.tanh()
        return h

    yield Case("100 recurrent steps", relayvm.parse(_RECURRENCE), [x, w], "eager", steps, steps)


def compare(case: Case, is_gpu: bool) -> None:
    machine = vm.VirtualMachine(vm.compile(case.module, f"cuda {case.flags}" if is_gpu else "llvm"))
    if case.check:
        got, want = torch.from_dlpack(machine.run(*case.inputs)).float(), case.check().float()
        assert (got - want).norm() <= (2e-3 if case.flags else 1e-4) * want.norm(), case.name

    def peer() -> None:
        case.call()
        (torch.cuda if is_gpu else torch.cpu).synchronize()

    seconds = race({"ours": partial(machine.run, *case.inputs), "peer": peer}, rounds=3)
    ours, theirs = seconds["ours"], seconds["peer"]
    row(case.name, ours * 1e3, case.peer, theirs * 1e3, theirs / ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    is_gpu = (device := parser.parse_args().device) == "cuda"
    torch.set_default_device(device)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    row("job", "relayvm (ms)", "peer", "its time (ms)", "speed-up")
    row("---", "---:", "---", "---:", "---:")
    for case in (*_kernels(4096 if is_gpu else 256), *_models()):
        compare(case, is_gpu)


if __name__ == "__main__":
    main()
