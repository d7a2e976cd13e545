"""The options that several commands share, and the syntax of their values."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from relayvm import vm
from relayvm._text import quoted
from relayvm.errors import InputError
from relayvm.serialize.program import Entry

Sizes = tuple[int | str | None, ...]
_Value = TypeVar("_Value")


def add_executable(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="a file from `relayvm compile`")
    add_mapped(parser)


def add_mapped(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--mapped",
        action="store_true",
        help="share FILE's pages instead of copying it; nothing may then write to it",
    )


def add_call(parser: ArgumentParser) -> None:
    """What it takes to call a function of an executable."""
    add_executable(parser)
    add_inputs(parser)
    parser.add_argument(
        "--function", metavar="NAME", default="main", help="the function to call (default: main)"
    )
    add_threads(parser)
    add_cuda_graphs(parser)
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=seconds, help="stop a call that takes longer"
    )


def add_inputs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="*",
        default=[],
        help="a .npz, .npy or .json file, NAME=FILE, or NAME=JSON such as n=3 or x=[1,2]",
    )


def add_sizes(parser: ArgumentParser) -> None:
    text = "a named size of the made-up inputs, such as batch=8 (repeat for each; default: 1)"
    add_pairs(parser, "--size", "NAME=N", _named_size, text)


def add_opt_level(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--opt-level", type=int, choices=range(4), default=3, help="0 fuses nothing (default: 3)"
    )


def add_threads(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--threads", metavar="N", type=count, help="default: one for each usable processor"
    )


def add_cuda_graphs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cuda-graphs", action="store_true", help="replay a GPU's kernels as CUDA graphs"
    )


def open_function(args: Namespace) -> tuple[vm.VirtualMachine, Entry]:
    """The machine and the function that the options of `add_call` ask for."""
    exe = vm.load(args.file, mapped=args.mapped)
    entries = {entry.name: entry for entry in exe._entries}
    name = args.function.removeprefix("@")
    if name not in entries:
        raise InputError(
            f'{args.file} has no function "{name}"; --function takes {quoted(entries)}'
        )
    kept = entries["initial_state"].result if "initial_state" in entries else None
    if any(type_ == kept for _, type_ in entries[name].inputs):
        raise InputError(
            f"{name} takes a state, which only Python, C and Rust can hold; see new_state"
        )
    machine = vm.VirtualMachine(
        exe, threads=args.threads, timeout=args.timeout, cuda_graphs=args.cuda_graphs
    )
    return machine, entries[name]


def add_pairs(
    parser: ArgumentParser, option: str, metavar: str, read: Callable[[str], object], help: str
) -> None:
    """An option that is repeated, with a name and a value each time."""
    parser.add_argument(option, metavar=metavar, type=read, action="append", default=[], help=help)


def add_model(parser: ArgumentParser) -> None:
    """It stays text, since `./owner/name` is a path and `owner/name` may be on the hub."""
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a .onnx, .onnxtxt, .rly, .pb, .keras or .pt2 file, a SavedModel or Hugging Face "
        "folder, or a hub name",
    )


def add_import_options(parser: ArgumentParser) -> None:
    text = "an input's sizes, such as x=batch,3,?,? (repeat for each input)"
    add_pairs(parser, "--shape", "NAME=SIZES", named_shape, text)
    parser.add_argument("--signature", metavar="NAME", help="which of a SavedModel's to use")
    parser.add_argument(
        "--outputs",
        metavar="TENSOR",
        action="append",
        help="a tensor of an ONNX model or a frozen graph to return (repeat for each)",
    )


def count(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"must be a positive number of seconds, not {text}")
    return float(text)


def relative_error(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ArgumentTypeError(f"must be a relative error, such as 1e-2, not {text}")
    return float(text)


def _named_size(text: str) -> tuple[str, int]:
    name, equals, size = text.rpartition("=")
    if not equals or not size.strip().isdecimal():
        raise ArgumentTypeError(f'"{text}" is not NAME=N, such as batch=8')
    return name, int(size)


def named_shape(text: str) -> tuple[str, Sizes]:
    """Reads `x=batch,3,?`, with or without brackets round the sizes."""
    name, equals, sizes = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f'"{text}" is not NAME=SIZES, such as x=1,3,224,224')
    sizes = sizes.strip("()[] ").removesuffix(",")
    return name, tuple(_size(size.strip(" '\"")) for size in sizes.split(",")) if sizes else ()


def _size(text: str) -> int | str | None:
    if text in ("?", "-1", "None"):
        return None
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"[^\W\d][\w.]*", text):
        return text
    raise ArgumentTypeError(f'"{text}" is not a size; give numbers, names or ?, with commas')


def by_name(pairs: Iterable[tuple[str, _Value]], option: str) -> dict[str, _Value]:
    found: dict[str, _Value] = {}
    for name, value in pairs:
        if name in found:
            raise InputError(f'{option} gives "{name}" twice')
        found[name] = value
    return found
