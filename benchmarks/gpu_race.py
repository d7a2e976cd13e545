"""CUDA kernels and generated models against PyTorch on the same GPU. It needs no network.

    python -m benchmarks.gpu_race [kernels] [networks] [compiled] [loops] [decoding]

PyTorch's copy gives the bandwidth, and its products are cuBLAS's. `torch.compile` is in its mode
"reduce-overhead", which replays CUDA graphs. Inputs are already on the GPU, and a time ends when
the results are complete. `--device cpu` checks the benchmark itself, with smaller jobs.
"""

from __future__ import annotations

import argparse
import copy
import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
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
_Calls = tuple[Callable[[], object], Callable[[], object]]

_COMPILED = "`torch.compile`"
# For each dtype of PyTorch's, our `precision` and the tolerance.
_FORMATS = {"float32": (None, 1e-4), "float16": (16, 1e-2)}
_PROMPT_TOKENS, _NEW_TOKENS = 16, 128


class Case(NamedTuple):
    name: str
    module: Any
    inputs: Sequence[_Tensor]
    peers: Mapping[str, Callable[[], object]]
    answer: Callable[[], Any]
    tolerance: float = 1e-4  # Of the relative L2 error.
    precision: int | None = None
    # What to time and what to check on a machine, if they are not its `run`.
    calls: Callable[[vm.VirtualMachine], _Calls] | None = None


def _program(body: str, **inputs: _Tensor) -> Any:
    """The first size of the first input is left unknown."""
    shapes = {name: list(map(str, x.shape)) for name, x in inputs.items()}
    next(iter(shapes.values()))[0] = "?"
    parameters = ", ".join(
        f"%{name}: Tensor[({', '.join(shapes[name])}), {str(x.dtype).removeprefix('torch.')}]"
        for name, x in inputs.items()
    )
    return relayvm.parse(f"def @main({parameters}) {{ {body} }}")


def kernels(is_small: bool) -> Iterator[Case]:
    side = 256 if is_small else 4096
    x = torch.randn(16 * side, 1024)
    copying = partial(torch.empty_like(x).copy_, x)
    rows = {
        "tanh(%x) * 2f": lambda: x.tanh() * 2,
        "nn.softmax(%x)": lambda: x.softmax(1),
        "nn.standardize(%x)": lambda: torch.nn.functional.layer_norm(x, [1024]),
    }
    for body, answer in rows.items():
        yield Case(f"`{body}`", _program(body, x=x), [x], {"a copy": copying}, answer)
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


def networks(is_small: bool) -> Iterator[Case]:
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


def _replayed(function: Any) -> Any:
    return torch.compile(function, mode="reduce-overhead")


def _copying_results(function: eager_loops.Model) -> eager_loops.Model:
    """For a loop: a graph's next replay overwrites its results."""
    replayed = _replayed(function)
    return lambda *inputs: tuple(result.clone() for result in replayed(*inputs))


def _in_each_format(
    model: Any, importer: Callable[[Any, Any], Any]
) -> Iterator[tuple[str, Any, Any]]:
    """A dtype, our module and PyTorch's, which both have the weights of `model` in that dtype."""
    for name in _FORMATS:
        with torch.device("cpu"):
            narrow = copy.deepcopy(model).to("cpu", dtype := getattr(torch, name))
            module = importer(narrow, dtype)
        yield name, module, narrow.to(torch.get_default_device())


def compiled(is_small: bool) -> Iterator[Case]:
    bert = transformers.BertConfig(return_dict=False, num_hidden_layers=1 if is_small else 12)
    resnet = transformers.ResNetConfig(
        return_dict=False, depths=[1] * 4 if is_small else [3, 4, 6, 3]
    )
    ids, image = torch.randint(1000, (1, 128)), torch.randn(1, 3, 224, 224)
    yield from _at_batch_1("BERT-base, 128 tokens", transformers.BertModel(bert).eval(), ids)
    yield from _at_batch_1("ResNet-50, batch 1", transformers.ResNetModel(resnet).eval(), image)


def _at_batch_1(job: str, model: Any, x: _Tensor) -> Iterator[Case]:
    """Both sides compile for exactly these sizes."""

    def given(dtype: Any) -> _Tensor:
        return x.to(dtype) if x.is_floating_point() else x

    def importer(narrow: Any, dtype: Any) -> Any:
        return relayvm.frontend.from_pytorch(narrow, [given(dtype).cpu()], dynamic_shapes=[None])

    for name, module, peer in _in_each_format(model, importer):
        precision, tolerance = _FORMATS[name]
        inputs, answer = [given(getattr(torch, name))], partial(model, x)
        peers = {_COMPILED: partial(_replayed(peer), *inputs)}
        yield Case(f"{job}, {name}", module, inputs, peers, answer, tolerance, precision)


def looping(is_small: bool) -> Iterator[Case]:
    for build in (loops.lstm_loop, loops.gru_small_loop, decoder.greedy_decode):
        with tempfile.TemporaryDirectory() as folder:
            feed, *_ = build(path := Path(folder, "model.onnx"))
            module = relayvm.import_model(path)
        inputs = [torch.tensor(x, device=None if x.ndim else "cpu") for x in feed.values()]
        written = getattr(eager_loops, build.__name__)
        eager = partial(written(), *inputs)
        for name, (precision, tolerance) in _FORMATS.items():
            halved = torch.autocast(inputs[0].device.type, torch.float16, precision is not None)
            peers = {
                "eager": halved(partial(eager)),
                _COMPILED: halved(partial(written(_copying_results), *inputs)),
            }
            job = f"{build.__name__}, {name}"
            yield Case(job, module, inputs, peers, eager, tolerance, precision)


