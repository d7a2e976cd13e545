"""What each command does, in the order of `:help`. What one returns is shown."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from relayvm import vm
from relayvm.cli.outputs import name_outputs
from relayvm.cli.repl.commands import COMMANDS, Context, command, command_named
from relayvm.cli.repl.evaluating import type_of
from relayvm.cli.repl.values import elements
from relayvm.cli.repl.workspace import Settings
from relayvm.compiler.target import parse_target
from relayvm.debug import comparing, cutting, drawing, finding, lowering, stages, tracing
from relayvm.debug.bytecode import Bytecode, Stop
from relayvm.debug.graph import graph_of
from relayvm.debug.stepping import Stepper
from relayvm.debug.text import Table, Text, clipped, counted
from relayvm.debug.values import summary
from relayvm.errors import InputError
from relayvm.ir.module import IRModule
from relayvm.ir.text.names import spell
from relayvm.vm.files import replace_file
from relayvm.vm.types import describe

KERNEL_VIEWS = ("relay", "nest", "llvm", "assembly", "cuda")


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
    """Load a model, or a compiled .rvm file.

    Its definitions replace those of the same names. Any INPUT is as for :inputs.
    """
    c.space.load(Path(file).expanduser())
    if not (c.space.has_model or file.lower().endswith(".rvm")):
        return f"Loaded {counted(len(c.space.module.definitions), 'function')}."
    entry = c.space.entry
    results = entry.result.parts if entry.result.kind == "tuple" else (entry.result,)
    rows = [("  input", f"%{spell(name)}", describe(type_)) for name, type_ in entry.inputs]
    rows += (("  output", n, describe(t)) for n, t in zip(entry.output_names, results, strict=True))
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


@command("show [FUNCTION|STAGE]")
def show(c: Context, which: str | None = None) -> object:
    """Show the module, one @function, or the module after a pass."""
    if which is None:
        return c.space.module if c.space.module.definitions else c.space.model
    if which.startswith("@"):
        return Text(str(IRModule({which[1:]: c.space.module[which[1:]]})))
    return _stages(c)[_stage(c, which)].module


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
    """Show a node's value, for each trip or call that it ran in."""
    records = c.space.trace.records(name)
    if visit is None and len(records) > 1:
        return records
    number = _number(visit or "0")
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


@command("compare")
def compare(c: Context) -> object:
    """Compare VM with interpreter, and name the pass or kernel at fault.

    If they part, `:write FILE.rly` saves a small program that shows it, and its inputs.
    """
    chosen = c.space.settings
    return comparing.compare(
        c.space.model,
        c.space.inputs,
        chosen.target,
        function=chosen.function,
        opt_level=chosen.opt_level,
        tolerance=chosen.tolerance,
    )


@command("passes")
def passes(c: Context) -> object:
    """List the passes with their time and effect."""
    return _stages(c)


@command("diff STAGE [STAGE]")
def diff(c: Context, first: str, second: str | None = None) -> object:
    """Show what a pass changed, or how two stages differ."""
    return _stages(c).diff(_stage(c, first), None if second is None else _stage(c, second))


@command(f"kernel [NUMBER|NODE] [{'|'.join(KERNEL_VIEWS)}]", short="k")
def kernel(c: Context, which: str | None = None, view: str | None = None) -> object:
    """List the kernels, or show one: relay, nest, llvm, assembly or cuda."""
    target, level = c.space.settings.target, c.space.settings.opt_level
    if which is None:
        return lowering.kernels(c.space.model, target, opt_level=level)
    if view not in (*KERNEL_VIEWS, None):
        raise InputError(f"a kernel is shown as one of {', '.join(KERNEL_VIEWS)}")
    key = _number(which) if which.isdecimal() else which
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
    drawing.draw(
        c.space.model,
        c.space.settings.target,
        fused=style == "fused",
        profile=_profile(c) if style == "profile" else None,
        around=around[0] if around else None,
        opt_level=c.space.settings.opt_level,
    ).save(_output(file))
    return f"Wrote {file}"


@command("break [FUNCTION|NODE]", short="b")
def break_(c: Context, where: str | None = None) -> Table:
    """Stop the VM at @f, @f:12, a node or FILE:LINE; or list the stops."""
    new = [] if where is None else [_place(c, where)]
    stops = _stops(c, new or c.space.breakpoints)
    c.space.breakpoints += new
    return Bytecode(c.space.executable).table(stops)


@command("clear [FUNCTION|NODE]")
def clear(c: Context, where: str | None = None) -> None:
    """Remove a breakpoint, or all of them."""
    gone = set() if where is None else set(_stops(c, [_place(c, where)]))
    kept = [] if where is None else _stops(c, c.space.breakpoints)
    c.space.breakpoints = [f"@{s.function}:{s.instruction}" for s in kept if s not in gone]


@command("start")
def start(c: Context) -> Stepper:
    """Start the VM afresh, paused before its first instruction."""
    given, name = c.space.inputs, c.space.settings.function
    c.space.stepper = Stepper(c.space.machine, given, function=name)
    return c.space.stepper


@command("continue", short="c")
def continue_(c: Context) -> object:
    """Run the VM to the next breakpoint."""
    return _running(c).resume()


@command("step", short="s")
def step(c: Context) -> object:
    """Run one instruction, and so enter any call."""
    return _running(c).step() if c.space.is_paused else start(c)


@command("next", short="n")
def next_(c: Context) -> object:
    """Run one instruction, with all of any call that it makes."""
    return _running(c).next() if c.space.is_paused else start(c)


