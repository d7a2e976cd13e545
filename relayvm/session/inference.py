"""`InferenceSession`, with the constructor and the common members of ONNX Runtime's."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from relayvm import vm
from relayvm._text import quoted
from relayvm.errors import InputError, UnsupportedError
from relayvm.session.binding import IOBinding
from relayvm.session.description import ModelMetadata, NodeArg
from relayvm.session.model import Model
from relayvm.session.options import CPU, CUDA, Providers, Termination, read_options, wanted_gpu
from relayvm.session.overrides import Adapters
from relayvm.session.values import Feeds, Shapes, reader_of, refined
from relayvm.target import Device, cpu, cuda

_UNLIKE = object()


class InferenceSession:
    """Runs an ONNX model, which is compiled once and then kept in a cache on disk.

    `sess_options` is a `relayvm.SessionOptions` or ONNX Runtime's. The other keywords of ONNX
    Runtime's constructor steer its own optimiser, and change nothing here.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: Any,
    ) -> None:
        self._options = read_options(sess_options)
        self._given_options = sess_options or replace(self._options)
        self._model = Model(path_or_bytes, sess_options)
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # Optimum reads this.
        self._description = described = self._model.description
        self._feeds = Feeds(described)
        self._adapters = Adapters(described.initializers)
        self._names = [output.name for output in described.outputs]
        self._readers = {
            output.name: (position, reader_of(output, described.labels.get(output.name)))
            for position, output in enumerate(described.outputs)
        }
        self._lock = threading.Lock()
        self.set_providers(providers, provider_options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs of those names, or else all. A tensor is an array, and a sequence a list."""
        if run_options is not None:
            if adapted := self._adapters.active_in(run_options):
                input_feed = {**input_feed, **adapted}
            with Termination(run_options).scope():
                return InferenceSession.run(self, output_names, input_feed)
        # A machine's own checks are the quickest way to tell that this feed is like the last.
        try:
            result = self._run_as_before(**input_feed)
        except (InputError, TypeError):
            result = _UNLIKE
        if result is _UNLIKE:
            shapes, feed = self._feeds.read(input_feed)
            result = self._use(self._machine(shapes))(**feed)
        results = result if type(result) is tuple else (result,)
        outputs = []
        for name in output_names or self._names:
            if (found := self._readers.get(name)) is None:
                raise self._unknown_output(name, output_names)
            outputs.append(found[1](results[found[0]]))
        return outputs

    def get_inputs(self) -> list[NodeArg]:
        """The name, shape and type of each input that must be fed."""
        return _copies(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The name, shape and type of each output."""
        return _copies(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults. Each set of them that is fed is compiled once."""
        return _copies(self._description.initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> Any:
        return self._given_options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        if self._device.kind == "cuda":
            return {CUDA: {"device_id": str(self._device.index)}, CPU: {}}
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Like ONNX Runtime, this warns and takes the CPU if it cannot use the GPU."""
        if (index := wanted_gpu(providers, provider_options)) is not None:
            try:
                vm.NDArray(0).copyto(cuda(index))  # Fails before a compilation is spent.
                return self._move_to(cuda(index))
            except UnsupportedError as error:
                warnings.warn(
                    f"relayvm cannot use {CUDA}, so it tries the CPU: {error}", stacklevel=3
                )
        return self._move_to(cpu())

    def disable_fallback(self) -> None:
        """A session never changes its provider in a run, so there is nothing to turn off."""

    def io_binding(self) -> IOBinding:
        """A new binding of inputs and outputs, which takes only the host's memory."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(lambda names, feed: self.run(names, feed, run_options))

    def _move_to(self, device: Device) -> None:
        self._device = device
        self._machines: dict[Shapes, vm.VirtualMachine] = {}
        self._outputs = self._description.outputs
        self._run_as_before: Callable[..., Any] = lambda **feed: _UNLIKE
        if not self._description.unranked:
            self._use(machine := self._machine(()))
            self._outputs = refined(self._description, machine._exe)

    def _use(self, machine: vm.VirtualMachine) -> Callable[..., Any]:
        absent = self._feeds.absent
        self._run_as_before = run = partial(machine.run, **absent) if absent else machine.run
        return run

    def _machine(self, shapes: Shapes) -> vm.VirtualMachine:
        if machine := self._machines.get(shapes):
            return machine
        with self._lock:
            if shapes not in self._machines:
                chosen = self._options
                options = {
                    "target": "cuda" if self._device.kind == "cuda" else "llvm",
                    "opt_level": chosen.opt_level,
                    "precision": chosen.precision,
                    "weight_bits": chosen.weight_bits,
                }
                self._machines[shapes] = vm.VirtualMachine(
                    self._model.executable(dict(shapes), options),
                    self._device,
                    threads=chosen.intra_op_num_threads or None,
                    memory_limit=chosen.memory_limit,
                    timeout=chosen.timeout,
                )
            return self._machines[shapes]

    def _unknown_output(self, name: object, names: object) -> InputError:
        if isinstance(names, str):
            return InputError(f'the outputs must be named in a list, as in ["{names}"]')
        return InputError(f'unknown output "{name}": the model gives {quoted(self._names)}')


def _copies(args: Sequence[NodeArg]) -> list[NodeArg]:
    """Callers often fill in a shape's unknown sizes."""
    return [replace(arg, shape=list(arg.shape)) for arg in args]
