"""Running one program in every way that must give the same answer."""

import re
import tempfile
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import relayvm
from relayvm import vm
from relayvm.errors import ExecutionError, InputError
from relayvm.ir.equality import assert_structural_equal
from relayvm.vm._native import core
from tests.compiler.processors import PAIRING_TARGET
from tests.compiler.witnesses import fenced
from tests.random_programs import exported
from tests.random_programs.oracle import Oracle, are_equal, is_of_data, leaves
from tests.random_programs.paths import compile_with_paths
from tests.random_programs.refusals import result_without_failures
from tests.random_programs.rounding.reduced import MIN_WEIGHTS, is_product
from tests.random_programs.rounding.step import CPU, GPU, ONNX_RUNTIME, UndecidedError

_SIDES = ("end", "start")  # A buffer touches only one of its two guards at a time.
_SAVED = "saved file, two threads"
_UNPAIRED = "level 3, unpaired"
_REFUSALS = (ExecutionError, InputError)
_COARSE_FORMATS = [{"precision": 8}] * 2 + [{"weight_bits": 8}, {"weight_bits": 4}]
_COARSE_FORMATS += [{"precision": 8, "weight_bits": 4}, {"precision": 16, "weight_bits": 8}]


class DisagreementError(Exception):
    pass


@dataclass
class Trial:
    """`announce` is told of each witness before it starts, in case that one crashes."""

    target: str = "llvm"
    announce: object = lambda witness: None
    counts: Counter = field(default_factory=Counter)
    paths: set = field(default_factory=set)

    def check(self, program):
        """Raises whatever goes wrong first. It switches guard pages, so needs its own process."""
        module = program.module
        self.announce("text")
        assert_structural_equal(relayvm.parse(module.astext()), module)
        executables = self._executables(module)
        machines = {
            name: vm.VirtualMachine(exe, threads=2 if name == _SAVED else 1)
            for name, exe in executables.items()
        }
        self.announce("ONNX Runtime")
        onnx_model = exported.export(module, self.counts)
        self.counts["programs"] += 1

        oracle, history = Oracle(module, GPU if "cuda" in self.target else CPU), []
        answered, weights = [], []
        for number, inputs in enumerate(program.runs):
            self.announce("interpreter")
            sides = _SIDES if len(program.runs) == 1 else [_SIDES[number % 3 == 2]]
            self.counts["runs"] += 1
            try:
                expected = oracle.expect(inputs)
            except UndecidedError:
                self.counts["undecided runs"] += 1
                continue
            except _REFUSALS as error:
                outcomes = self._require_refusal(machines, oracle, inputs, error)
            else:
                self._count(expected, oracle.steps)
                answered.append(inputs)
                weights += [step.operands[1] for step in oracle.steps if is_product(step)]
                for side in sides:
                    outcomes = self._require_answer(machines, oracle, inputs, expected, side)
                if onnx_model and exported.can_witness(oracle.steps):
                    self._check_export(onnx_model, module, inputs, expected)
            history.append((inputs, outcomes))

        core.guard_buffers(None)
        for name, threads in (("level 0", 2), ("level 3", 3)):
            self.announce(f"no guards, {name}")
            machine = vm.VirtualMachine(executables[name], threads=threads)
            self._require_the_same(machine, [(inputs, found[name]) for inputs, found in history])
        for options in _reduced_formats(weights):
            self._check_reduced(module, options, answered)

    def _check_reduced(self, module, options, runs):
        """With `precision` or `weight_bits`, the bounds are wider and all else is the same."""
        name = ", ".join(f"{option}={bits}" for option, bits in options.items())
        self.announce(name)
        exe = self._compile(module, "llvm" if "cuda" in self.target else self.target, **options)
        machine, oracle, history = (
            vm.VirtualMachine(exe, threads=1),
            Oracle(module, CPU._replace(**options)),
            [],
        )
        kind = "precision=16" if options == {"precision": 16} else "blocks"
        for number, inputs in enumerate(runs):
            found = _guarded_outcome(machine, inputs, _SIDES[number % 2])
            history.append((inputs, found))
            try:
                expected = oracle.expect(inputs)
            except UndecidedError:
                continue
            if self._judge(found, oracle, expected):
                errors = np.concatenate([each.error.ravel() for each in expected])
                self.counts[f"runs with {kind}"] += np.isfinite(errors).sum() / max(errors.size, 1)
        core.guard_buffers(None)
        self.announce(f"no guards, {name}")
        self._require_the_same(vm.VirtualMachine(exe, threads=3), history)

    def _compile(self, module, target, **options):
        exe, reached = compile_with_paths(module, target=target, **options)
        self.counts.update(f"programs with {path}" for path in reached - self.paths)
        self.paths |= reached
        return exe

    def _executables(self, module):
        self.announce("level 0")
        made = {"level 0": vm.compile(module, opt_level=0)}
        self.announce("level 3")
        made["level 3"] = self._compile(module, PAIRING_TARGET)
        if "vm.paired_panels" in self.paths:
            self.announce(_UNPAIRED)
            made[_UNPAIRED] = vm.compile(module, target="llvm -mcpu=x86-64-v4+vnni")
        self.announce(_SAVED)
        with tempfile.TemporaryDirectory() as folder:
            made["level 3"].save(path := Path(folder, "program.rvm"))
            made[_SAVED] = vm.load(path)
        if self.target != "llvm":
            self.announce(self.target)
            made[self.target] = self._compile(module, self.target)
        return made

    def _require_answer(self, machines, oracle, inputs, expected, side):
        outcomes = {}
        for name, machine in machines.items():
            self.announce(name)
            found = outcomes[name] = _guarded_outcome(machine, inputs, side)
            self._judge(found, oracle, expected)
        self.announce(_SAVED)
        _require_equal(outcomes[_SAVED], outcomes["level 3"], "on one thread")
        if _UNPAIRED in outcomes:
            self._count_pairing(outcomes["level 3"], outcomes[_UNPAIRED], oracle.steps)
        return outcomes

    def _judge(self, found, oracle, expected):
        """Returns whether there was an answer."""
        if not isinstance(found, _REFUSALS):
            _compare(found, expected)
            return True
        if not _may_refuse(oracle, str(found)):
            raise found
        self.counts["excused refusals"] += 1
        return False

    def _count_pairing(self, found, plain, steps):
        """A paired sum shows in its last digits. If a large one does not, it was plain."""
        if isinstance(found, _REFUSALS) or isinstance(plain, _REFUSALS):
            return
        if not all(map(are_equal, found, plain)):
            self.counts["runs that pair"] += 1
        elif any(is_product(step) and step.results[0].size > 1000 for step in steps):
            self.counts["runs that decline to pair"] += 1

    def _require_refusal(self, machines, oracle, inputs, error):
        cause = "data" if is_of_data(error) else "inputs" if type(error) is InputError else "sizes"
        self.counts[f"runs with bad {cause}"] += 1
        outcomes = {}
        for name, machine in machines.items():
            self.announce(name)
            found = outcomes[name] = _guarded_outcome(machine, inputs, "end")
            if isinstance(found, _REFUSALS):
                continue
            try:
                expected = result_without_failures(oracle, inputs, name != "level 0")
            except UndecidedError:
                self.counts["undecided answers"] += 1
                continue
            if expected is None:
                raise DisagreementError(f"it ran, though the interpreter says: {error}")
            _compare(found, expected)
            self.counts["excused answers"] += 1
        self.announce(_SAVED)
        _require_equal(outcomes[_SAVED], outcomes["level 3"], "on one thread")
        return outcomes

    def _require_the_same(self, machine, history):
        """With the allocator, arenas and sharing that users get, all runs on one machine."""
        held = []
        for inputs, guarded in history:
            # The same sizes with other data, so that each block is reused with wrong values in it.
            profile = _attempt(machine.profile, [np.flip(array).copy() for array in inputs])
            if not isinstance(profile, _REFUSALS):
                self.counts["shared runs"] += any(kernel.threads > 1 for kernel in profile.kernels)
            del profile
            held.append((_outcome(machine, [array.copy() for array in inputs]), guarded))
        for found, guarded in held:  # Only now, since a later run must not touch an earlier result.
            _require_equal(found, guarded, "with guards")

    def _check_export(self, onnx_model, module, inputs, expected):
        self.announce("ONNX Runtime")
        if (results := onnx_model(inputs)) is None:
            return
        if any(want.mismatch(got) for got, want in zip(results, expected, strict=True)):
            oracle = Oracle(module, ONNX_RUNTIME)  # It promises less than relayvm does.
            try:
                expected = oracle.expect(inputs)
            except UndecidedError:
                return
            if not exported.can_witness(oracle.steps):
                return
            _compare(results, expected)
        self.counts["runs in ONNX Runtime"] += 1

    def _count(self, expected, steps):
        self.counts["compared runs"] += 1
        self.counts.update({f"operator {step.name}": 1 for step in steps})
        errors = np.concatenate([each.error.ravel() for each in expected])
        # In shares of a run, or a few large runs would outweigh all the others.
        kinds = {"exact": errors == 0, "undecided": np.isinf(errors)}
        kinds["bounded"] = ~(kinds["exact"] | kinds["undecided"])
        for kind, found in kinds.items():
            self.counts[f"{kind} elements, in runs"] += int(found.sum()) / max(errors.size, 1)