@command("finish")
def finish(c: Context) -> object:
    """Run until this function returns."""
    return _running(c).finish()


@command("list", short="l")
def list_(c: Context) -> object:
    """Show the instructions around the next one."""
    return _started(c).listing()


@command("registers [NUMBER]", short="r")
def registers(c: Context, number: str | None = None) -> object:
    """Show the registers that hold a value, or one in more detail."""
    held = _started(c).registers()
    if number is not None and _number(number.removeprefix("r")) not in held:
        raise InputError(f"register {number} holds nothing")
    return held if number is None else elements(held[int(number.removeprefix("r"))])


@command("backtrace", short="bt")
def backtrace(c: Context) -> object:
    """Show the VM's call stack, outermost first."""
    return _started(c).backtrace


@command("set [SETTING] [VALUE]")
def set_(c: Context, name: str | None = None, *value: str) -> Table:
    """Choose the function, target, opt_level or tolerance."""
    if name is not None:
        c.space.settings = replace(c.space.settings, **{name: _setting(name, " ".join(value))})
    chosen = vars(c.space.settings).items()
    return Table((key, "default" if held is None else str(held)) for key, held in chosen)


@command("prelude")
def prelude(c: Context) -> None:
    """Define List, Option, Tree and their functions."""
    c.space.module.import_from_std("prelude.rly")


@command("save FILE")
def save(c: Context, file: str) -> str:
    """Save the definitions as .rly, or compiled as .rvm."""
    path, space = _output(file), c.space
    if path.suffix not in (".rly", ".rvm"):
        raise InputError("the file must end in .rly for Relay text, or .rvm for an executable")
    if not (space.module.definitions or space.module.data_types):
        raise InputError("nothing is defined yet")
    if path.suffix == ".rly":
        replace_file(str(path), space.module.astext().encode())
    else:
        target, level = space.settings.target, space.settings.opt_level
        vm.compile(space.module, target, opt_level=level).save(path)
    return f"Wrote {file}"


@command("write FILE")
def write(c: Context, file: str) -> None:
    """Write all of the last result; a module gets its weights."""
    last, path = c.screen.last, _output(file)
    if last is None:
        raise InputError("nothing has been shown yet")
    if isinstance(last, comparing.Comparison) and path.suffix == ".rly":
        written = list(last.save(path))
    else:
        text = last.astext() if isinstance(last, IRModule) else f"{last}\n"
        replace_file(str(path), text.encode())
        written = [path]
    c.screen.note(f"// Wrote {' and '.join(map(str, written))}")


@command("reset")
def reset(c: Context) -> None:
    """Forget all definitions, variables, breakpoints and settings."""
    c.space.reset()


@command("quit", short="q")
def quit_(c: Context) -> None:
    """Leave, as Ctrl-D does."""
    raise EOFError


def _profile(c: Context) -> vm.Profile:
    name, given = c.space.settings.function, c.space.inputs
    runs = (c.space.machine._profile(name, (), dict(given)) for _ in range(3))
    return min(runs, key=lambda each: each.seconds)


def _stages(c: Context) -> stages.Stages:
    chosen = c.space.settings
    return stages.passes(c.space.model, chosen.target, opt_level=chosen.opt_level)


def _stage(c: Context, text: str) -> int | str:
    if not text.isdecimal():
        return text
    if _number(text) >= len(_stages(c)):
        raise InputError(f"the stages are 0 to {len(_stages(c)) - 1}; see :passes")
    return int(text)


def _number(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise InputError(f'"{text}" is not a whole number')
    return int(text)


def _output(file: str) -> Path:
    path = Path(file).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {file}: it must name a file, in a folder that exists")
    return path


def _setting(name: str, text: str) -> Any:
    names = [each.name for each in fields(Settings)]
    if name not in names or not text:
        raise InputError(f"the command is :set SETTING VALUE, for one of {', '.join(names)}")
    if name == "target":
        parse_target(text)
    if name == "opt_level":
        if text not in ("0", "1", "2", "3"):
            raise InputError("opt_level is 0, 1, 2 or 3")
        return int(text)
    if name == "tolerance":
        try:
            return None if text == "default" else float(text)
        except ValueError:
            raise InputError("tolerance is a number, such as 1e-3, or default") from None
    return text.removeprefix("@")


def _place(c: Context, where: str) -> str:
    """Bytecode knows a node of Relay text by its line, and a number needs its function."""
    space = c.space
    if where.isdecimal():
        paused = space.stepper.backtrace[-1].function if space.stepper and space.is_paused else ""
        return f"@{paused or space.settings.function}:{where}"
    if space.has_model and not where.startswith("@"):
        with suppress(InputError):
            if span := graph_of(space.model).named(where).span:
                return str(span) if span.line else span.source_name
    return where


def _stops(c: Context, places: Sequence[str]) -> list[Stop]:
    code = Bytecode(c.space.executable)
    return sorted({stop for place in places for stop in code.find(place)})


def _running(c: Context) -> Stepper:
    """The paused run, or else a new one, with the breakpoints that are set now."""
    stepper = _started(c) if c.space.is_paused else start(c)
    stepper.clear()
    for where in c.space.breakpoints:
        stepper.break_at(where)
    return stepper


def _started(c: Context) -> Stepper:
    if c.space.stepper is None:
        raise InputError("the VM has not been started; use :start, :step or :continue")
    return c.space.stepper
