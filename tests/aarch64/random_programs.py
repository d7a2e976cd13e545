"""Holds random programs on an emulated aarch64 to the interpreter's results and bounds."""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from relayvm import dtypes, vm
from relayvm.errors import ExecutionError, InputError
from tests.aarch64.machine import BASELINE, DOT_PRODUCTS, EmulatedMachine, build_host
from tests.random_programs import witnesses
from tests.random_programs.generator import generate, is_quantised
from tests.random_programs.oracle import Oracle
from tests.random_programs.refusals import result_without_failures
from tests.random_programs.rounding.reduced import is_product
from tests.random_programs.rounding.step import CPU, UndecidedError

_REFUSALS = (ExecutionError, InputError)
_SETTINGS = [{"guards": "end", "threads": 2}, {"guards": "start"}, {"threads": 3, "mapped": True}]


def check(host, seed, counts):
    """Raises whatever goes wrong first."""
    program = generate(seed)
    exe = vm.compile(program.module, BASELINE)
    if not _fits_the_c_interface(exe):
        counts["programs that C cannot call"] += 1
        return
    counts["programs"] += 1
    weights = _check_runs(host, exe, program, CPU, counts)
    if is_quantised(seed):
        _check_runs(host, vm.compile(program.module, DOT_PRODUCTS), program, CPU, counts)
    for options in witnesses._reduced_formats(weights):
        exe = vm.compile(program.module, DOT_PRODUCTS if seed % 20 < 10 else BASELINE, **options)
        _check_runs(host, exe, program, CPU._replace(**options), counts)


def _fits_the_c_interface(exe):
    if any(port.shape is None for port in exe.outputs):
        return False
    return all(dtypes.bits(port.dtype) >= 8 for port in exe.inputs)


def _check_runs(host, exe, program, promise, counts):
    """Returns the right operands of the products that ran."""
    oracle, weights = Oracle(program.module, promise), []
    with ExitStack() as stack:
        machines = [stack.enter_context(EmulatedMachine(host, exe, **x)) for x in _SETTINGS]
        for inputs in program.runs:
            try:
                expected, refusal = _expect(oracle, inputs)
            except UndecidedError:
                counts["undecided runs"] += 1
                continue
            found, *others = (witnesses._outcome(machine, inputs) for machine in machines)
            for other, settings in zip(others, _SETTINGS[1:], strict=True):
                witnesses._require_equal(found, other, f"with {settings}")
            if isinstance(found, _REFUSALS):
                if not (refusal or witnesses._may_refuse(oracle, str(found))):
                    raise found
                counts["refused runs"] += 1
                continue
            assert expected is not None, f"it ran, though the interpreter says: {refusal}"
            witnesses._compare(found, expected)
            counts["runs with fewer bits" if promise.is_reduced else "compared runs"] += 1
            weights += [step.operands[1] for step in oracle.steps if is_product(step)]
    return weights


def _expect(oracle, inputs):
    """What a machine may answer, and why it may refuse. Either can be None."""
    try:
        return oracle.expect(inputs), None
    except _REFUSALS as error:
        return result_without_failures(oracle, inputs, is_optimised=True), error


def main():
    parser = argparse.ArgumentParser("python -m tests.aarch64.random_programs", description=__doc__)
    parser.add_argument("--seeds", default="0:100", metavar="A:B[:STEP]", help="as for range")
    seeds, counts = range(*map(int, parser.parse_args().seeds.split(":"))), Counter(failures=0)
    with tempfile.TemporaryDirectory() as folder:
        host = build_host(Path(folder))
        for seed in seeds:
            try:
                check(host, seed, counts)
            except Exception as error:
                counts["failures"] += 1
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(*(f"{name}: {count:,}" for name, count in sorted(counts.items())), sep="\n")
    return int(bool(counts["failures"]))


if __name__ == "__main__":
    sys.exit(main())
