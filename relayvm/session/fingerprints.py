"""What tells one model, one build of relayvm and one processor from another."""

from __future__ import annotations

import hashlib
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from relayvm._files import FilePath

_PACKAGE = Path(__file__).parents[1]
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU part", "Features")


def of_file(path: FilePath) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def of_array(array: np.ndarray[Any, Any]) -> str:
    return f"{array.dtype}{array.shape}{of_bytes(array.tobytes())}"


@cache
def of_relayvm() -> str:
    """From the files themselves, since the commits of a checkout share a version number."""
    digest = hashlib.sha256()
    for path in _sources(_PACKAGE):
        with open(path, "rb", buffering=0) as file:
            content = file.read()
        digest.update(b"%d %b" % (len(content), content))
    return digest.hexdigest()


def _sources(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        kept = (name for name in files if name.endswith((".py", ".pyi", ".rly", ".cuh", ".so")))
        yield from (os.path.join(parent, name) for name in sorted(kept) if name[0] != ".")


@cache
def of_processor() -> str:
    """Without /proc, the loader's own check of an entry's features still holds."""
    lines = []
    with suppress(OSError), open("/proc/cpuinfo") as file:
        lines = [x for x in takewhile(str.strip, file) if x.startswith(_PROCESSOR_FIELDS)]
    return "".join([platform.machine(), *lines])
