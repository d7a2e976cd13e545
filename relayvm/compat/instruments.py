"""TVM's instruments, which time passes or print what they do."""

from __future__ import annotations

import time
from dataclasses import dataclass

from relayvm.ir.module import IRModule
from relayvm.ir.passes import PassInfo, PassInstrument


def pass_instrument(pi_cls: type) -> type:
    """Makes an instrument of a class that has any of the hooks."""
    return type(pi_cls.__name__, (pi_cls, PassInstrument), {"__doc__": pi_cls.__doc__})


@dataclass
class _Timing:
    name: str
    depth: int
    started: float
    seconds: float | None = None


class PassTimingInstrument(PassInstrument):
    """Measures each pass. The measurements last until the instrument's context is entered again."""

    def __init__(self) -> None:
        self.enter_pass_ctx()

    def enter_pass_ctx(self) -> None:
        self._timings: list[_Timing] = []
        self._running: list[_Timing] = []

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._timings.append(_Timing(info.name, len(self._running), time.perf_counter()))
        self._running.append(self._timings[-1])

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        timing = self._running.pop()
        timing.seconds = time.perf_counter() - timing.started

    def render(self) -> str:
        """One line for each finished pass, indented under the pass that ran it."""
        return "\n".join(
            f"{'  ' * timing.depth}{timing.name}: {timing.seconds * 1000:.2f} ms"
            for timing in self._timings
            if timing.seconds is not None
        )


class PrintBeforeAll(PassInstrument):
    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"// Before {info.name}\n{mod}")


class PrintAfterAll(PassInstrument):
    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"// After {info.name}\n{mod}")
