"""Passes, and the context that chooses and watches them. A pass is a pure function of a module."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

from relayvm._floats import default_floats
from relayvm.errors import InputError, UnsupportedError
from relayvm.ir.module import IRModule

Change: TypeAlias = Callable[[IRModule], IRModule]

_MAX_COMPILER_LEVEL = 3
KEEP_OUTPUT_DTYPE = "relay.ToMixedPrecision.keep_orig_output_dtype"  # The one option of TVM's.

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("pass contexts", default=())


@dataclass(frozen=True)
class PassInfo:
    name: str
    opt_level: int
    required: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_level(self.opt_level)


class PassInstrument:
    """What a `PassContext` tells about each pass. A hook does nothing unless overridden."""

    def enter_pass_ctx(self) -> None:
        pass

    def exit_pass_ctx(self) -> None:
        pass

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """Whether to run a pass of a pipeline. Required and mandatory ones run unasked."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        pass

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        pass


class PassContext:
    """Chooses and watches the passes that run inside its `with` block, the compiler's included.

    `opt_level` is 2 for a `Sequential` unless it is given, and then also caps the compiler's.
    `config` is for your own passes to read.
    """

    def __init__(
        self,
        opt_level: int | None = None,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[PassInstrument] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level = 2 if opt_level is None else opt_level
        _check_level(self.opt_level)
        self.required_pass, self.disabled_pass = (
            pass_names(required_pass),
            pass_names(disabled_pass),
        )
        self.instruments, self.config = _checked_instruments(instruments), dict(config or {})
        self._cap = opt_level
        self._leave_instruments = ExitStack()
        options = [key for key in self.config if key != KEEP_OUTPUT_DTYPE]
        if foreign := [key for key in options if key.startswith(("relay.", "tir."))]:
            raise UnsupportedError(f"the option {foreign[0]} is TVM's own; leave it out")

    @staticmethod
    def current() -> PassContext:
        return _entered.get()[-1] if _entered.get() else PassContext()

    def __enter__(self) -> PassContext:
        self._enter_instruments()
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *failure: object) -> None:
        _entered.set(_entered.get()[:-1])
        self._leave_instruments.close()

    def override_instruments(self, instruments: Iterable[PassInstrument]) -> None:
        if self not in _entered.get():
            raise InputError("instruments can be replaced only inside the context's `with` block")
        self._leave_instruments.close()
        self.instruments = _checked_instruments(instruments)
        self._enter_instruments()

    def _enter_instruments(self) -> None:
        with ExitStack() as entered:
            for instrument in self.instruments:
                instrument.enter_pass_ctx()
                entered.callback(instrument.exit_pass_ctx)
            entered.pop_all()
        for instrument in reversed(self.instruments):  # So that they leave in TVM's order.
            self._leave_instruments.callback(instrument.exit_pass_ctx)

    def allows(self, info: PassInfo, module: IRModule, opt_level: int) -> bool:
        if info.name in self.disabled_pass:
            return False
        if info.name in self.required_pass:
            return True
        if info.opt_level > opt_level:
            return False
        votes = [instrument.should_run(module, info) for instrument in self.instruments]
        return all(votes)


class Pass:
    """A change to a module. Calling it runs it, whatever its level, without its prerequisites."""

    info: PassInfo
    is_mandatory = False  # Whether compiling needs it, and so runs it whatever its level.

    @default_floats()
    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise InputError(f"{self.info.name} needs an IRModule, not {type(mod).__name__}")
        context = PassContext.current()
        for instrument in context.instruments:
            instrument.run_before_pass(mod, self.info)
        result = self._run(mod, context)
        if not isinstance(result, IRModule):
            raise InputError(f"{self.info.name} must give an IRModule, not {type(result).__name__}")
        for instrument in context.instruments:
            instrument.run_after_pass(result, self.info)
        return result

    def _run(self, module: IRModule, context: PassContext) -> IRModule:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<pass {self.info.name} at level {self.info.opt_level}>"


class CompilerPass(Pass):
    """One of relayvm's own passes. `change` is its work, for other passes to build on."""

    def __init__(self, info: PassInfo, change: Change, is_mandatory: bool = False) -> None:
        self.info, self.change, self.is_mandatory = info, change, is_mandatory

    def _run(self, module: IRModule, context: PassContext) -> IRModule:
        return self.change(module)


def compiler_pass(
    name: str, *, opt_level: int, is_mandatory: bool = False
) -> Callable[[Change], CompilerPass]:
    """Makes a function a pass, which pipelines run at `opt_level` and above."""
    return lambda change: CompilerPass(PassInfo(name, opt_level), change, is_mandatory)


def run_passes(module: IRModule, passes: Sequence[Pass], opt_level: int) -> IRModule:
    """Run a pipeline of the compiler, whose mandatory passes and those of level 0 always run."""
    for _, result in each_pass(module, passes, opt_level):
        module = result
    return module


def each_pass(
    module: IRModule, passes: Sequence[Pass], opt_level: int
) -> Iterator[tuple[Pass, IRModule]]:
    """Each pass that `run_passes` runs, with its result."""
    _check_level(opt_level, _MAX_COMPILER_LEVEL)
    context = PassContext.current()
    level = opt_level if context._cap is None else min(opt_level, context._cap)
    for step in passes:
        is_mandatory = step.is_mandatory or step.info.opt_level == 0
        if is_mandatory and step.info.name in context.disabled_pass:
            warnings.warn(f"compiling needs {step.info.name}, so it runs anyway", stacklevel=3)
        if is_mandatory or context.allows(step.info, module, level):
            module = step(module)
            yield step, module


def _check_level(level: Any, maximum: int | None = None) -> None:
    """Refuse a bad level. Only the compiler has a maximum: TVM's scripts use 4, and others more."""
    is_integer = isinstance(level, Integral) and not isinstance(level, bool)
    if not is_integer or level < 0 or (maximum is not None and level > maximum):
        span = "from 0 up" if maximum is None else f"from 0 to {maximum}"
        raise InputError(f"opt_level must be an integer {span}, not {level!r}")


def pass_names(names: Iterable[str] | None) -> tuple[str, ...]:
    if isinstance(names, str):
        raise InputError(f'passes are named in a list; write ["{names}"]')
    return tuple(names or ())


def _checked_instruments(instruments: Iterable[PassInstrument] | None) -> list[PassInstrument]:
    listed = list(instruments or ())
    for instrument in listed:
        if not isinstance(instrument, PassInstrument):
            raise InputError(f"{instrument!r} is not an instance of a @pass_instrument class")
    return listed
