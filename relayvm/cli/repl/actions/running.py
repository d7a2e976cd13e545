"""Commands that load a model and run it."""

from __future__ import annotations

import os

from relayvm._text import counted
from relayvm.cli.outputs import name_outputs
from relayvm.cli.repl.commands import COMMANDS, Context, command, command_named
from relayvm.cli.repl.evaluating import type_of
from relayvm.cli.repl.formatting import elements
from relayvm.debug.summaries import summary
from relayvm.debug.text import Table
from relayvm.ir.text.names import spell
from relayvm.vm.types import describe


@command("help [COMMAND]", short="h")
def help_(c: Context, name: str | None = None) -> object:
    """List the commands, or explain one."""
    if name is not None:
        found = command_named(name.removeprefix(":"))
        return f"{found.synopsis}\n{found.description}"
    rows = [(f":{each.name}", each.summary) for each in COMMANDS.values()]
    return Table(rows, heading="Type Relay, such as 1 + 2, let %x = 3f or def @f(...) {...}, or:")


@command("load FILE [INPUT...]")
def load(c: Context, file: str, *given: str) -> object:
    """Load a model, by path or hub name, or a compiled .rvm file.

    Its definitions replace those of the same names. Any INPUT is as for :inputs.
    """
    c.space.load(os.path.expanduser(file))
    if not (c.space.has_model or file.lower().endswith(".rvm")):
        return f"Loaded {counted(len(c.space.module.definitions), 'function')}."
    entry = c.space.entry
    rows = [("  input", f"%{spell(name)}", describe(type_)) for name, type_ in entry.inputs]
    rows += (("  output", name, describe(type_)) for name, type_ in entry.outputs)
    signature = Table(rows, heading=f"@{entry.name}")
    c.screen.show(f"{signature}\n{inputs(c, *given)}" if given else signature)
    if c.screen.is_terminal and c.space.has_model:
        # Most commands need it, and then none of them keeps the user waiting.
        c.screen.note("// Compiling; Ctrl-C skips this")
        _ = c.space.executable
    return None


@command("inputs [INPUT...]")
def inputs(c: Context, *given: str) -> Table:
    """Set the function's inputs from files or JSON, making up the rest.

    INPUT is a .npz, .npy or .json file, NAME=FILE, NAME=JSON, or a named size such as batch=2.
    The inputs are the variables of the same names, so let sets them too.
    """
    made_up = c.space.set_inputs(given)
    rows = []
    for name, type_ in c.space.entry.inputs:
        known = c.space.variables.get(name)
        text = summary(known.value) if known else f"not set; give it a {describe(type_)} with let"
        rows.append((f"%{spell(name)}", text + " (made up)" * (name in made_up)))
    return Table(rows)


@command("run")
def run(c: Context) -> str:
    """Run the compiled function on the VM."""
    entry, given = c.space.entry, c.space.inputs
    outputs = name_outputs(entry, c.space.machine.invoke(entry.name, **given))
    return "\n".join(f"{name}: {elements(value)}" for name, value in outputs.items()) or "()"


@command("type EXPR", short="t")
def type_(c: Context, text: str) -> object:
    """Show the type of an expression, without running it."""
    return type_of(text, c.space.module, c.space.variables)
