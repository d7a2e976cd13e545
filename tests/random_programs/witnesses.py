"""Running one program in every way that must give the same answer."""

import re
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import relayvm
from relayvm import vm
from relayvm.errors import ExecutionError, InputError
from relayvm.ir.equality import assert_structural_equal
from relayvm.vm._native import core
from tests.compiler.witnesses import fenced
from tests.random_programs import exported
from tests.random_programs.oracle import Oracle, leaves
from tests.random_programs.rounding.step import UndecidedError

_SIDES = ("end", "start")  # A buffer touches only one of its two guards at a time.


class DisagreementError(Exception):
    pass


@dataclass
class Trial:
    """`announce` is told of each witness before it starts, in case that one crashes."""

    target: str = "llvm"
    announce: object = lambda witness: None
    counts: Counter = field(default_factory=Counter)

    def check(self, program):
        """Raises whatever goes wrong first. Guard pages stay on, so this needs its own process."""
        module = program.module
        self.announce("text")
        assert_structural_equal(relayvm.parse(module.astext()), module)
        machines = self._machines(module)
        self.announce("ONNX Runtime")
        onnx_model = exported.export(module)
        self.counts.update(programs=1, exported=bool(onnx_model))

        oracle = Oracle(module)
        for number, inputs in enumerate(program.runs):
            self.announce("interpreter")
            try:
                expected = oracle.expect(inputs)
            except UndecidedError:
                self.counts["undecided runs"] += 1
            except (ExecutionError, InputError) as error:
                self.counts["refused runs"] += 1
                self._require_refusal(machines, inputs, error, oracle.has_bad_data)
            else:
                self._count(expected, oracle.steps)
                sides = _SIDES if len(program.runs) == 1 else [_SIDES[number % 3 == 2]]
                try:
                    for side in sides:
                        self._require_answer(machines, inputs, expected, side)
                except ExecutionError as error:
                    if _may_refuse(oracle, str(error)):
                        continue
                    raise
                if onnx_model and not any(map(exported.is_left_open, oracle.steps)):
                    self._check_export(onnx_model, oracle, inputs, expected)

    def _check_export(self, onnx_model, oracle, inputs, expected):
        self.announce("ONNX Runtime")
        with suppress(UndecidedError):
            if any(re.search("sigmoid|standardize|_norm", step.name) for step in oracle.steps):
                expected = Oracle(oracle.module, is_foreign=True).expect(inputs)
            _compare(onnx_model(inputs), expected)
            self.counts["runs in ONNX Runtime"] += 1

    def _machines(self, module):
        self.announce("level 0")
        machines = {"level 0": vm.VirtualMachine(vm.compile(module, opt_level=0), threads=1)}
        self.announce("level 3")
        optimised = vm.compile(module)
        machines["level 3"] = vm.VirtualMachine(optimised, threads=1)
        self.announce("saved file, two threads")
        with tempfile.TemporaryDirectory() as folder:
            optimised.save(path := Path(folder, "program.rvm"))
            machines["saved file, two threads"] = vm.VirtualMachine(vm.load(path), threads=2)
        if self.target != "llvm":
            self.announce(self.target)
            machines[self.target] = vm.VirtualMachine(vm.compile(module, self.target))
        return machines

    def _require_answer(self, machines, inputs, expected, side):
        found = {}
        for name, machine in machines.items():
            self.announce(name)
            found[name] = _run(machine, inputs, side)
            _compare(found[name], expected)
        self.announce("saved file, two threads")
        for one, two in zip(found["level 3"], found["saved file, two threads"], strict=True):
            if not ((one == two) | ((one != one) & (two != two))).all():
                raise DisagreementError("the result depends on the number of threads")

    def _require_refusal(self, machines, inputs, error, has_bad_data):
        for name, machine in machines.items():
            self.announce(name)
            try:
                _run(machine, inputs, "end")
            except (ExecutionError, InputError):
                continue
            if name == "level 0" or not has_bad_data:
                raise DisagreementError(f"it ran, though the interpreter says: {error}")

    def _count(self, expected, steps):
        self.counts["compared runs"] += 1
        self.counts.update({f"operator {step.name}": 1 for step in steps})
        for each in expected:
            exact, undecided = int((each.error == 0).sum()), int(np.isinf(each.error).sum())
            self.counts["exact elements"] += exact
            self.counts["bounded elements"] += each.error.size - exact - undecided
            self.counts["undecided elements"] += undecided


def _may_refuse(oracle, message):
    """The two failures that docs/architecture.md allows the VM alone."""
    if "overflows int" in message:
        return oracle.has_wrapped
    idle = {step.name for step in oracle.steps if not step.results[0].size}
    is_of_data = re.search("out of range|axis of size 0|by zero", message)
    return is_of_data and any(f"{name}: " in message for name in idle)


def _run(machine, inputs, side):
    given = [fenced(array, at_end=side == "end") for array in inputs]
    core.guard_buffers(side)
    results = [result.numpy() for result in leaves(machine.run(*given))]
    if any(a.tobytes() != b.tobytes() for a, b in zip(given, inputs, strict=True)):
        raise DisagreementError("it changed an input")
    return results


def _compare(results, expected):
    for number, (got, want) in enumerate(zip(results, expected, strict=True)):
        if mismatch := want.mismatch(got):
            raise DisagreementError(f"result {number} {mismatch}")
