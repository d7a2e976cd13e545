"""Runs the native VM an instruction at a time. The debugger is built on this."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from relayvm.errors import CancelledError, ExecutionError, Frame, InputError
from relayvm.vm._native.core import Handle, Stepper
from relayvm.vm.convert import Branch, Outward, convert
from relayvm.vm.machine import VirtualMachine
from relayvm.vm.types import BoundType


@dataclass(frozen=True)
class Address:
    """An arena, or a slot in one. The VM keeps no dtype or shape for it, so it has no value."""

    kind: str
    address: int

    def __repr__(self) -> str:
        return f"<{self.kind} at {self.address:#x}, which has only an address>"


@dataclass(frozen=True)
class ClosureCopy:
    function: str
    captures: tuple[Any, ...]


@dataclass(frozen=True)
class ReferenceCopy:
    content: Any  # `...` where a reference is met again inside itself.


class PausedRun:
    """A call of the entry `name`, stopped before its first instruction.

    The machine's limits apply, but time spent paused does not count. After Ctrl-C or a cancellation
    the run is paused and can go on, unless that stopped a kernel midway, which is a failure. After
    a failure it is finished, and its frames and registers can still be read.
    """

    def __init__(
        self,
        machine: VirtualMachine,
        name: str = "main",
        args: Sequence[object] = (),
        inputs: Mapping[str, object] | None = None,
    ) -> None:
        self._machine = machine
        self._stepper = Stepper(machine, name, tuple(args), dict(inputs or {}))
        [variant] = machine._exe._program.variants
        self._functions = {function.name: n for n, function in enumerate(variant.functions)}
        self.error: ExecutionError | None = None

    @property
    def is_finished(self) -> bool:
        """Whether the call has returned or failed."""
        return self._stepper.is_finished

    @cached_property
    def result(self) -> Any:
        """What the call returned. If it failed, this raises the same error."""
        if self.error:
            raise self.error
        if not self.is_finished:
            raise InputError("the run has no result yet")
        return self._stepper.export_result()

    @property
    def frame_count(self) -> int:
        return self._stepper.frame_count

    @property
    def frames(self) -> list[Frame]:
        """The call stack, outermost first. For a very deep one, ask `frame` for a few."""
        return [self._stepper.frame(depth) for depth in range(self.frame_count)]

    def frame(self, depth: int = -1) -> Frame:
        """The innermost frame is at the instruction that runs next, and the others at a call."""
        return self._stepper.frame(self._depth(depth))

    def register(self, frame: int, number: int) -> Any:
        """A copy of a register's value, as `run` would return it. `frame` indexes `frames`.

        An empty register gives None. A tensor that no kernel has filled yet holds any numbers. An
        `Address`, `ClosureCopy` or `ReferenceCopy` stands for what has no form as plain data.
        """
        handle = self._stepper.register(self._depth(frame), number)
        copier = _Copier(self._machine, self._stepper)
        return convert(handle, self._machine._types.any, copier)

    def step(self) -> None:
        """Runs one instruction. A call is entered."""
        self.resume(max_frames=sys.maxsize)

    def resume(self, stops: Iterable[tuple[str, int]] = (), *, max_frames: int = 0) -> None:
        """Runs at least one instruction, and on to the end or to a `(function, instruction)`.

        It also stops once no more than `max_frames` are left: `frame_count` steps over a call.
        """
        numbered = []
        for function, instruction in stops:
            if function not in self._functions:
                raise InputError(f"the executable has no function @{function}")
            numbered.append((self._functions[function], instruction))
        was_finished = self.is_finished
        try:
            self._stepper.advance(numbered, max_frames)
        except BaseException as failure:
            if self.is_finished and not was_finished:
                interrupted = CancelledError("the run was interrupted in the middle of a kernel")
                self.error = failure if isinstance(failure, ExecutionError) else interrupted
            raise

    def _depth(self, frame: int) -> int:
        return frame + self.frame_count if -self.frame_count <= frame < 0 else frame


class _Copier(Outward):
    """Copies values. To export or share one, as a result's conversion does, changes the run."""

    def __init__(self, machine: VirtualMachine, stepper: Stepper) -> None:
        super().__init__(machine)
        self._stepper = stepper
        self._open_references: set[int] = set()

    def visit(self, handle: Handle, type_: BoundType) -> Any:
        anything = self._table.any
        match self._stepper.open(handle):
            case "empty" | "tensor", value:
                return value
            case ("arena" | "slot") as kind, address:
                return Address(kind, address)
            case "function", (name, captures):
                children = [(capture, anything) for capture in captures]
                return Branch(lambda copies: ClosureCopy(name, tuple(copies)), children)
            case "reference", (identity, content):
                return self._reference(identity, content)
        return super().visit(handle, anything)

    def _reference(self, identity: int, content: Handle) -> ReferenceCopy | Branch:
        if identity in self._open_references:
            return ReferenceCopy(...)
        self._open_references.add(identity)

        def build(copies: list[Any]) -> ReferenceCopy:
            self._open_references.remove(identity)
            return ReferenceCopy(*copies)

        return Branch(build, [(content, self._table.any)])
