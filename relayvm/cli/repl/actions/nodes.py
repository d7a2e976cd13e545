"""Commands that look at the nodes of a model, and at their values."""

from __future__ import annotations

from relayvm.cli.repl.actions.arguments import stage_key, stages_of, whole_number
from relayvm.cli.repl.commands import Context, command
from relayvm.cli.repl.formatting import elements
from relayvm.debug import checking, comparing, cutting, finding, tracing
from relayvm.debug.text import Table, Text
from relayvm.errors import InputError
from relayvm.ir.module import IRModule


@command("show [FUNCTION|STAGE]")
def show(c: Context, which: str | None = None) -> object:
    """Show the module, one @function, or the module after a pass."""
    if which is None:
        return c.space.module if c.space.module.definitions else c.space.model
    if which.startswith("@"):
        return Text(str(IRModule({which[1:]: c.space.module[which[1:]]})))
    return stages_of(c)[stage_key(c, which)].module


@command("find [NODE]")
def find(c: Context, pattern: str = "") -> object:
    """List the nodes with this in their names, or as their operator.

    A * stands for anything. Elsewhere, any part of a NODE's name will do if it fits only one.
    """
    return finding.find(c.space.model, pattern)


@command("node NODE")
def node(c: Context, name: str) -> object:
    """Show a node's type, inputs and users."""
    return finding.node(c.space.model, name)


@command("cut NODE... [from NODE...]")
def cut(c: Context, first: str, *others: str) -> object:
    """Cut out what computes some nodes from others, for :write."""
    split = others.index("from") if "from" in others else len(others)
    return cutting.cut(c.space.model, [first, *others[:split]], others[split + 1 :])


@command("trace [NODE]")
def trace(c: Context, pattern: str | None = None) -> object:
    """Interpret the function, and list the range of each node's values."""
    found = c.space.trace
    ranges = found.summary(pattern or "")._table() or Table([])
    ranges.heading = str(found) if pattern is None or found.error else ""
    return ranges


@command("value NODE [VISIT]")
def value(c: Context, name: str, visit: str | None = None) -> object:
    """Show a node's value, for each iteration or call that it ran in."""
    records = c.space.trace.records(name)
    if visit is None and len(records) > 1:
        return records
    number = whole_number(visit or "0")
    if number >= len(records):
        raise InputError(f"the visits of {records[0].name} are 0 to {len(records) - 1}")
    return elements(records[number].value)


@command("nan [only]")
def nan(c: Context, only: str | None = None) -> object:
    """Find the first NaN or infinity; `:nan only` lets infinities pass."""
    if only not in ("only", None):
        raise InputError("the command is :nan, or :nan only")
    found = tracing.trace(
        c.space.model,
        c.space.inputs,
        function=c.space.settings.function,
        stop_at="nan" if only else "nonfinite",
        only=(),
    )
    if found.error:
        raise found.error
    return found if found.stopped else f"There is no NaN{'' if only else ' or infinity'}."


@command("check")
def check(c: Context) -> object:
    """Compare the loaded model with its own framework, and name the node at fault.

    It reads the model's file again, and compiles it with all its bits.
    """
    chosen = c.space.settings
    if c.space.source is None or chosen.function != "main":
        raise InputError("this needs @main as it came from ONNX, TensorFlow or PyTorch; :load it")
    return checking.check(
        c.space.source,
        c.space.inputs,
        chosen.target,
        opt_level=chosen.opt_level,
        tolerance=chosen.tolerance,
    )


@command("compare")
def compare(c: Context) -> object:
    """Compare VM with interpreter, and name the pass or kernel at fault.

    If they part, `:write FILE.rly` saves a small program that shows it, and its inputs.
    """
    chosen = c.space.settings
    return comparing.compare(
        c.space.model,
        c.space.inputs,
        function=chosen.function,
        tolerance=chosen.tolerance,
        **c.space.options,
    )