def decoding(is_small: bool) -> Iterator[Case]:
    """Both sides hand each token to the host. Rounding may change a choice, so we check scores."""
    config = transformers.LlamaConfig(
        vocab_size=1024 if is_small else 49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=1 if is_small else 30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    model, count = transformers.LlamaForCausalLM(config).eval(), 4 if is_small else _NEW_TOKENS
    ids = torch.randint(config.vocab_size, (1, _PROMPT_TOKENS))
    prompt = ids[0].tolist()

    def scores() -> _Tensor:
        return model(ids).logits[0, :-1].log_softmax(1).gather(1, ids.T[1:])[:, 0]

    def calls(machine: vm.VirtualMachine) -> _Calls:
        generator = relayvm.Generator(machine)

        def generate() -> list[int]:
            generator.reset()
            return list(generator.stream(prompt, max_new_tokens=count, stop=()))

        return generate, partial(generator.score, prompt)

    for name, module, peer in _in_each_format(model, lambda x, _: relayvm.import_generator(x)):
        precision, tolerance = _FORMATS[name]
        job = f"{count} tokens with SmolLM2-135M's shapes, {name}"
        peers = {_COMPILED: _static_decoder(peer, ids, count)}
        yield Case(job, module, [], peers, scores, tolerance, precision, calls)


def _static_decoder(model: Any, prompt: _Tensor, count: int) -> Callable[[], list[int]]:
    """With a cache of fixed size, each step after the prompt is the same graph."""
    cache = transformers.StaticCache(config=model.config, max_cache_len=prompt.shape[1] + count)

    def step(ids: _Tensor) -> tuple[_Tensor]:
        return (model(ids, past_key_values=cache, logits_to_keep=1).logits.argmax(2),)

    later_step = _copying_results(step)

    def generate() -> list[int]:
        cache.reset()
        ids, tokens = prompt, []
        for number in range(count):
            [ids] = (later_step if number else step)(ids)
            tokens.append(ids.item())
        return tokens

    return generate


GROUPS = {
    "kernels": kernels,
    "networks": networks,
    "compiled": compiled,
    "loops": looping,
    "decoding": decoding,
}


def _as_doubles(results: Any) -> list[_Tensor]:
    together = results if isinstance(results, tuple) else [results]
    on_host = (x.copyto(relayvm.cpu()) if isinstance(x, vm.NDArray) else x for x in together)
    return [torch.from_dlpack(each).double().cpu() for each in on_host]


def _error(results: Any, answer: Any) -> float:
    pairs = zip(_as_doubles(results), _as_doubles(answer), strict=True)
    errors = [(a - b).norm() / b.norm() if a.shape == b.shape else math.inf for a, b in pairs]
    return float(np.max(errors))  # Unlike Python's, this passes NaN on.


@lru_cache(maxsize=1)
def _executable(module: Any, target: str, precision: int | None) -> vm.Executable:
    return vm.compile(module, target, precision=precision)


def compare(case: Case, target: str) -> bool:
    """Prints a row for each peer, and returns whether our answers were right."""
    exe = _executable(case.module, target, case.precision)
    inputs, answer = list(map(relayvm.nd.from_dlpack, case.inputs)), case.answer()
    ours, errors = {}, []
    for name in ("plain", "graphs"):
        machine = vm.VirtualMachine(exe, cuda_graphs=name == "graphs")
        run = partial(machine.run, *inputs)
        ours[name], checked = case.calls(machine) if case.calls else (run, run)
        # With graphs, these are a direct call, a new graph and a replay.
        errors += [_error(checked(), answer) for _ in range(3)]
    error = float(np.max(errors))
    is_right = error <= case.tolerance

    def completed(call: Callable[[], object]) -> None:
        call()
        torch.get_device_module(torch.get_default_device()).synchronize()

    peers = {name: partial(completed, call) for name, call in case.peers.items()}
    for call in [*peers.values()] * 3:  # Compiling, a warm-up, and recording the graphs.
        call()
    seconds = race(ours | peers, rounds=3)
    torch.compiler.reset()  # Past a few versions of one function, it would stop compiling.
    for name in peers:
        times = (seconds[each] * 1e3 for each in ours)
        speed_ups = (seconds[name] / seconds[each] for each in ours)
        verdict = f"{error:.0e}" + " (wrong)" * (not is_right)
        row(case.name, *times, name, seconds[name] * 1e3, *speed_ups, verdict)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    torch.set_default_device(args.device)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # Both sides keep float32's 23 bits.
    target = "llvm"
    if args.device == "cuda":
        target = "cuda -arch=sm_{}{}".format(*torch.cuda.get_device_capability())
    ours, speed_ups = ("relayvm (ms)", "with graphs (ms)"), ("speed-up", "with graphs")
    row("job", *ours, "peer", "its time (ms)", *speed_ups, "error")
    row("---", "---:", "---:", "---", *["---:"] * 4)
    cases = (case for name in args.groups or GROUPS for case in GROUPS[name](args.device == "cpu"))
    if wrong := [case.name for case in cases if not compare(case, target)]:
        sys.exit(f"wrong answers: {'; '.join(wrong)}")


if __name__ == "__main__":
    main()
