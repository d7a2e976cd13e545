"""What has been defined, loaded and chosen at the prompt, and what is remembered about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from relayvm import vm
from relayvm._files import Stamp, stamp
from relayvm._progress import progress
from relayvm.budget.search import Budget
from relayvm.cli.inputs import read_inputs
from relayvm.cli.made_up_inputs import complete_inputs
from relayvm.cli.repl.evaluating import Variable, defined, function_names, with_any_sizes
from relayvm.compiler.emit.signatures import describe_entry
from relayvm.compiling import program_of
from relayvm.debug.stages import compiled
from relayvm.debug.stepping import Stepper
from relayvm.debug.tracing import Trace, trace
from relayvm.errors import InputError
from relayvm.frontend import import_model
from relayvm.ir.infer import infer_types
from relayvm.ir.interpreter import Interpreter
from relayvm.ir.module import IRModule, without_unused
from relayvm.serialize.program import Entry
from relayvm.serialize.writer import write
from relayvm.vm.executable import load_for_any_processor


@dataclass(frozen=True)
class Settings:
    function: str = "main"
    target: str = "llvm"
    opt_level: int = 3
    precision: int | None = None
    weight_bits: int | None = None
    tolerance: float | None = None


class Workspace:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.module = IRModule()
        self.variables: dict[str, Variable] = {}
        self.settings = Settings()
        self.budget: Budget | None = None
        self.breakpoints: list[str] = []
        self.stepper: Stepper | None = None
        self.own_files: set[Stamp] = set()
        self.source: str | None = None  # What `main` was imported from, until it is redefined.
        self._file: vm.Executable | None = None
        self._model = IRModule()
        self._budgeted: tuple[IRModule, Settings, Budget, vm.Executable] | None = None
        self._machine: tuple[vm.Executable, vm.VirtualMachine] | None = None
        self._trace: tuple[Sequence[object], Trace] | None = None

    def load(self, source: str) -> None:
        """A model's definitions join those that there are, in place of any of the same names."""
        path = Path(source)
        if path.suffix.lower() == ".rvm":
            self._file, self.source = vm.load(path), None
        else:
            loaded = import_model(source)
            module = self.module.with_functions(self.module.definitions)
            module.update(loaded)
            self.module, self._file = infer_types(module), None
            self.source = source if "main" in loaded else self.source
            self.own_files.clear()
            if path.suffix.lower() == ".rly":
                self.own(path)
        self.breakpoints, self.stepper, self.budget = [], None, None

    def own(self, path: Path) -> None:
        """Notes that a file holds these definitions, so that saving them may replace it."""
        if found := stamp(path):
            self.own_files.add(found)

    def define(self, text: str) -> None:
        self.module = defined(text, self.module, self.variables)
        if self.settings.function in function_names(text):
            self._file = None
        if "main" in function_names(text):
            self.source = None

    @property
    def is_paused(self) -> bool:
        return self.stepper is not None and not self.stepper.is_finished

    @property
    def has_model(self) -> bool:
        return self._file is None and self.settings.function in self.module

    @property
    def model(self) -> IRModule:
        """The function and what it calls. It stays one object, so that results are remembered."""
        if self._file:
            raise InputError("a compiled file holds no Relay; :load the model that it came from")
        name = self.settings.function
        if name not in self.module:
            choose = ", or choose another with :set function" * bool(self.module.definitions)
            raise InputError(f"there is no @{name}; :load a model, define it{choose}")
        used, old = without_unused(self.module, [name]), self._model
        if (used.definitions, used.data_types) != (old.definitions, old.data_types):
            self._model = used
        return self._model

    @property
    def executable(self) -> vm.Executable:
        if self._file:
            return self._file
        if self.budget:
            model, basis = self.model, (replace(self.settings, tolerance=None), self.budget)
            known = self._budgeted
            if not (known and known[0] is model and known[1] == basis[0] and known[2] is basis[1]):
                exe = load_for_any_processor(self.image_of(model), verify=False)
                self._budgeted = known = model, *basis, exe
            return known[3]
        return compiled(self.model, **self.options)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords with which the tools of `relayvm.debug` show what `executable` runs."""
        chosen = self.settings
        common = {"target": chosen.target, "opt_level": chosen.opt_level}
        if self.budget:
            return {**common, "like": self.executable}
        return {**common, "precision": chosen.precision, "weight_bits": chosen.weight_bits}

    def image_of(self, module: IRModule) -> bytes:
        chosen = self.settings
        bits = chosen.precision, chosen.weight_bits
        with progress() as report:
            target, level = chosen.target, chosen.opt_level
            return write(program_of(module, target, level, *bits, self.budget, report))

    def choose(self, name: str, value: Any) -> None:
        if name == "function" and value != self.settings.function:
            self.budget = None  # Its samples were for the other one.
        self.settings = replace(self.settings, **{name: value})

    @property
    def machine(self) -> vm.VirtualMachine:
        exe = self.executable
        if self._machine is None or self._machine[0] is not exe:
            self._machine = exe, vm.VirtualMachine(exe)
        return self._machine[1]

    @property
    def entry(self) -> Entry:
        name = self.settings.function
        if self._file is None:
            return describe_entry(name, 0, self.model[name])
        for entry in self._file._entries:
            if entry.name == name:
                return entry
        raise InputError(f"the file has no @{name}; choose another with :set function")

    @property
    def inputs(self) -> dict[str, Any]:
        """The function's inputs are the variables of the same names."""
        names = [name for name, _ in self.entry.inputs]
        if missing := [f"%{name}" for name in names if name not in self.variables]:
            raise InputError(f"there is no value for {', '.join(missing)}; use :inputs or let")
        return {name: self.variables[name].value for name in names}

    @property
    def trace(self) -> Trace:
        name, inputs = self.settings.function, self.inputs
        basis = [self.model, self.model[name], *inputs.values()]
        if self._trace is None or [*map(id, self._trace[0])] != [*map(id, basis)]:
            self._trace = None  # Frees the old values first.
            self._trace = basis, trace(self.model, inputs, function=name)
        return self._trace[1]

    def set_inputs(self, arguments: Sequence[str]) -> list[str]:
        """Reads INPUT arguments and sizes, and returns the names of the inputs that it made up."""
        entry = self.entry
        types = dict(entry.inputs)
        named = {size for type_ in types.values() for size in type_.shape} - types.keys()
        chosen = [text for text in arguments if text.rpartition("=")[0] in named]
        sizes = dict(map(_size, chosen))
        given = read_inputs([text for text in arguments if text not in chosen], entry)
        old = {name: self.variables[name].value for name in types if name in self.variables}
        tensors = replace(entry, inputs=tuple(x for x in entry.inputs if x[1].kind == "tensor"))
        known = given if sizes else old | given
        values = given | complete_inputs(tensors, known, sizes, {})
        self.variables |= {name: self._input(name, value) for name, value in values.items()}
        return [name for name in values if name not in known]

    def _input(self, name: str, value: Any) -> Variable:
        if self._file:
            return Variable.of(value, None)
        params = self.model[self.settings.function].params
        type_ = next(param.checked_type for param in params if param.name_hint == name)
        Interpreter(self.model).converter.from_python(value, type_, f'input "{name}"')
        return Variable.of(value, with_any_sizes(type_))


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not value.isdecimal():
        raise InputError(f'the size {name} must be a whole number, not "{value}"')
    return name, int(value)
