"""CUDA kernels and generated models against PyTorch on the same GPU. It needs no network.

    python -m benchmarks.gpu_race [kernels] [networks] [loops]

PyTorch's copy gives the bandwidth, and its products are cuBLAS's. Inputs are already on the GPU,
and a time ends when the results are complete. `--device cpu` checks the benchmark itself.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import scipy.sparse
import torch
import transformers

import relayvm
from benchmarks import eager_loops
from benchmarks.corpus import decoder, loops
from benchmarks.generated import encoder
from benchmarks.turns import race, row
from relayvm import vm

_Tensor = Any


class Case(NamedTuple):
    name: str
    module: Any
    inputs: Sequence[_Tensor]
    peers: Mapping[str, Callable[[], object]]
    answer: Callable[[], Any]
    tolerance: float = 1e-4  # Of the relative L2 error.


def _program(body: str, **inputs: _Tensor) -> Any:
    """The first size of the first input is left unknown."""
    shapes = {name: list(map(str, x.shape)) for name, x in inputs.items()}
    next(iter(shapes.values()))[0] = "?"
    parameters = ", ".join(
        f"%{name}: Tensor[({', '.join(shapes[name])}), {str(x.dtype).removeprefix('torch.')}]"
        for name, x in inputs.items()
    )
    return relayvm.parse(f"def @main({parameters}) {{ {body} }}")


def kernels(side: int) -> Iterator[Case]:
    x = torch.randn(16 * side, 1024)
    copy = partial(torch.empty_like(x).copy_, x)
    rows = {
        "tanh(%x) * 2f": lambda: x.tanh() * 2,
        "nn.softmax(%x)": lambda: x.softmax(1),
        "nn.standardize(%x)": lambda: torch.nn.functional.layer_norm(x, [1024]),
    }
    for body, answer in rows.items():
        yield Case(f"`{body}`", _program(body, x=x), [x], {"a copy": copy}, answer)
    yield Case("`sum(%x)`", _program("sum(%x)", x=x), [x], {"eager": x.sum}, x.double().sum)

    for dtype, tolerance in (("float32", 1e-4), ("float16", 1e-3), ("bfloat16", 8e-3)):
        a, b = torch.randn(2, side, side, dtype=getattr(torch, dtype))
        module, product = _program("nn.matmul(%a, %b)", a=a, b=b), partial(torch.matmul, a, b)
        exact = partial(torch.matmul, a.double(), b.double())
        yield Case(f"{dtype} product", module, [a, b], {"cuBLAS": product}, exact, tolerance)

    x, is_kept = torch.randn(128, side), torch.rand(side // 16, side) < 0.05
    weight = torch.randn(side, side) * is_kept.repeat_interleave(16, 0)
    sparse = scipy.sparse.bsr_array(weight.cpu().numpy(), blocksize=(16, 1))
    parts = map(relayvm.const, (sparse.data, sparse.indices, sparse.indptr))
    data = relayvm.var("x", shape=("rows", side))
    module = relayvm.Function([data], relayvm.op.get("nn.sparse_dense")(data, *parts))
    dense = partial(torch.nn.functional.linear, x, weight)
    yield Case("5% of 16 x 1 blocks", module, [x], {"dense cuBLAS": dense}, dense)


def networks(side: int) -> Iterator[Case]:
    yield _bert()
    yield from _resnet()


def _bert() -> Case:
    """The peers have the same layers and other weights, so the answer is our CPU's."""
    bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False).eval()
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True)
    layers = torch.nn.TransformerEncoder(layer, 12)
    fused = torch.nn.Sequential(torch.nn.Embedding(1000, 768), layers).eval()
    module, ids = relayvm.import_model(encoder(12, 12, 64, 1000)), torch.randint(1000, (1, 128))
    on_cpu = partial(vm.VirtualMachine(vm.compile(module)).run, ids.cpu())
    peers = {"eager `BertModel`": partial(bert, ids), "`TransformerEncoder`": partial(fused, ids)}
    return Case("BERT-base's layers, 128 tokens", module, [ids], peers, on_cpu)


def _resnet() -> Iterator[Case]:
    network = transformers.ResNetModel(transformers.ResNetConfig(return_dict=False)).eval()
    with tempfile.TemporaryDirectory() as folder:
        path, example = Path(folder, "model.onnx"), torch.randn(2, 3, 224, 224)
        axes = {"x": {0: "batch"}}
        torch.onnx.export(
            network, example, path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
        module = relayvm.import_model(path)
    for batch in (1, 32):
        eager = partial(network, x := torch.randn(batch, 3, 224, 224))
        yield Case(f"ResNet-50, batch {batch}", module, [x], {"eager": eager}, eager)


def looping(side: int) -> Iterator[Case]:
    for build in (loops.lstm_loop, loops.gru_small_loop, decoder.greedy_decode):
        with tempfile.TemporaryDirectory() as folder:
            feed, *_ = build(path := Path(folder, "model.onnx"))
            module = relayvm.import_model(path)
        inputs = [torch.tensor(x, device=None if x.ndim else "cpu") for x in feed.values()]
        eager = partial(getattr(eager_loops, build.__name__)(), *inputs)
        yield Case(build.__name__, module, inputs, {"eager": eager}, eager)


GROUPS = {"kernels": kernels, "networks": networks, "loops": looping}


def _as_doubles(results: Any) -> list[_Tensor]:
    together = results if isinstance(results, tuple) else [results]
    return [torch.from_dlpack(each).double().cpu() for each in together]


@lru_cache(maxsize=1)
def _machine(module: Any, is_gpu: bool) -> vm.VirtualMachine:
    return vm.VirtualMachine(vm.compile(module, "cuda" if is_gpu else "llvm"))


def compare(case: Case, is_gpu: bool) -> None:
    machine = _machine(case.module, is_gpu)
    ours = partial(machine.run, *map(relayvm.nd.from_dlpack, case.inputs))
    pairs = zip(_as_doubles(ours()), _as_doubles(case.answer()), strict=True)
    error = max(float((got - want).norm() / want.norm()) for got, want in pairs)
    assert error <= case.tolerance, f"{case.name} has an error of {error}"

    def completed(call: Callable[[], object]) -> None:
        call()
        (torch.cuda if is_gpu else torch.cpu).synchronize()

    peers = {name: partial(completed, call) for name, call in case.peers.items()}
    seconds = race({"ours": ours, **peers}, rounds=3)
    for name in peers:
        speed_up = seconds[name] / seconds["ours"]
        row(case.name, seconds["ours"] * 1e3, name, seconds[name] * 1e3, speed_up, f"{error:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    torch.set_default_device(args.device)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # Both sides keep float32's 23 bits.
    row("job", "relayvm (ms)", "peer", "its time (ms)", "speed-up", "error")
    row("---", "---:", "---", "---:", "---:", "---:")
    for group in args.groups or GROUPS:
        for case in GROUPS[group](4096 if args.device == "cuda" else 256):
            compare(case, args.device == "cuda")


if __name__ == "__main__":
    main()
