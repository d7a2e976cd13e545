"""Showing which stage a long job has reached."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from relayvm._text import one_line


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows the current stage, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("")
        yield lambda stage: progress.update(task, description=one_line(stage), refresh=True)
