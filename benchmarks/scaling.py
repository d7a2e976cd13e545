"""What `relayvm compile` costs for each corpus model, and how many threads the model could use.

python -m benchmarks.scaling [MODEL ...]
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from benchmarks import cases, corpus
from benchmarks.turns import row
from benchmarks.worker import Engine, Worker
from relayvm import vm

_LARGE_SECONDS = 2e-4  # From here on, a kernel has a few microseconds for each of 64 threads.


def measure(name: str, image: Path) -> None:
    folder = corpus.folder_of(name)
    with Worker() as compiler:
        seconds = compiler.ask(Engine.compile_by_command, folder / "model.onnx", image)
        peak = compiler.ask(Engine.peak_bytes)
    machine, feed = vm.VirtualMachine(vm.load(image), threads=1), cases.Case.load(folder, 0).inputs
    machine.run(**feed)
    profile = machine.profile(**feed)
    large = [each for each in profile.kernels if each.seconds > _LARGE_SECONDS * each.calls]
    fewest = min((round(each.usable_threads) for each in large), default="-")
    row(
        name,
        seconds,
        weights := corpus.bytes_of(name) >> 20,
        peak >> 20,
        round(1.5 * weights + 300),
        round(profile.usable_threads),
        fewest,
    )


def main() -> None:
    memory = "weights (MB)", "peak while compiling (MB)", "its budget (MB)"
    row("model", "compile (s)", *memory, "usable threads", "by the least divided large kernel")
    row("---", *["---:"] * 6)
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or corpus.ALL_MODELS:
            if corpus.folder_of(name).is_dir():
                measure(name, Path(scratch, "model.rvm"))


if __name__ == "__main__":
    main()
