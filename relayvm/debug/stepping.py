"""A debugger for the native VM: breakpoints, steps, registers and the call stack."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from relayvm._text import one_line
from relayvm.debug.bytecode import Bytecode, Stop
from relayvm.debug.running import Inputs, call
from relayvm.debug.summaries import summary
from relayvm.debug.text import Listing, Report, Table, Text
from relayvm.errors import ExecutionError, Frame, InputError
from relayvm.vm import Executable, VirtualMachine
from relayvm.vm.stepping import PausedRun

_MAX_OPERANDS_SHOWN = 10


class Registers(Report, dict[int, Any]):
    """Copies of the values in a frame's registers, by number. Empty ones are left out."""

    def _table(self) -> Table:
        return Table((f"  r{number}", summary(value)) for number, value in self.items())


class Stepper(Report):
    """A call of `function`, paused before its first instruction.

    Each method that runs it returns the stepper, so a prompt shows where it has stopped. A failure
    is not raised but kept as `error`, and the frames and registers can then still be read.
    """

    def __init__(
        self, exe: Executable | VirtualMachine, inputs: Inputs = (), *, function: str = "main"
    ) -> None:
        machine = exe if isinstance(exe, VirtualMachine) else VirtualMachine(exe)

        def start(name: str, /, *args: object, **named: object) -> PausedRun:
            return PausedRun(machine, name, args, named)

        self._run: PausedRun = call(start, function, inputs)
        self._code = Bytecode(machine._exe)
        self._stops: set[Stop] = set()
        self._is_at_start = True

    @property
    def error(self) -> ExecutionError | None:
        """The failure that ended the run, if one did."""
        return self._run.error

    @property
    def is_finished(self) -> bool:
        return self._run.is_finished

    @property
    def result(self) -> Any:
        """What the call returned. If it failed, this raises the `error`."""
        return self._run.result

    @property
    def breakpoints(self) -> Listing[tuple[str, int]]:
        """The breakpoints, each as a function and the number of an instruction."""
        return self._listed(sorted(self._stops))

    def break_at(self, where: str | int) -> Listing[tuple[str, int]]:
        """Stop at `"@f"`, `"@f:12"`, an instruction of this function, or a node or line by name."""
        stops = self._find(where)
        self._stops.update(stops)
        return self._listed(stops)

    def clear(self, where: str | int | None = None) -> None:
        """Remove the breakpoints that `break_at(where)` would set, or all of them."""
        if where is None:
            self._stops.clear()
        else:
            self._stops -= set(self._find(where))

    def step(self) -> Stepper:
        """Run one instruction, and so enter any call."""
        return self._advance(self._run.step)

    def next(self) -> Stepper:
        """Run one instruction, with all of any call that it makes."""
        return self._until(self._run.frame_count)

    def finish(self) -> Stepper:
        """Run until this function returns."""
        return self._until(self._run.frame_count - 1)

    def resume(self) -> Stepper:
        """Run to the next breakpoint, or to the end."""
        if self._is_at_start and self._here() in self._stops:
            return self._advance(lambda: None)
        return self._until(0)

    @property
    def backtrace(self) -> Listing[Frame]:
        """The call stack, outermost first. A loop's iterations share one frame."""
        return Listing(self._run.frames, frames_table)

    def registers(self, frame: int = -1) -> Registers:
        """The registers of one frame, which `frame` indexes in the `backtrace`."""
        count = self._code.function(self._run.frame(frame).function).registers
        return self._copies(frame, range(count))

    def listing(self, reach: int = 5) -> Text:
        """The instructions around the next, which has an arrow. Breakpoints have a star."""
        here = self._here()
        count = len(self._code.function(here.function).code)
        numbers = range(max(here.instruction - reach, 0), min(here.instruction + reach + 1, count))
        lines = [f"@{one_line(here.function)}:"]
        for stop in (Stop(here.function, number) for number in numbers):
            marks = ("*" if stop in self._stops else " ") + ("->" if stop == here else "  ")
            lines.append(f"{marks}{stop.instruction:4}  {self._code.line(stop)}")
        return Text("\n".join(lines))

    def __str__(self) -> str:
        if self.is_finished and not self.error:
            return f"Finished: {summary(self.result)}"
        lines = [f"Failed: {one_line(' '.join(str(self.error).split()))}"] if self.error else []
        if self._run.frame_count:
            here = self._here()
            lines.append(f"{here}  {self._code.line(here)}")
            numbers = self._code.registers_read(here)[:_MAX_OPERANDS_SHOWN]
            if operands := self._copies(-1, numbers):
                lines.append(str(operands))
        return "\n".join(lines)

    def _copies(self, frame: int, numbers: Iterable[int]) -> Registers:
        copies = ((number, self._run.register(frame, number)) for number in numbers)
        return Registers((number, value) for number, value in copies if value is not None)

    def _find(self, where: str | int) -> list[Stop]:
        if isinstance(where, int):
            return [self._code.numbered(self._here().function, where)]
        return self._code.find(where)

    def _here(self) -> Stop:
        if not self._run.frame_count:
            raise InputError("the run has finished")
        frame = self._run.frame()
        return Stop(frame.function, frame.instruction)

    def _until(self, max_frames: int) -> Stepper:
        return self._advance(lambda: self._run.resume(self._stops, max_frames=max_frames))

    def _advance(self, move: Callable[[], None]) -> Stepper:
        if self.is_finished:
            raise InputError("the run has finished")
        self._is_at_start = False
        with suppress(ExecutionError):  # It is kept, unless it only paused the run.
            move()
        return self

    def _listed(self, stops: Sequence[Stop]) -> Listing[tuple[str, int]]:
        return Listing(stops, self._code.table)


def frames_table(frames: Sequence[Frame]) -> Table:
    rows = [(str(f.depth), str(Stop(f.function, f.instruction)), f.source) for f in frames]
    return Table(rows, right=[0])