def _reduced_formats(weights):
    """Those worth trying on a program whose products have had these right operands."""
    large = [x for x in weights if x.size >= MIN_WEIGHTS]
    coarse = [_COARSE_FORMATS[zlib.crc32(x.tobytes()) % len(_COARSE_FORMATS)] for x in large[:1]]
    return [{"precision": 16}, *coarse] if weights else []


def _may_refuse(oracle, message):
    """The two failures that docs/numbers.md allows the VM alone."""
    if "overflows int" in message:
        return oracle.has_wrapped
    idle = {step.name for step in oracle.steps if not step.results[0].size}
    is_check = re.search("out of range|axis of size 0|by zero", message)
    return is_check and any(f"{name}: " in message for name in idle)


def _attempt(function, inputs):
    try:
        return function(*inputs)
    except _REFUSALS as error:
        return error


def _outcome(machine, inputs):
    """The results, or the error with which the machine refuses."""
    before = [array.tobytes() for array in inputs]
    found = _attempt(machine.run, inputs)
    if before != [array.tobytes() for array in inputs]:
        raise DisagreementError("it changed an input")
    return found if isinstance(found, _REFUSALS) else [result.numpy() for result in leaves(found)]


def _guarded_outcome(machine, inputs, side):
    core.guard_buffers(side)
    return _outcome(machine, [fenced(array, at_end=side == "end") for array in inputs])


def _compare(results, expected):
    for number, (got, want) in enumerate(zip(results, expected, strict=True)):
        if mismatch := want.mismatch(got):
            raise DisagreementError(f"result {number} {mismatch}")


def _require_equal(found, other, how):
    """One executable has one outcome, however it is run."""
    if isinstance(found, _REFUSALS) or isinstance(other, _REFUSALS):
        if type(found) is not type(other):
            raise DisagreementError(f"it gives {found!r:.200}, but {other!r:.200} {how}")
    elif not all(map(are_equal, found, other)):
        raise DisagreementError(f"it gives another result {how}")
