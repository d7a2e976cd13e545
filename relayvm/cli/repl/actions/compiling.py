"""Commands that show what the compiler made, and how fast it runs."""

from __future__ import annotations

from relayvm import vm
from relayvm._text import clipped
from relayvm.cli.repl.actions.arguments import output_path, stage_key, stages_of, whole_number
from relayvm.cli.repl.commands import COMMANDS, Context, command
from relayvm.debug import drawing, lowering
from relayvm.debug.bytecode import Bytecode
from relayvm.debug.text import Table, Text
from relayvm.errors import InputError

_KERNEL_VIEWS = ("relay", "nest", "llvm", "assembly", "cuda")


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
    return lowering.plan(
        c.space.model, c.space.settings.target, opt_level=c.space.settings.opt_level
    )


@command(f"kernel [NUMBER|NODE] [{'|'.join(_KERNEL_VIEWS)}]", short="k")
def kernel(c: Context, which: str | None = None, view: str | None = None) -> object:
    """List the kernels, or show one: relay, nest, llvm, assembly or cuda."""
    target, level = c.space.settings.target, c.space.settings.opt_level
    if which is None:
        return lowering.kernels(c.space.model, target, opt_level=level)
    if view not in (*_KERNEL_VIEWS, None):
        raise InputError(f"a kernel is shown as one of {', '.join(_KERNEL_VIEWS)}")
    key = whole_number(which) if which.isdecimal() else which
    found = lowering.kernel(c.space.model, key, target, opt_level=level)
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
    rows = [("kernel", "calls", "us", "share", "first node")]
    for each in best.kernels:
        cells = (
            f"{each.calls:,}",
            f"{each.seconds * 1e6:,.1f}",
            f"{each.seconds / best.seconds:.1%}",
        )
        rows.append((clipped(each.name, 36), *cells, "".join(each.sources[:1])))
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
        c.space.settings.target,
        fused=style == "fused",
        profile=_profile(c) if style == "profile" else None,
        around=around[0] if around else None,
        opt_level=c.space.settings.opt_level,
    ).save(path)
    return f"Wrote {file}"


def _profile(c: Context) -> vm.Profile:
    name, given = c.space.settings.function, c.space.inputs
    runs = (c.space.machine._profile(name, (), dict(given)) for _ in range(3))
    return min(runs, key=lambda each: each.seconds)
