"""Times each case on one thread, and gives ONNX Runtime's time over ours.

python -m benchmarks.operators [PATTERN ...] [--scale FACTOR] [--profile]
"""

from __future__ import annotations

import argparse
import statistics
import sys
from fnmatch import fnmatchcase

import numpy as np

import relayvm
from benchmarks.engines import arrays_of, load_onnxruntime
from benchmarks.minima import best_seconds
from benchmarks.operators.cases import CASES
from benchmarks.operators.sketch import Sketch
from benchmarks.turns import row
from relayvm import vm

_ROUNDS = 15
_TOLERANCES = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-12}  # Of the largest answer.


def speed_up(name: str, scale: float, *, shows_profile: bool) -> float:
    sketch = Sketch(scale)
    model, feed = sketch.finish(CASES[name](sketch)), sketch.feed
    peer = load_onnxruntime(model.SerializeToString(), threads=1)
    machine = vm.VirtualMachine(vm.compile(relayvm.import_model(model)), threads=1)
    for got, want in zip(arrays_of(machine.run(**feed)), peer(feed), strict=True):
        allowed = _TOLERANCES.get(want.dtype.name, 0) * float(np.abs(want).max())
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed, err_msg=name, strict=True)
    rivals = {"ours": lambda: machine.run(**feed), "theirs": lambda: peer(feed)}
    ours, theirs = best_seconds(rivals, _ROUNDS).values()
    row(name, ours * 1e3, theirs * 1e3, theirs / ours)
    if shows_profile:
        print(machine.profile(**feed))
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names, with * for anything")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each dynamic size")
    parser.add_argument("--profile", action="store_true", help="shows each case's kernels")
    options = parser.parse_args()
    names = [name for name in CASES if any(fnmatchcase(name, p) for p in options.patterns)]
    if not names:
        sys.exit(f"no case matches; they are {', '.join(CASES)}")
    row("case", "relayvm (ms)", "ONNX Runtime (ms)", "speed-up")
    row("---", "---:", "---:", "---:")
    ratios = {x: speed_up(x, options.scale, shows_profile=options.profile) for x in names}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    print(f"\nOf {len(ratios)} cases, the geometric mean is {mean:.2f}.", end=" ")
    print(f"The slowest is {worst}, at {ratios[worst]:.2f}.")


if __name__ == "__main__":
    main()
