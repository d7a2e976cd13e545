"""The function that a command is asked to call."""

from __future__ import annotations

from argparse import Namespace

from relayvm import vm
from relayvm.cli.text import quoted
from relayvm.errors import InputError
from relayvm.serialize.program import Entry


def open_function(args: Namespace) -> tuple[vm.VirtualMachine, Entry]:
    """`args` holds the options of `options.add_call`."""
    exe = vm.load(args.file, mapped=args.mapped)
    entries = {entry.name: entry for entry in exe._entries}
    name = args.function.removeprefix("@")
    if name not in entries:
        raise InputError(
            f'{args.file} has no function "{name}"; --function takes {quoted(entries)}'
        )
    return vm.VirtualMachine(exe, threads=args.threads, timeout=args.timeout), entries[name]
