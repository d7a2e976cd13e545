"""Ending a text that arrives in pieces, just before the first of some strings."""

from __future__ import annotations

from collections.abc import Sequence


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._held = stops, ""
        self.is_found = False

    def release(self, piece: str, is_last: bool) -> str:
        """The text that is now certain to come before any stop."""
        text = self._held + piece
        if places := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.is_found = True
            return text[: min(places)]
        starts = (at for at in range(len(text)) if self._could_begin(text[at:]))
        end = len(text) if is_last else next(starts, len(text))
        self._held = text[end:]
        return text[:end]

    def _could_begin(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)
