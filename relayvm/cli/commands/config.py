"""Print the flags that build a C program with librelayvm."""

from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from relayvm.errors import InputError, UnsupportedError
from relayvm.vm import _native


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="the flags that find relayvm.h")
    parser.add_argument("--libs", action="store_true", help="the flags that link the library")
    parser.add_argument("--libdir", action="store_true", help="only the folder that holds both")


def execute(args: Namespace) -> None:
    if args.libdir == (args.cflags or args.libs):
        raise InputError("give --cflags, --libs or both, or else --libdir")
    folder = Path(_native.__file__).resolve().parent
    if not (folder / "librelayvm.so").exists():
        raise UnsupportedError(f"there is no librelayvm.so in {folder}; it is built on Linux only")
    flags = [f"-I{folder}"] if args.cflags else []
    if args.libs:
        # Unlike -Wl, this keeps a comma in the folder's name.
        flags += [f"-L{folder}", "-lrelayvm", "-Xlinker", f"-rpath={folder}"]
    print(folder if args.libdir else shlex.join(flags))
