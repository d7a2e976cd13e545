"""Recurrent layers, kept whole while exporting."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext


def keeping_recurrent_layers() -> AbstractContextManager[object]:
    return nullcontext()
