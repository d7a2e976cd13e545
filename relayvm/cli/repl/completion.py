"""Completing commands, their arguments, and the names of Relay."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from relayvm import dtypes
from relayvm._text import one_line
from relayvm.cli.repl.commands import COMMANDS, command_named
from relayvm.cli.repl.entries import is_command
from relayvm.cli.repl.workspace import Workspace
from relayvm.debug.bytecode import Bytecode
from relayvm.debug.graph import graph_of
from relayvm.debug.stages import passes
from relayvm.errors import Error
from relayvm.ir.op import all_ops
from relayvm.ir.text.names import RESERVED, spell


class Completions(Completer):
    def __init__(self, space: Workspace) -> None:
        self._space = space

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor.lstrip()
        with suppress(Error):
            if not is_command(text):
                yield from self._relay(text)
            elif " " not in text:
                for each in COMMANDS.values():
                    if each.name.startswith(text[1:]):
                        yield Completion(f":{each.name}", -len(text), display_meta=each.summary)
            else:
                yield from self._argument(text, event)

    def _relay(self, text: str) -> Iterator[Completion]:
        module = self._space.module
        names = [*all_ops(), *RESERVED, *dtypes.ALL, *module.data_types]
        names += (c.name_hint for data in module.data_types.values() for c in data.constructors)
        names += (f"@{spell(name)}" for name in module.definitions)
        names += (f"%{spell(name)}" for name in self._space.variables)
        word = re.split(r'[^\w.%@"]', text)[-1]
        return _starting(word, sorted(set(names)) if word else ())

    def _argument(self, text: str, event: CompleteEvent) -> Iterator[Completion]:
        name, *earlier, word = re.split(r"\s+", text[1:])
        usage = command_named(name).usage
        slots = usage.split()
        if usage == "EXPR":
            yield from self._relay(text)
            return
        slot = slots[min(len(earlier), len(slots) - 1)] if slots else ""
        for kind in re.findall(r"\w+", slot):
            if kind in ("FILE", "INPUT"):
                path = Document(word.rpartition("=")[2])
                yield from PathCompleter(expanduser=True).get_completions(path, event)
            elif kind == "NODE":
                # Nodes share long beginnings, so any part of a name finds it.
                for node in (each for each in self._nodes() if word in each and each.isprintable()):
                    yield Completion(_as_word(node), -len(word), display=one_line(node))
            else:
                yield from _starting(word, self._choices(kind))

    def _nodes(self) -> Iterable[str]:
        if self._space.has_model:
            return (step.name for step in graph_of(self._space.model).steps)
        return Bytecode(self._space.executable).sources()

    def _choices(self, kind: str) -> Iterable[str]:
        space = self._space
        match kind:
            case "COMMAND":
                return COMMANDS
            case "SETTING":
                return vars(space.settings)
            case "FUNCTION":
                return (f"@{name}" for name in space.module.definitions if name.isprintable())
            case "STAGE":
                return dict.fromkeys(s.name for s in passes(space.model, **space.options))
        return [kind] if kind.islower() else []


def _starting(word: str, names: Iterable[str]) -> Iterator[Completion]:
    return (Completion(name, -len(word)) for name in names if name.startswith(word))


def _as_word(name: str) -> str:
    return shlex.quote(name) if re.search(r"""[\s'"\\]""", name) else name
