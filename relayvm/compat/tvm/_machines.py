"""TVM's VM and graph executor, which keep their inputs and outputs from one call to the next."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from relayvm import dtypes, vm
from relayvm.compat.tvm._arrays import NDArray, unwrapped, wrapped
from relayvm.compat.tvm._libraries import Executable, load_param_dict
from relayvm.compat.tvm._modules import BenchmarkResult, Module
from relayvm.errors import InputError, UnsupportedError
from relayvm.serialize.program import ValueType
from relayvm.target import Device


class VirtualMachine(Module):
    def __init__(
        self, exe: Executable, device: Device | Sequence[Device], memory_cfg: Any = None
    ) -> None:
        """Memory is always pooled, whatever `memory_cfg` says."""
        devices = [device] if isinstance(device, Device) else device
        self.executable = Executable(exe)
        chosen = max(devices, key=lambda each: each.kind == "cuda")
        self._machine = vm.VirtualMachine(self.executable.compiled, chosen)
        self._inputs: dict[str, dict[int, Any]] = defaultdict(dict)  # Names may repeat.
        self._results: list[Any] = []

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        names = self.executable.get_function_params(func_name)
        return names.index(input_name) if input_name in names else -1

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Sets all the inputs. Other keywords, such as weights that were built in, are ignored."""
        self._inputs[func_name] = _copied(self._by_position(func_name, args, kwargs))

    def set_one_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Takes a name or a position and then the value, or else one keyword."""
        if len(args) / 2 + len(kwargs) != 1:
            raise InputError("set_one_input takes a name or a position and a value, or one keyword")
        key, value = args or next(iter(kwargs.items()))
        position = _position(key, self.executable.get_function_params(func_name))
        self._inputs[func_name] |= _copied({position: value})

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Without arguments, it takes the inputs that were set or passed last."""
        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)
        return wrapped(self._machine.invoke(func_name, *self._arguments(func_name)))

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        self._results = []  # A run that fails must not leave the outputs of the one before.
        self._results = [self.invoke(func_name, *args, **kwargs)]

    def get_outputs(self) -> list[Any]:
        if not self._results:
            raise InputError("there are no outputs before a run")
        [result] = self._results
        return list(result) if isinstance(result, tuple) else [result]

    def invoke_with_outputs(
        self, func_name: str, input_args: Mapping[str, Any], output_args: Sequence[NDArray]
    ) -> None:
        self.invoke_stateful(func_name, **input_args)
        if len(outputs := self.get_outputs()) != len(output_args):
            raise InputError(f"{func_name} has {len(outputs)} outputs, not {len(output_args)}")
        for output, place in zip(outputs, output_args, strict=True):
            output.copyto(place)

    def benchmark(
        self,
        device: Device,
        /,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """A run copies any inputs that are on another device, so it is always `end_to_end`."""
        if args or kwargs:
            self.set_input(func_name, *args, **kwargs)
        rounds = number, repeat, min_repeat_ms, cooldown_interval_ms, repeats_to_cooldown
        return self.time_evaluator("invoke", device, *rounds)(func_name)

    def _by_position(
        self, func_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[int, Any]:
        """As in TVM, `args` go to the inputs that no keyword names."""
        names = self.executable.get_function_params(func_name)
        named = {position: kwargs[name] for position, name in enumerate(names) if name in kwargs}
        if len(named) + len(args) != len(names):
            raise InputError(
                f"{func_name} takes the inputs {names}, "
                f"but got {len(args)} by position and {list(kwargs)} by name"
            )
        others = [position for position in range(len(names)) if position not in named]
        return named | dict(zip(others, args, strict=True))

    def _arguments(self, func_name: str) -> tuple[Any, ...]:
        names, inputs = self.executable.get_function_params(func_name), self._inputs[func_name]
        if missing := [name for position, name in enumerate(names) if position not in inputs]:
            raise InputError(f"these inputs of {func_name} were never set: {missing}")
        return tuple(unwrapped(inputs[position]) for position in range(len(names)))


class VirtualMachineProfiler(VirtualMachine):
    def profile(self, /, *args: Any, func_name: str = "main", **kwargs: Any) -> vm.Profile:
        self.invoke(func_name, *args, **kwargs)  # A first call is cold.
        return self._machine._profile(func_name, self._arguments(func_name), {})


class GraphModule(Module):
    """It owns an array for each input, into which a value is copied and cast."""

    def __init__(self, module: GraphModule | VirtualMachine) -> None:
        if not isinstance(module, GraphModule | VirtualMachine):
            raise InputError('a GraphModule takes what lib["default"](device) gives')
        self._vm: VirtualMachine = module._vm if isinstance(module, GraphModule) else module
        self._ports = self._vm.executable.compiled.inputs
        self._names = [port.name for port in self._ports]
        self._inputs = self._vm._inputs["main"]
        self._owned: set[int] = set()  # The inputs whose arrays are not the caller's.

    def set_input(self, key: Any = None, value: Any = None, **params: Any) -> None:
        """Keywords that name no input, such as weights that were built in, are ignored."""
        for position, given in self._given(key, value, params).items():
            array = np.asarray(given, dtypes.to_numpy(self._ports[position].dtype))
            if position in self._owned and self._inputs[position].shape == array.shape:
                self._inputs[position].copyfrom(array)
            else:
                self._inputs[position] = wrapped(vm.NDArray(array))
                self._owned.add(position)

    def set_input_zero_copy(self, key: Any = None, value: Any = None, **params: Any) -> None:
        given = self._given(key, value, params)
        self._inputs |= given
        self._owned -= given.keys()

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        self.set_input(**load_param_dict(params_bytes))

    def run(self, /, **inputs: Any) -> None:
        self.set_input(**inputs)
        self._vm.invoke_stateful("main")

    def get_input(self, index: str | int, out: NDArray | None = None) -> NDArray:
        """The input's own array. One that was never set holds zeros."""
        port = self._ports[position := _position(index, self._names)]
        if position not in self._inputs:
            shape: Any = port.shape
            if not all(isinstance(size, int) for size in shape):
                raise InputError(f'set the input "{port.name}" first, as its shape is not fixed')
            self.set_input(position, np.zeros(shape, dtypes.to_numpy(port.dtype)))
        return _into(out, self._inputs[position])

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        outputs = list(_leaves(tuple(self._vm.get_outputs())))
        if not (isinstance(index, int) and 0 <= index < len(outputs)):
            raise InputError(f"there are {len(outputs)} outputs, so none is {index!r}")
        return _into(out, outputs[index])

    def get_num_inputs(self) -> int:
        return len(self._ports)

    def get_num_outputs(self) -> int:
        return _tensor_count(self._vm.executable.entry("main").result)

    def get_input_index(self, name: str) -> int:
        return self._vm.get_input_index(name)

    def get_input_info(self) -> tuple[dict[str, Any], dict[str, str]]:
        return {x.name: x.shape for x in self._ports}, {x.name: x.dtype for x in self._ports}

    def benchmark(self, device: Device, func_name: str = "run", **options: Any) -> BenchmarkResult:
        """`options` are those of the VM's `benchmark`, and inputs. Those never set are zeros."""
        self.set_input(**options)
        for position in range(len(self._ports)):
            self.get_input(position)
        return self._vm.benchmark(device, **{k: options[k] for k in options.keys() - self._names})

    def _given(self, key: Any, value: Any, params: Mapping[str, Any]) -> dict[int, Any]:
        given = {n: params[name] for n, name in enumerate(self._names) if name in params}
        return given if key is None else {**given, _position(key, self._names): value}


def create(graph_json_str: str, libmod: Executable, device: Device) -> GraphModule:
    """A `GraphModule` from the three parts of what `relay.build` gave."""
    if "nodes" in json.loads(graph_json_str):
        raise UnsupportedError("this graph is TVM's own; build the model again with relayvm")
    if json.loads(graph_json_str) != json.loads(Executable(libmod).get_graph_json()):
        raise InputError("this graph was saved with another library")
    return GraphModule(VirtualMachine(libmod, device))


def _position(key: str | int, names: Sequence[str]) -> int:
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, int) and 0 <= key < len(names):
        return key
    raise InputError(f"there is no input {key!r}; the inputs are {list(names)}")


def _copied(inputs: Mapping[int, Any]) -> dict[int, Any]:
    """As in TVM, a NumPy array is copied, and an `NDArray` is shared."""
    return {key: x.copy() if isinstance(x, np.ndarray) else x for key, x in inputs.items()}


def _tensor_count(type_: ValueType) -> int:
    return sum(map(_tensor_count, type_.parts)) if type_.kind == "tuple" else 1


def _leaves(value: Any) -> Iterator[NDArray]:
    if isinstance(value, tuple):
        for field in value:
            yield from _leaves(field)
    else:
        yield value


def _into(out: NDArray | None, array: NDArray) -> NDArray:
    return array if out is None else array.copyto(out)
