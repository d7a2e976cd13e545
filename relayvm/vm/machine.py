"""The virtual machine. `run` and `invoke` are native; what they rarely need is here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

from relayvm._text import quoted
from relayvm.errors import InputError, UnsupportedError
from relayvm.serialize.program import Entry
from relayvm.target import Device, cpu, cuda
from relayvm.vm._native.core import Caller, Handle, StateHolder
from relayvm.vm.buffers import fill_buffers
from relayvm.vm.convert import to_python, to_vm
from relayvm.vm.executable import Executable
from relayvm.vm.profile import MAX_EVENTS, Profile
from relayvm.vm.values import Closure

_MAX_SETTING = 2**63 - 1
_NO_FEEDS = (
    "A machine takes its inputs as arguments, as in machine.run(**feed). "
    "For ONNX Runtime's run(names, feed), use relayvm.InferenceSession."
)


class State(StateHolder):
    """What a program keeps from one call to the next. `VirtualMachine.new_state` makes one.

    Only one call may use it at a time. Inputs that do not fit leave it as it was, but a call that
    fails later, or is cancelled, may have changed a part of it, and so loses it.
    """

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a state cannot be copied or pickled")


class VirtualMachine(Caller):
    """Runs an executable. Calls share no state, so one machine serves many threads.

    `device` defaults to what the executable was compiled for, and among GPUs to the first.
    `threads` defaults to the processors that this process may use. `memory_limit`, in bytes, and
    `timeout`, in seconds, apply to each call. With `cuda_graphs`, a GPU's kernels that have run in
    the same order before are replayed as a CUDA graph.
    """

    def __init__(
        self,
        exe: Executable,
        device: Device | None = None,
        *,
        threads: int | None = None,
        memory_limit: int | None = None,
        timeout: float | None = None,
        cuda_graphs: bool = False,
    ) -> None:
        if not isinstance(exe, Executable):
            raise InputError(
                f"a VirtualMachine needs an Executable, from vm.compile or vm.load, "
                f"not {type(exe).__name__}"
            )
        if not isinstance(cuda_graphs, bool):
            raise InputError(f"cuda_graphs must be True or False, not {cuda_graphs!r}")
        needed = cuda() if exe._image.needs_gpu else cpu()
        device = needed if device is None else device
        if device != needed and not (
            isinstance(device, Device) and device.kind == needed.kind == "cuda"
        ):
            raise UnsupportedError(f"the executable runs on {needed}, not on {device!r}")
        super().__init__(
            exe._image,
            exe._entries,
            threads=_setting("threads", threads, Integral),
            memory_limit=_setting("memory_limit", memory_limit, Integral),
            timeout=_setting("timeout", timeout, Real),
        )
        if device.kind == "cuda":
            self._use_gpu(device.index, cuda_graphs)
        self._exe = exe
        self._types = exe._types

    def run_into(self, outputs: object, /, *args: object, **inputs: object) -> None:
        """Calls `main`, as `run` does, and copies the results into the caller's arrays.

        `outputs` is one array, a sequence of them, or a mapping from the outputs' names. Each must
        have its result's dtype and shape, and overlap no input or other output. After a failure,
        none has been written.
        """
        given = (
            (port, args[index] if index < len(args) else inputs.get(port.name))
            for index, port in enumerate(self._exe.inputs)
        )
        fill_buffers(outputs, self._exe.outputs, given, lambda: self.run(*args, **inputs))

    def new_state(self, /, *args: object, **inputs: object) -> State:
        """Calls the function `initial_state`, and holds its result for later calls."""
        return State(self, *args, **inputs)

    def profile(self, /, *args: object, **inputs: object) -> Profile:
        """Calls `main` once, as `run` does, and times each kernel. A first call is slower."""
        return self._profile("main", args, inputs)

    def _profile(self, name: str, args: tuple[object, ...], inputs: dict[str, object]) -> Profile:
        [variant] = self._exe._program.variants
        return Profile(variant, *self._record(name, args, inputs, MAX_EVENTS))

    def _convert_input(self, entry: Entry, index: int, given: object) -> Handle:
        name, type_ = entry.inputs[index]
        try:
            return to_vm(self, name, given, self._types.bind(type_))
        except InputError as error:
            if isinstance(given, Mapping) or (
                index == 0 and len(entry.inputs) > 1 and _could_name_outputs(given)
            ):
                raise InputError(f"{error}\n{_NO_FEEDS}") from None
            raise

    def _convert_result(self, entry: Entry, result: Handle) -> Any:
        return to_python(self, result, self._types.bind(entry.result))

    def _convert_output(self, entry: Entry, index: int, output: Handle) -> Any:
        return to_python(self, output, self._types.bind(entry.result).parts[index])

    def _call(self, closure: Closure, args: Sequence[object]) -> Any:
        if closure._type.kind != "function":
            raise InputError("this closure cannot be called from Python: its type is not declared")
        *parameters, result = closure._type.parts
        if len(args) != len(parameters):
            raise InputError(f"{closure!r} takes {len(parameters)} inputs, but got {len(args)}")
        arguments = [
            (str(index).encode(), to_vm(self, str(index), given, type_), type_.native)
            for index, (given, type_) in enumerate(zip(args, parameters, strict=True))
        ]
        return self._call_closure(
            closure._handle, arguments, lambda handle: to_python(self, handle, result)
        )

    def _misfit(
        self, entry: Entry, args: Sequence[object], inputs: Mapping[str, Any]
    ) -> InputError:
        """Says why the arguments do not match the entry's inputs one to one."""
        names = [name for name, _ in entry.inputs]
        problems = {
            "unknown": [name for name in inputs if name not in names],
            "doubly given": [name for name in names[: len(args)] if name in inputs],
            "missing": [name for name in names[len(args) :] if name not in inputs],
        }
        causes = [
            f"{problem} input{'s' if len(which) > 1 else ''} {quoted(which)}"
            for problem, which in problems.items()
            if which
        ]
        if len(args) > len(names):
            causes.append(f"too many inputs ({len(args)})")
        has_feed = any(isinstance(each, Mapping) for each in (*args, inputs.get("input_feed")))
        hint = f"\n{_NO_FEEDS}" if has_feed else ""
        return InputError(f"{'; '.join(causes)}: {entry.name} takes {quoted(names)}{hint}")


def _could_name_outputs(given: Any) -> bool:
    return given is None or (type(given) is list and all(type(each) is str for each in given))


def _setting(name: str, value: Any, kind: Any) -> Any:
    """A checked setting for the native core, which takes 0 for None."""
    if value is None:
        return 0
    is_number = issubclass(type(value), kind) and type(value) is not bool
    if not (is_number and value > 0):
        noun = "integer" if kind is Integral else "number"
        raise InputError(f"{name} must be a positive {noun} or None, not {value!r}")
    return min(value, _MAX_SETTING)
