"""A compiled program: loading it, describing it and saving it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

from relayvm._files import note_source, replace_file
from relayvm.errors import InputError
from relayvm.serialize.disassembler import disassemble
from relayvm.serialize.opcodes import DEVICE_COPY, INVOKE_KERNEL
from relayvm.serialize.program import HOST, Accuracy, Entry, Program, ValueType, Variant
from relayvm.serialize.reader import Reader
from relayvm.vm._native.core import Image
from relayvm.vm.types import TypeTable, describe


@dataclass(frozen=True)
class Port:
    """An input or an output. In `shape`, a name or None stands for a size that varies.

    For a value that is not a tensor, `dtype` is its type as text and `shape` is None.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


class Executable:
    """An immutable program, from `compile` or `load`. Machines and threads can share it."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._reader = Reader(memoryview(image))
        self._entries = self._reader.entries
        self._types = TypeTable(self._reader.types, self._reader.constructors)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The inputs of `main`."""
        return self._ports[0]

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The outputs of `main`."""
        return self._ports[1]

    @property
    def bytecode(self) -> str:
        """The disassembly of the code that this processor runs, or else of the first target's."""
        return disassemble(self._program)

    @property
    def source(self) -> str:
        """The CUDA C of the GPU's kernels. Without a GPU it is empty."""
        return self._program.variants[0].device_source

    @property
    def stats(self) -> dict[str, Any]:
        """The target in use and all that the file has, the entries' names, counts and sizes.

        If any bits were given up, `layers` has each product's, and with a budget come its
        `tolerance` and the `error` that was measured.
        """
        [variant] = self._program.variants
        return {
            "target": variant.target,
            "targets": self._reader.targets,
            "entries": tuple(entry.name for entry in self._entries),
            "functions": len(variant.functions),
            "instructions": sum(len(function.code) for function in variant.functions),
            "kernels": len(variant.kernels),
            **({"cpu_operators": _left_on_the_host(variant)} if variant.device_code else {}),
            **_trade_offs(variant.accuracy),
            "constants": len(self._program.constants),
            "machine_code_bytes": len(variant.machine_code),
            "constant_bytes": len(self._reader.pool),
            "file_bytes": len(memoryview(self._image)),
        }

    def save(self, path: str | os.PathLike[str] | None = None) -> bytes:
        """Returns the file's bytes. Given a path, also writes them there, wholly or not at all."""
        content = bytes(memoryview(self._image))
        if path is not None:
            replace_file(path, content)
        return content

    def __reduce__(self) -> tuple[Callable[[bytes], Executable], tuple[bytes]]:
        return load_for_any_processor, (self.save(),)

    def __repr__(self) -> str:
        return f"<Executable {'; '.join(map(_signature, self._entries))}>"

    @cached_property
    def _ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        for entry in self._entries:
            if entry.name == "main":
                return tuple(starmap(_port, entry.inputs)), tuple(starmap(_port, entry.outputs))
        raise InputError(f'the executable has no function "main": {self!r}')

    @cached_property
    def _program(self) -> Program:
        return self._reader.program([self._image.variant])


def load(
    path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    verify: bool = True,
    mapped: bool = False,
) -> Executable:
    """Loads a private copy of a saved executable. `verify=False` skips the constants' checksum.

    `mapped=True` shares the file's pages with other processes instead, and then nothing may write
    to the file while it is loaded.

    An executable holds native code. The checks catch damage, not malice.
    """
    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        if mapped:
            raise InputError("only a file can be mapped; pass its path, or leave out mapped=True")
        image = Image(memoryview(path_or_bytes).cast("B"), verify)
    elif isinstance(path_or_bytes, str | os.PathLike):
        note_source(path_or_bytes)
        image = Image(os.fsdecode(path_or_bytes), verify, mapped=mapped)
    else:
        raise InputError(f"load takes a path or bytes, not {type(path_or_bytes).__name__}")
    return Executable(image)


def load_for_any_processor(image: bytes, *, verify: bool = True) -> Executable:
    """An executable to describe and save. Only making a machine needs code that runs here."""
    return Executable(Image(memoryview(image), verify, allow_foreign=True))


def from_pieces(pieces: list[memoryview]) -> Executable:
    """The same for an image just written. It empties `pieces`, so that two copies never coexist."""
    return Executable(Image(pieces, False, allow_foreign=True))


def _port(name: str, type_: ValueType) -> Port:
    if type_.kind == "tensor":
        return Port(name, type_.name, type_.shape)
    return Port(name, describe(type_), None)


def _trade_offs(accuracy: Accuracy) -> dict[str, Any]:
    """Under a budget, the bits are the fewest that any layer has."""
    found = {"precision": accuracy.precision, "weight_bits": accuracy.weight_bits or None}
    layers = tuple(
        {"source": x.source, "precision": x.precision, "weight_bits": x.weight_bits or None}
        for x in accuracy.layers
    )
    if accuracy == Accuracy():
        return found
    if accuracy.tolerance < 0:
        return {**found, "layers": layers}
    return {
        "precision": min((x.precision for x in accuracy.layers), default=32),
        "weight_bits": min((x.weight_bits for x in accuracy.layers if x.weight_bits), default=None),
        "tolerance": accuracy.tolerance,
        "error": accuracy.error,
        "layers": layers,
    }


def _left_on_the_host(variant: Variant) -> tuple[str, ...]:
    """The kernels of a GPU's program that tensors are copied to the host for."""
    found, needs_copy = [], False
    on_host = {number for number, kernel in enumerate(variant.kernels) if kernel.device == HOST}
    for instruction in (each for function in variant.functions for each in function.code):
        if instruction.opcode is DEVICE_COPY:
            needs_copy = instruction.operands[-1] == HOST
        elif (
            instruction.opcode is INVOKE_KERNEL
            and needs_copy
            and instruction.operands[0] in on_host
        ):
            name, sources = instruction.work.name, ", ".join(instruction.work.sources)
            found.append(f"{name} ({sources})" if sources else name)
        needs_copy &= instruction.opcode is not INVOKE_KERNEL
    return tuple(found)


def _signature(entry: Entry) -> str:
    inputs = ", ".join(f"{name}: {describe(type_)}" for name, type_ in entry.inputs)
    return f"{entry.name}({inputs}) -> {describe(entry.result)}"
