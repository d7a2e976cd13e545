"""The models that a server offers: their names, their signatures and their machines."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from relayvm._files import FilePath
from relayvm.errors import Error, ExecutionError, InputError, UnsupportedError
from relayvm.generation.batching import Scheduler
from relayvm.generation.embedder import Embedder, is_embedder
from relayvm.generation.generator import Generator
from relayvm.serve.batches import Batcher
from relayvm.serve.limits import TEXTS_PER_BATCH
from relayvm.serve.tensors import DATATYPES, Array
from relayvm.vm import Executable, VirtualMachine, load
from relayvm.vm.executable import Port

Tensors = Mapping[str, Array]
Source = FilePath | Executable | VirtualMachine
Sources = FilePath | Iterable[FilePath] | Mapping[str, Source]

# A file has no version of its own, but the protocol's paths may name one.
VERSION = "1"


@dataclass(frozen=True)
class Settings:
    """Those arguments of `create_app` that concern one model."""

    threads: int | None
    memory_limit: int | None
    timeout: float | None
    max_cache_size: int
    batch: Mapping[str, int]
    batch_delay: float
    cuda_graphs: bool = False

    def machine(self, exe: Executable, threads: int | None, limit: int | None) -> VirtualMachine:
        return VirtualMachine(
            exe,
            threads=threads,
            memory_limit=limit,
            timeout=self.timeout,
            cuda_graphs=self.cuda_graphs,
        )


class Model:
    """An executable's `main`, under a name. A given machine keeps its own settings."""

    def __init__(self, name: str, source: Executable | VirtualMachine, settings: Settings) -> None:
        if isinstance(source, VirtualMachine):
            exe = source._exe
            self._machine = self._crowded_machine = source
        else:
            exe = source
            self._machine, self._crowded_machine = (
                settings.machine(exe, count, settings.memory_limit)
                for count in (settings.threads, settings.threads or 1)
            )
        self.name, self.exe, self.loaded_at = name, exe, int(time.time())
        self.inputs = {port.name: _servable(name, "input", port) for port in exe.inputs}
        self.outputs = {port.name: _servable(name, "output", port) for port in exe.outputs}
        self._output_names = [port.name for port in exe.outputs]
        self.settings, self._lock = settings, threading.Lock()

        rows, delay = settings.batch.get(name), settings.batch_delay
        self.takes_text = any(entry.name == "tokenizer" for entry in exe._entries)
        self.text_batcher = Batcher(rows or TEXTS_PER_BATCH, delay)
        self.batcher = Batcher(rows, delay) if rows else None
        for port in (*exe.inputs, *exe.outputs) if rows else ():
            if not (exe.inputs and port.shape) or isinstance(port.shape[0], int):
                raise InputError(
                    f'model "{name}" cannot be batched, as the first size of "{port.name}" '
                    "does not vary"
                )

    @cached_property
    def embedder(self) -> Embedder:
        if not is_embedder(self._machine):
            raise InputError(f'model "{self.name}" was not compiled with --task embed')
        return Embedder(self._machine)

    @property
    def scheduler(self) -> Scheduler:
        with self._lock:  # A second scheduler would have a second allowance for its caches.
            return self._scheduler

    @cached_property
    def _scheduler(self) -> Scheduler:
        if is_embedder(self._machine) or not self.takes_text:
            raise InputError(f'model "{self.name}" was not compiled with --task generate')
        settings, machine = self.settings, self._machine
        if machine is not self._crowded_machine and settings.memory_limit:
            # The caches have a limit of their own, and a step may copy them into twice their room.
            limit = settings.memory_limit + 2 * settings.max_cache_size
            machine = settings.machine(self.exe, settings.threads, limit)
        if not (generator := Generator(machine)).takes_tokens:
            raise InputError(f'model "{self.name}" takes a spectrogram, not text')
        return Scheduler(generator, settings.max_cache_size)

    def metadata(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "versions": [VERSION],
            "platform": "relayvm",
            "inputs": list(map(_describe, self.inputs.values())),
            "outputs": list(map(_describe, self.outputs.values())),
        }

    def machine_for(self, runs_at_once: int) -> VirtualMachine:
        """Once there is a run for each processor, splitting one only adds waiting."""
        return self._crowded_machine if runs_at_once >= self._machine.threads else self._machine

    def run(self, requests: Sequence[Tensors], runs_at_once: int) -> list[Tensors]:
        """The results for each request. Several are joined along their first axes."""
        parts = ([request[name] for request in requests] for name in self.inputs)
        inputs = (x[0] if len(x) == 1 else np.concatenate(x) for x in parts)
        result = self.machine_for(runs_at_once).run(*inputs)
        values = [value.numpy() for value in (result if isinstance(result, tuple) else (result,))]
        if len(requests) == 1:
            return [dict(zip(self._output_names, values, strict=True))]
        *cuts, rows = accumulate(len(next(iter(request.values()))) for request in requests)
        if any(len(value) != rows for value in values):
            raise ExecutionError("an output does not have a row for each row of the inputs")
        each = zip(*(np.split(value, cuts) for value in values), strict=True)
        return [dict(zip(self._output_names, own, strict=True)) for own in each]


class Models(dict[str, Model]):
    """A server's models by name. A request keeps the one that it found, even after a reload."""

    def __init__(self, sources: Sources, settings: Settings, *, mapped: bool) -> None:
        named = name_sources(sources)
        if unknown := [name for name in settings.batch if name not in named]:
            raise InputError(f'there is no model "{unknown[0]}" to batch')
        opened = open_sources(named, mapped=mapped)
        super().__init__((name, Model(name, each, settings)) for name, each in opened.items())
        self._settings, self._mapped = settings, mapped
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
                self[name] = Model(name, load(path, mapped=self._mapped), self._settings)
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
