"""Commands that pause the VM and look inside it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from relayvm.cli.repl.actions.arguments import whole_number
from relayvm.cli.repl.commands import Context, command
from relayvm.cli.repl.formatting import elements
from relayvm.debug.bytecode import Bytecode, Stop
from relayvm.debug.graph import graph_of
from relayvm.debug.stepping import Stepper
from relayvm.debug.text import Table
from relayvm.errors import InputError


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
    if number is not None and whole_number(number.removeprefix("r")) not in held:
        raise InputError(f"register {number} holds nothing")
    return held if number is None else elements(held[int(number.removeprefix("r"))])


@command("backtrace", short="bt")
def backtrace(c: Context) -> object:
    """Show the VM's call stack, outermost first."""
    return _started(c).backtrace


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
