"""Commands that show what the compiler made, and how fast it runs."""

from __future__ import annotations

from relayvm import vm
from relayvm._text import clipped
from relayvm.budget.search import Budget
from relayvm.cli.accuracy import budget_summary, layer_table
from relayvm.cli.inputs import read_inputs
from relayvm.cli.repl.actions.arguments import output_path, stage_key, stages_of, whole_number
from relayvm.cli.repl.commands import COMMANDS, Context, command
from relayvm.debug import drawing, lowering
from relayvm.debug.bytecode import Bytecode
from relayvm.debug.text import Table, Text
from relayvm.errors import InputError

_KERNEL_VIEWS = ("relay", "nest", "llvm", "assembly", "cuda")


@command("budget [ERROR|off] [FILE...]")
def budget(c: Context, error: str | None = None, *files: str) -> Text | None:
    """Compile with the fastest formats within a relative error.

    Each FILE is one sample of the inputs. With none, the present inputs are the sample. The budget
    holds until :budget off, :load or another function. Alone, :budget lists each layer's format.
    """
    space = c.space
    if error is None:
        if "tolerance" not in (stats := space.executable.stats):
            raise InputError("there is no budget; set one, as in :budget 1e-2")
        return Text("\n".join([*budget_summary(stats), *layer_table(stats)]))
    if error == "off":
        space.budget = None
        return None
    try:
        tolerance = float(error)
    except ValueError:
        raise InputError("a budget is a relative error, such as 1e-2, or off") from None
    _ = space.model  # A compiled file cannot be compiled again.
    samples = [read_inputs([file], space.entry) for file in files] or [space.inputs]
    before, space.budget = space.budget, Budget(tolerance, samples, space.settings.function)
    try:
        return Text("\n".join(budget_summary(space.executable.stats)))
    except BaseException:
        space.budget = before
        raise


@command("passes")
def passes(c: Context) -> object:
    """List the passes with their time and effect."""
    return stages_of(c)


@command("diff STAGE [STAGE]")
def diff(c: Context, first: str, second: str | None = None) -> object:
    """Show what a pass changed, or how two stages differ."""
    return stages_of(c).diff(stage_key(c, first), None if second is None else stage_key(c, second))


@command("plan")
def plan(c: Context) -> object:
    """Show which kernels run where, what shares memory, and when it is released."""
    return lowering.plan(c.space.model, **c.space.options)


@command(f"kernel [NUMBER|NODE] [{'|'.join(_KERNEL_VIEWS)}]", short="k")
def kernel(c: Context, which: str | None = None, view: str | None = None) -> object:
    """List the kernels, or show one: relay, nest, llvm, assembly or cuda."""
    if which is None:
        return lowering.kernels(c.space.model, **c.space.options)
    if view not in (*_KERNEL_VIEWS, None):
        raise InputError(f"a kernel is shown as one of {', '.join(_KERNEL_VIEWS)}")
    key = whole_number(which) if which.isdecimal() else which
    found = lowering.kernel(c.space.model, key, **c.space.options)
    return getattr(found, view) if view else found


@command("bytecode [FUNCTION]")
def bytecode(c: Context, function: str | None = None) -> object:
    """Show the bytecode, or that of one function."""
    exe = c.space.executable
    return Bytecode(exe).text(function.removeprefix("@")) if function else Text(exe.bytecode)


@command("profile")
def profile(c: Context) -> Table:
    """Time each kernel, in the fastest of three runs."""
    best = _profile(c)
    rows = [("kernel", "calls", "us", "share", "format", "first node")]
    for each in best.kernels:
        cells = (
            f"{each.calls:,}",
            f"{each.seconds * 1e6:,.1f}",
            f"{each.seconds / best.seconds:.1%}",
        )
        rows.append((clipped(each.name, 36), *cells, each.format or "-", "".join(each.sources[:1])))
    outside = f"{best.overhead_seconds * 1e6:,.1f} us of it outside kernels"
    return Table(rows, [1, 2, 3], f"The run took {best.seconds * 1e6:,.1f} us, {outside}.")


@command("draw FILE [fused|profile] [NODE]")
def draw(c: Context, file: str, *others: str) -> str:
    """Draw the graph, or the part around a node, as .svg, .png or .dot.

    `fused` draws it as compiled, and `profile` also colours each kernel by its time.
    """
    style = others[0] if others and others[0] in ("fused", "profile") else None
    around = others[bool(style) :]
    if len(around) > 1:
        raise InputError(f"the command is {COMMANDS['draw'].synopsis}")
    path = output_path(file)
    drawing.draw(
        c.space.model,
        fused=style == "fused",
        profile=_profile(c) if style == "profile" else None,
        around=around[0] if around else None,
        **c.space.options,
    ).save(path)
    return f"Wrote {file}"


def _profile(c: Context) -> vm.Profile:
    name, given = c.space.settings.function, c.space.inputs
    runs = (c.space.machine._profile(name, (), dict(given)) for _ in range(3))
    return min(runs, key=lambda each: each.seconds)
