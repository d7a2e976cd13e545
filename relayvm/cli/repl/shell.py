"""Carrying out one entry. No mistake in it changes what was there before."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from importlib import import_module

from relayvm.cli.repl import evaluating
from relayvm.cli.repl.commands import Context, command_named
from relayvm.cli.repl.entries import Outline, is_command
from relayvm.cli.repl.formatting import typed_value
from relayvm.cli.repl.screen import Screen
from relayvm.cli.repl.workspace import Workspace
from relayvm.debug.stepping import frames_table
from relayvm.debug.text import Text
from relayvm.errors import Error, ExecutionError
from relayvm.ir.text.names import spell

import_module("relayvm.cli.repl.actions")  # Fills the table of commands.

_REPEATED = ("step", "next", "continue")


class Shell:
    def __init__(self, is_terminal: bool) -> None:
        self.space, self.screen = Workspace(), Screen(is_terminal)
        self.failures = 0
        self._repeated = ""

    def open(self, model: str | None, inputs: Sequence[str]) -> None:
        if model is not None:
            self.enter(f":load {shlex.join([model, *inputs])}")

    def enter(self, text: str) -> None:
        """Raises EOFError when the user asks to leave."""
        try:
            if self.screen.has_more and not text.strip():
                self.screen.more()
            elif (result := self._result(text if text.strip() else self._repeated)) is not None:
                self.screen.show(result)
        except (EOFError, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            if not self.screen.is_terminal:
                raise
            self.screen.forget_the_rest()
            print("\rInterrupted.")
        except Exception as error:  # Even a fault of relayvm's must not cost the user their work.
            self.failures += 1
            self.screen.error(_explain(error))

    def _result(self, text: str) -> object:
        self._repeated = ""
        self.screen.forget_the_rest()
        if is_command(text):
            name, *rest = text.strip()[1:].split(maxsplit=1) or [""]
            command = command_named(name)
            result = command.run(Context(self.space, self.screen), "".join(rest))
            self._repeated = text if command.name in _REPEATED and self.space.is_paused else ""
            return result
        outline = Outline.of(text)
        if not (outline.tokens or outline.is_open):
            return None
        return self._define(text) if outline.defines else self._evaluate(text, outline)

    def _define(self, text: str) -> Text | None:
        old = self.space.module
        self.space.define(text)
        new = self.space.module
        types = [name for name, data in new.data_types.items() if old.data_types.get(name) != data]
        lines = [f"type {spell(name)}" for name in types]
        for name in evaluating.function_names(text):
            lines.append(f"@{spell(name)}: {new[name].checked_type}")
        return Text("\n".join(lines)) if lines else None

    def _evaluate(self, text: str, outline: Outline) -> Text:
        module, variables = self.space.module, self.space.variables
        if not outline.ends_in_let:
            text = text.rstrip().removesuffix(";")
            return Text(typed_value(*evaluating.evaluated(text, module, variables)))
        made = evaluating.bound(text, module, variables)
        variables |= made
        return Text("\n".join(typed_value(*v, f"%{spell(name)}") for name, v in made.items()))


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ExecutionError) and len(error.backtrace) > 1:
        return f"{error}\nThe call stack, outermost first:\n{frames_table(error.backtrace)}"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
