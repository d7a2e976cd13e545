"""Showing results, on a terminal a screenful at a time."""

from __future__ import annotations

import shutil
import sys
from collections import deque

from relayvm._text import escaped
from relayvm.debug.text import Report, language_of
from relayvm.errors import InputError
from relayvm.ir.display import Language, highlighted

_SPARE_ROWS = 3  # For the entry above, and the note and the prompt below.


class Screen:
    def __init__(self, is_terminal: bool) -> None:
        self.is_terminal = is_terminal
        self.last: object = None
        self._waiting: deque[str] = deque()
        self._language: Language = "plain"

    @property
    def has_more(self) -> bool:
        return bool(self._waiting)

    def show(self, result: object) -> None:
        self.last, self._language = result, language_of(result)
        columns = shutil.get_terminal_size().columns if self.is_terminal else None
        text = result._fitted(columns) if isinstance(result, Report) else str(result)
        self._waiting = deque(escaped(text).rstrip("\n").split("\n"))
        self.more()

    def more(self) -> None:
        if not self._waiting:
            raise InputError("there is no more to show")
        if not self.is_terminal:
            print(*self._waiting, sep="\n", flush=True)
            self._waiting.clear()
            return
        columns, rows = shutil.get_terminal_size()
        whole = left = max(rows - _SPARE_ROWS, 1)
        while self._waiting and left:
            line = self._waiting.popleft()
            needed = max(-(-len(line) // columns), 1)
            if needed > left and left < whole:
                self._waiting.appendleft(line)
                break
            if needed > left:
                self._waiting.appendleft(line[left * columns :])
            print(highlighted(line[: left * columns], self._language))
            left = max(left - needed, 0)
        if self._waiting:
            self.note(f"// {len(self._waiting):,} more lines: press Enter, or :write FILE")

    def forget_the_rest(self) -> None:
        self._waiting.clear()

    def note(self, text: str) -> None:
        """A remark that only someone at a terminal needs."""
        if self.is_terminal:
            print(highlighted(text, "code"), flush=True)

    def error(self, message: str) -> None:
        if self.is_terminal:
            last = self.last
            self.show(f"error: {message}")
            self.last = last
        else:
            print(f"error: {escaped(message)}", file=sys.stderr, flush=True)
