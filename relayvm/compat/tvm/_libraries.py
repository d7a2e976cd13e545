"""What TVM's compilers give, and its files. Whatever its suffix, a library is an `.rvm` image."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import relayvm
from relayvm import vm
from relayvm.compat.tvm._arrays import NDArray, array
from relayvm.compat.tvm._mirror import refusal
from relayvm.compat.tvm._modules import Module
from relayvm.errors import FormatError, InputError, UnsupportedError
from relayvm.serialize.program import Entry
from relayvm.target import Device

_Path = str | os.PathLike[str]

# How shared objects, and the tar archives of objects, begin.
_TVM_LIBRARIES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ", b"\x1f\x8b")
_REBUILD = "relayvm cannot run what TVM compiled; build the model again with relayvm"
_CODE = b"relayvm library "


class Executable(Module):
    """The result of `relay.build`, `relay.vm.compile` and `load_module` alike."""

    def __init__(self, mod: vm.Executable | Executable) -> None:
        if not isinstance(mod, vm.Executable | Executable):
            raise InputError(f"expected a compiled library, but got {type(mod).__name__}")
        self.compiled: vm.Executable = mod.compiled if isinstance(mod, Executable) else _as_tvm(mod)

    mod = lib = Module.module

    @property
    def bytecode(self) -> str:
        return self.compiled.bytecode

    @property
    def stats(self) -> str:
        return "\n".join(f"{key}: {value}" for key, value in self.compiled.stats.items())

    @property
    def globals(self) -> list[str]:
        return [entry.name for entry in self.compiled._entries]

    def get_function_params(self, func_name: str) -> list[str]:
        return [name for name, _ in self.entry(func_name).inputs]

    def entry(self, func_name: str) -> Entry:
        for entry in self.compiled._entries:
            if entry.name == func_name:
                return entry
        raise InputError(f'there is no function "{func_name}", only {", ".join(self.globals)}')

    def export_library(self, file_name: _Path, fcompile: Any = None, **linking: Any) -> None:
        """Nothing is linked, so a cross-compiler and its options go unused."""
        self.compiled.save(file_name)

    # The VM's two parts. The library has everything, and the code only says which library.

    def save(self) -> tuple[bytearray, Executable]:
        digest = hashlib.sha256(memoryview(self.compiled._image)).hexdigest()
        return bytearray(_CODE + digest.encode()), self

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Executable) -> Executable:
        if not bytes(bytecode).startswith(_CODE):
            raise UnsupportedError(_REBUILD)
        if Executable(lib).save()[0] != bytecode:
            raise InputError("this code was saved with another library")
        return lib

    # The graph executor's three parts. Here too the library has everything.

    def get_graph_json(self) -> str:
        ports = {"inputs": self.compiled.inputs, "outputs": self.compiled.outputs}
        return json.dumps(ports, default=asdict)

    def get_lib(self) -> Executable:
        return self

    def get_params(self) -> dict[str, NDArray]:
        return {}

    graph_json, params = property(get_graph_json), property(get_params)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self, self.get_params()))

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """`lib["default"](device)`, under any module name, gives what `GraphModule` takes."""
        from relayvm.compat.tvm._machines import GraphModule, VirtualMachine

        def start(*devices: Device) -> GraphModule:
            if not (devices and all(isinstance(each, Device) for each in devices)):
                raise UnsupportedError(refusal(f"Executable.{name}"))
            return GraphModule(VirtualMachine(self, devices))

        return start


def _as_tvm(compiled: vm.Executable) -> vm.Executable:
    """The same image, whose lists and options are `ADT`s like any other data type's values."""
    copy = vm.Executable(compiled._image)
    copy._types.built_in.clear()
    return copy


def load_module(path: _Path, fmt: str = "") -> Executable:
    try:
        return Executable(vm.load(path))
    except FormatError:
        with open(path, "rb") as file:
            if file.read(4).startswith(_TVM_LIBRARIES):
                raise UnsupportedError(f"{os.fspath(path)}: {_REBUILD}") from None
        raise


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, NDArray]:
    return {name: array(x) for name, x in relayvm.load_param_dict(param_bytes).items()}


def load_param_dict_from_file(path: _Path) -> dict[str, NDArray]:
    return load_param_dict(Path(path).read_bytes())
