"""Check and time relayvm, ONNX Runtime and OpenVINO on the corpus, side by side."""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from benchmarks import cases, corpus, report
from benchmarks.corpus.narrow import NARROW
from benchmarks.engines import LOADERS
from benchmarks.report import Figures
from benchmarks.worker import Engine, EngineError, Worker

TURN_SECONDS = 0.1
# An engine's threads spin for a while after its last call, and would slow the next engine.
REST_SECONDS = 0.08
# The error that fewer bits may bring: ours by precision, and OpenVINO's by default.
TOLERANCES, BFLOAT16 = {None: 0, 16: 1e-2, 8: 0.1}, 0.1


def compare(
    name: str,
    threads: int,
    case: int,
    rounds: int,
    precision: int | None = None,
    peer_defaults: bool = False,
) -> report.Row:
    """The engines take short turns, so that whatever else the machine does affects all alike."""
    folder = corpus.folder_of(name)
    row = {engine: Figures() for engine in LOADERS}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = {}
        for engine, figures in row.items():
            try:
                path = folder / "model.onnx"
                if engine == "relayvm":
                    source, path = path, scratch / "model.rvm"
                    with Worker() as compiler:
                        figures.compile_seconds = compiler.ask(
                            Engine.compile, source, path, precision
                        )
                    figures.size_ratio = path.stat().st_size / corpus.bytes_of(name)
                worker = workers[engine] = stack.enter_context(Worker())
                as_it_comes = peer_defaults and engine == "openvino"
                figures.load_seconds = worker.ask(Engine.load, engine, path, threads, as_it_comes)
                allowed = TOLERANCES[precision] if engine == "relayvm" else BFLOAT16 * as_it_comes
                tolerance = max(corpus.tolerance_of(name), allowed)
                figures.error, figures.peak_bytes = worker.ask(Engine.check, folder, tolerance)
            except EngineError as error:
                figures.failure = str(error)
        for _ in range(rounds):
            for engine, figures in row.items():
                if not figures.failure:
                    _take_turn(workers[engine], figures, folder, case)
    return row


def _take_turn(worker: Worker, figures: Figures, folder: Path, case: int) -> None:
    time.sleep(REST_SECONDS)
    try:
        figures.round_seconds.append(worker.ask(Engine.measure, folder, case, TURN_SECONDS))
    except EngineError as error:
        figures.failure = str(error)


def _setting(args: argparse.Namespace) -> dict[str, object]:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": named[1] if named else platform.machine(),
        "threads": args.threads,
        "case": args.case,
        "precision": args.precision or 32,
        "peers": "as they come" if args.peer_defaults else "float32",
        **{engine: metadata.version(engine) for engine in LOADERS},
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument(
        "names", metavar="MODEL", nargs="*", help="default: all that are built, but the narrow set"
    )
    parser.add_argument("--narrow", action="store_true", help="take the quantised and float16 set")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--case", type=int, choices=range(cases.COUNT), default=0)
    parser.add_argument("--rounds", type=int, default=12, help="turns that each engine takes")
    parser.add_argument("--precision", type=int, choices=(16, 8), help="passed to vm.compile")
    parser.add_argument("--peer-defaults", action="store_true", help="let OpenVINO use bfloat16")
    parser.add_argument("--markdown", metavar="FILE", type=Path, help="also write the tables here")
    parser.add_argument("--json", metavar="FILE", type=Path, help="write every figure here")
    args = parser.parse_args()
    built = [name for name in corpus.NAMES if corpus.folder_of(name).is_dir()]
    group = NARROW if args.narrow else () if args.names else corpus.ALL_MODELS
    names = list(dict.fromkeys([*args.names, *(name for name in built if name in group)]))
    if not names or not set(names) <= set(built):
        parser.error(f"built so far: {', '.join(built) or 'none'}; see python -m benchmarks.corpus")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")

    setting, results = _setting(args), {}
    for number, name in enumerate(names, start=1):
        print(f"[{number}/{len(names)}] {name}", file=sys.stderr)
        options = args.rounds, args.precision, args.peer_defaults
        results[name] = compare(name, args.threads, args.case, *options)
    tables = report.as_markdown(results, setting)
    print(tables, end="")
    if args.markdown:
        args.markdown.write_text(tables, encoding="utf-8")
    if args.json:
        args.json.write_text(report.as_json(results, setting), encoding="utf-8")
    return int(any(row["relayvm"].failure for row in results.values()))


if __name__ == "__main__":
    sys.exit(main())
