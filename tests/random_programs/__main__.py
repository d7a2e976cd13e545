"""Checks random programs, and shrinks those that fail."""

import argparse
import sys
from pathlib import Path

import numpy as np

import relayvm
from relayvm import dtypes
from tests.random_programs.generator import Program, generate
from tests.random_programs.shrinking import shrink
from tests.random_programs.worker import Worker


def save(program, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(program.module.astext(), encoding="utf-8")
    names = [param.name_hint for param in program.module["main"].params]
    np.savez(path.with_suffix(".npz"), **dict(zip(names, program.runs[0], strict=True)))


def load(path):
    module = relayvm.parse(path.read_text(encoding="utf-8"))
    with np.load(path.with_suffix(".npz")) as arrays:
        params = module["main"].params
        return Program(
            module, [[arrays[p.name_hint].view(dtypes.to_numpy(p.dtype)) for p in params]]
        )


def campaign(seeds, target, folder):
    """Returns how many failed."""
    failures = 0
    with Worker(target) as worker, Worker(target) as shrinker:
        for seed in seeds:
            if failure := worker.check(seed):
                failures += 1
                print(f"seed {seed}: {failure}", flush=True)
                if failure.witness != "generator":
                    program, failure = shrink(generate(seed), failure, shrinker.check)
                    save(program, path := folder / f"{seed}.rly")
                    print(f"shrunk to {path}: {failure}\n{program.module}\n", flush=True)
    operators = [name for name in worker.counts if name.startswith("operator ")]
    for name, count in sorted(worker.counts.items()):
        if name not in operators:
            print(f"{name}: {round(count, 1):,}")
    print(f"operators: {len(operators)}\nfailures: {failures}")
    return failures


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.random_programs", description=__doc__)
    parser.add_argument("--seeds", default="0:100", metavar="A:B[:STEP]", help="as for range")
    parser.add_argument("--target", default="llvm", help='one more witness, such as "cuda"')
    parser.add_argument("--out", default="build/failures", type=Path, help="where failures go")
    parser.add_argument("--replay", type=Path, metavar="FILE.rly", help="check a saved failure")
    options = parser.parse_args(arguments)
    if options.replay:
        with Worker(options.target) as worker:
            print((failure := worker.check(load(options.replay))) or "all witnesses agree")
        return int(bool(failure))
    seeds = range(*map(int, options.seeds.split(":")))
    return int(bool(campaign(seeds, options.target, options.out)))


if __name__ == "__main__":
    sys.exit(main())
