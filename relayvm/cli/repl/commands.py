"""The table of commands, which also gives `:help` and completion."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from relayvm.cli.repl.entries import words
from relayvm.cli.repl.screen import Screen
from relayvm.cli.repl.workspace import Workspace
from relayvm.errors import InputError


class Context(NamedTuple):
    space: Workspace
    screen: Screen


Action: TypeAlias = Callable[..., object]
_Action = TypeVar("_Action", bound=Action)


@dataclass(frozen=True)
class Command:
    """The action takes a `Context` and the arguments, and its docstring is the help."""

    name: str
    usage: str
    short: str
    action: Action

    @property
    def synopsis(self) -> str:
        return f":{self.name} {self.usage}".rstrip()

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    @property
    def description(self) -> str:
        return inspect.getdoc(self.action) or ""

    def run(self, context: Context, text: str) -> object:
        arguments = [text] * bool(text) if self.usage == "EXPR" else words(text)
        try:
            inspect.signature(self.action).bind(context, *arguments)
        except TypeError:
            raise InputError(f"the command is {self.synopsis}") from None
        return self.action(context, *arguments)


COMMANDS: dict[str, Command] = {}


def command(synopsis: str, short: str = "") -> Callable[[_Action], _Action]:
    """The capitals in `synopsis` say what to complete: FILE, NODE, STAGE, FUNCTION and so on."""

    def register(action: _Action) -> _Action:
        name, _, usage = synopsis.partition(" ")
        COMMANDS[name] = Command(name, usage, short, action)
        return action

    return register


def command_named(name: str) -> Command:
    """The start of a name will do, if only one command has it."""
    every = COMMANDS.values()
    found = [each for each in every if name and name in (each.name, each.short)]
    found = found or [each for each in every if each.name.startswith(name)]
    if len(found) == 1:
        return found[0]
    close = [each.name for each in found] or difflib.get_close_matches(name, COMMANDS, n=1)
    hint = f"did you mean {' or '.join(f':{x}' for x in close)}?" if name and close else "see :help"
    raise InputError(f"there is no command :{name}; {hint}")
