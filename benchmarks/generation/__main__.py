"""Time generation beside its peers. See docs/benchmarks.md.

python -m benchmarks.generation llama.cpp [NAME]
python -m benchmarks.generation decoder FOLDER
python -m benchmarks.generation encoder NAME FOLDER
python -m benchmarks.generation memory [NAME]
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import relayvm
from benchmarks.generation import peers
from benchmarks.turns import race, row
from relayvm import vm

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS, ROUNDS = 48, 3
SENTENCE = (
    "Translate to German: The river rose through the night, and by morning the bridge was closed, "
    "so the children had to walk to school by the old road over the hill."
)


def ours(source: str, threads: int, **bits: Any) -> relayvm.Generator:
    start = time.perf_counter()
    exe = vm.compile(relayvm.import_generator(source), **bits)
    print(f"built in {time.perf_counter() - start:.0f} s, to {exe.stats['file_bytes'] >> 20} MiB")
    return relayvm.Generator(vm.VirtualMachine(exe, threads=threads))


def endless(generator: relayvm.Generator) -> peers.Stream:
    return partial(generator.stream, max_new_tokens=NEW_TOKENS, stop=())


def rates(tokens: Iterator[int], prompt_length: int) -> tuple[float, float]:
    """Tokens a second, in the prompt and after it."""
    start, first, *_, last = (
        time.perf_counter(),
        *(time.perf_counter() for _ in islice(tokens, NEW_TOKENS)),
    )
    time.sleep(0.1)  # Its spinning threads go to sleep.
    return prompt_length / (first - start), (NEW_TOKENS - 1) / (last - first)


def race_streams(streams: Mapping[str, peers.Stream], lengths: Sequence[int]) -> None:
    """The first is ours. Every prompt is new, so that nothing is reused."""
    random = np.random.default_rng(0)
    row("tokens a second", *streams, "speed-up")
    for length in lengths:
        prompts = random.integers(100, 20_000, (ROUNDS, length)).tolist()
        best = np.max([[rates(each(p), length) for each in streams.values()] for p in prompts], 0)
        for name, (own, *others) in zip(("reading", "writing after"), best.T, strict=True):
            row(
                f"{name} {length}",
                *(f"{x:.0f}" for x in (own, *others)),
                f"{own / max(others):.2f}",
            )


def beside_llama_cpp(threads: int, name: str = SMOLLM) -> None:
    with tempfile.TemporaryDirectory() as folder:
        peer = peers.llama_cpp_stream(name, Path(folder), threads, context=2304)
        own = endless(ours(name, threads, precision=8, weight_bits=4))
        race_streams({"relayvm": own, "llama.cpp": peer}, (256, 2048))


def beside_onnx_decoder(threads: int, folder: str) -> None:
    streams = {"relayvm": endless(ours(folder, threads))}
    if (Path(folder) / "genai_config.json").exists():
        streams["onnxruntime-genai"] = peers.genai_stream(Path(folder), threads)
    else:
        streams["ONNX Runtime"] = peers.optimum_stream(Path(folder), threads)
    race_streams(streams, (200, 4000))


def beside_encoders(threads: int, name: str, folder: str) -> None:
    """From the encoder's input to the last of the tokens that Transformers gives."""
    import transformers

    generator = ours(name, threads)
    prefix = [transformers.AutoConfig.from_pretrained(name).decoder_start_token_id]
    source = np.array(generator.tokenizer.encode(SENTENCE))
    if not generator.takes_tokens:
        sound = np.random.default_rng(0).standard_normal(160_000) / 10
        features = transformers.AutoFeatureExtractor.from_pretrained(name)
        source = features(sound, sampling_rate=16_000).input_features[0]
        prefix += list(generator.stream(source, max_new_tokens=3))  # The language and the task.
    with tempfile.TemporaryDirectory() as converted:
        rivals: dict[str, Callable[[], list[int]]] = {
            "relayvm": lambda: list(
                generator.stream(source, prefix=prefix, max_new_tokens=NEW_TOKENS, stop=())
            ),
            "ONNX Runtime": peers.optimum_run(Path(folder), threads, source, prefix, NEW_TOKENS),
            "CTranslate2": peers.ctranslate_run(
                name, converted, threads, source, prefix, NEW_TOKENS
            ),
        }
        assert {len(each()) for each in rivals.values()} == {NEW_TOKENS}
        own, *others = race(rivals, 5).values()
    row("milliseconds", *rivals, "speed-up")
    row(name, *(f"{x * 1e3:.0f}" for x in (own, *others)), f"{min(others) / own:.2f}")


def memory(threads: int, name: str = SMOLLM) -> None:
    generator, random = ours(name, threads, precision=8, weight_bits=4), np.random.default_rng(0)
    for count in range(1, 1001):
        prompt = random.integers(100, 20_000, random.integers(1, 64))
        list(generator.stream(prompt, max_new_tokens=4, temperature=1))
        if count in (100, 500, 1000):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"after {count}: {pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f} MiB")


RACES: dict[str, Callable[..., None]] = {
    "llama.cpp": beside_llama_cpp,
    "decoder": beside_onnx_decoder,
    "encoder": beside_encoders,
    "memory": memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("race", choices=RACES)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    RACES[args.race](args.threads, *args.sources)
