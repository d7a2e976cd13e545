"""The prompt on a terminal: history, completion, colours and entries of several lines."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.key_binding.key_processor import KeyPressEvent
from prompt_toolkit.lexers import Lexer

from relayvm.cli.repl.completion import Completions
from relayvm.cli.repl.entries import is_command, is_unfinished
from relayvm.cli.repl.shell import Shell
from relayvm.ir.display import coloured_parts

_PROMPT, _CONTINUATION = "relay> ", "   ... "


def converse(model: str | None, inputs: Sequence[str]) -> None:
    shell = Shell(is_terminal=True)
    session: PromptSession[str] = PromptSession(
        _PROMPT,
        multiline=True,
        prompt_continuation=_CONTINUATION,
        key_bindings=_keys(),
        lexer=_Colours(),
        completer=Completions(shell.space),
        complete_while_typing=False,
        history=_history(),
    )
    shell.screen.note("// Type Relay, or :help. Tab completes, and Ctrl-D leaves.")
    shell.open(model, inputs)
    while True:
        try:
            shell.enter(session.prompt())
        except KeyboardInterrupt:
            shell.screen.forget_the_rest()
        except EOFError:
            return


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def _(event: KeyPressEvent) -> None:
        """An empty line ends even an unfinished entry, which then gets its error."""
        buffer = event.current_buffer
        if is_unfinished(buffer.text) and buffer.document.lines[-1].strip():
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    return keys


class _Colours(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        def line(number: int) -> StyleAndTextTuples:
            text = document.lines[number]
            if is_command(text):
                name, space, rest = text.partition(" ")
                return [("bold", name), ("", space + rest)]
            return [(colour and f"ansi{colour}", x) for colour, x in coloured_parts(text, "code")]

        return line


def _history() -> History:
    """A file in the user's state folder or, if that cannot be written, a history in memory."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = Path(state, "relayvm", "history")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.open("ab").close()
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)
