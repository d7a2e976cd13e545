"""Show a compiled file's inputs, outputs and contents."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from relayvm import vm
from relayvm._text import one_line
from relayvm.cli import options
from relayvm.cli.accuracy import layer_table, weight_bits_text
from relayvm.cli.text import bytes_text, print_table, tensor_text
from relayvm.serialize.program import Entry, ValueType
from relayvm.vm.types import describe


def configure(parser: ArgumentParser) -> None:
    options.add_executable(parser)
    parser.add_argument("--bytecode", action="store_true", help="also show the disassembly")


def execute(args: Namespace) -> None:
    exe = vm.load(args.file, mapped=args.mapped)
    for entry in exe._entries:
        _print_signature(entry)
        print()
    print_table(_facts(stats := exe.stats))
    if stats.get("layers"):
        print("", *layer_table(stats), sep="\n")
    if args.bytecode:
        print("", *map(one_line, exe.bytecode.splitlines()), sep="\n")


def _facts(stats: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in stats.items():
        if key.endswith("_bytes"):
            yield key.removesuffix("_bytes").replace("_", " ") + " size", bytes_text(value)
        elif key == "targets":
            yield from (("other target", other) for other in value if other != stats["target"])
        elif key == "weight_bits":
            yield "weight bits", weight_bits_text(stats)
        elif key == "error":
            yield "measured error", f"{value:.2g}"
        elif key not in ("entries", "layers"):
            yield key, str(value)


def _print_signature(entry: Entry) -> None:
    print(one_line(entry.name))
    print_table(
        (f"  {role}", name, _type_text(type_))
        for role, ports in (("input", entry.inputs), ("output", entry.outputs))
        for name, type_ in ports
    )


def _type_text(type_: ValueType) -> str:
    return tensor_text(type_.name, type_.shape) if type_.kind == "tensor" else describe(type_)
