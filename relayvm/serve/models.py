"""The models that a server offers: their names, their signatures and their machines."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from relayvm._files import FilePath
from relayvm.errors import Error, InputError, UnsupportedError
from relayvm.serve.tensors import DATATYPES, Array
from relayvm.vm import Executable, VirtualMachine, load
from relayvm.vm.executable import Port

Source = FilePath | Executable | VirtualMachine
Sources = FilePath | Iterable[FilePath] | Mapping[str, Source]

# A file has no version of its own, but the protocol's paths may name one.
VERSION = "1"


class Model:
    """An executable's `main`, under a name. A given machine keeps its own settings."""

    def __init__(
        self,
        name: str,
        source: Executable | VirtualMachine,
        *,
        threads: int | None,
        memory_limit: int | None,
        timeout: float | None,
    ) -> None:
        if isinstance(source, VirtualMachine):
            exe = source._exe
            self._machine = self._crowded_machine = source
        else:
            exe = source
            self._machine, self._crowded_machine = (
                VirtualMachine(exe, threads=count, memory_limit=memory_limit, timeout=timeout)
                for count in (threads, threads or 1)
            )
        self.name = name
        self.exe = exe
        self.inputs = {port.name: _servable(name, "input", port) for port in exe.inputs}
        self.outputs = {port.name: _servable(name, "output", port) for port in exe.outputs}
        self._output_names = [port.name for port in exe.outputs]

    def metadata(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "versions": [VERSION],
            "platform": "relayvm",
            "inputs": list(map(_describe, self.inputs.values())),
            "outputs": list(map(_describe, self.outputs.values())),
        }

    def run(self, inputs: Mapping[str, Array], *, runs_at_once: int) -> dict[str, Array]:
        # Once there is a run for each processor, splitting one only adds waiting.
        machine = self._crowded_machine if runs_at_once >= self._machine.threads else self._machine
        result = machine.run(*(inputs[name] for name in self.inputs))
        values = result if isinstance(result, tuple) else (result,)
        return {name: value.numpy() for name, value in zip(self._output_names, values, strict=True)}


class Models(dict[str, Model]):
    """A server's models by name. A request keeps the one that it found, even after a reload."""

    def __init__(
        self,
        sources: Sources,
        make: Callable[[str, Executable | VirtualMachine], Model],
        *,
        mapped: bool,
    ) -> None:
        named = name_sources(sources)
        super().__init__((x, make(x, s)) for x, s in open_sources(named, mapped=mapped).items())
        self._make, self._mapped = make, mapped
        self._files = {
            name: Path(source).absolute()
            for name, source in named.items()
            if isinstance(source, str | os.PathLike)
        }

    def reload(self) -> dict[str, Exception]:
        """A file that cannot be served leaves its old model in place, and its error is returned."""
        failures: dict[str, Exception] = {}
        for name, path in self._files.items():
            try:
                self[name] = self._make(name, load(path, mapped=self._mapped))
            except (Error, OSError, MemoryError) as error:
                failures[name] = error
        return failures


def open_sources(models: Sources, *, mapped: bool) -> dict[str, Executable | VirtualMachine]:
    """Names each model, and loads those that are files."""
    return {
        name: load(source, mapped=mapped) if isinstance(source, str | os.PathLike) else source
        for name, source in name_sources(models).items()
    }


def name_sources(models: Sources) -> Mapping[str, Source]:
    named = models if isinstance(models, Mapping) else _name_files(models)
    if not named:
        raise InputError("there is no model to serve")
    for name, source in named.items():
        _check_name(name)
        if not isinstance(source, str | os.PathLike | Executable | VirtualMachine):
            raise InputError(
                f'model "{name}" must be a path, an Executable or a VirtualMachine, '
                f"not {type(source).__name__}"
            )
    return named


def _name_files(files: object) -> dict[str, FilePath]:
    is_many = isinstance(files, Iterable) and not isinstance(files, str | bytes)
    paths: Any = files if is_many else [files]
    named: dict[str, FilePath] = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InputError(
                f"only a path names a model, not {type(path).__name__}; "
                f'pass a mapping such as {{"encoder": exe}}'
            )
        name = Path(path).stem
        if name in named:
            raise InputError(f'{named[name]} and {path} would both be "{name}"; name one yourself')
        named[name] = path
    return named


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.isprintable() or "/" in name or not name.strip("."):
        raise InputError(
            f"{name!r} cannot name a model in a URL: a name is printable text "
            f'that has no "/" and is more than dots'
        )


def _servable(model: str, role: str, port: Port) -> Port:
    if port.shape is None or port.dtype not in DATATYPES:
        raise UnsupportedError(
            f'{role} "{port.name}" of model "{model}" is {port.dtype}, but the protocol carries '
            f"only tensors of {', '.join(DATATYPES)}; convert it inside the model"
        )
    return port


def _describe(port: Port) -> dict[str, Any]:
    shape = [size if isinstance(size, int) else -1 for size in port.shape or ()]
    return {"name": port.name, "datatype": DATATYPES[port.dtype], "shape": shape}
