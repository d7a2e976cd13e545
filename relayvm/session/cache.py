"""A folder of compiled models. Entries hold machine code, so only their owner may write them."""

from __future__ import annotations

import fcntl
import hashlib
import mmap
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from relayvm._files import DRAFT_NAME, replace_file
from relayvm.errors import FormatError, InputError

_Found = TypeVar("_Found")

_DEFAULT_MEGABYTES = 8000
_ENTRY_NAME = re.compile("[0-9a-f]{64}")


def cached(
    key: object,
    build: Callable[[], Sequence[bytes | memoryview]],
    load: Callable[[memoryview], _Found],
) -> _Found:
    """Loads the entry for `key`, which goes by its `repr`. One that is missing or damaged is built.

    `load` finds damage by raising `FormatError` or `zlib.error`.
    """
    name, limit = hashlib.sha256(repr(key).encode()).hexdigest(), _limit()
    path = folder / name if limit and (folder := _folder()) else None
    with ExitStack() as held:
        if path:
            if (found := _read(path, load)) is not None:
                return found
            held.enter_context(_building(path))
            if (found := _read(path, load)) is not None:
                return found
        pieces = build()
        if path:
            _write(path, pieces, limit)
    if path and (found := _read(path, load)) is not None:  # Joining would take another copy.
        return found
    return load(memoryview(b"".join(pieces)))


def _limit() -> int:
    text = os.environ.get("RELAYVM_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise InputError(f"RELAYVM_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) * 10**6


def _folder() -> Path | None:
    try:
        if chosen := os.environ.get("RELAYVM_CACHE_DIR"):
            root = Path(chosen).expanduser()
        else:
            root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "relayvm"
        folder = root / "sessions"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            return folder
        _warn(f"other users can write to {folder}")
    except (OSError, RuntimeError) as error:  # The second is for a user without a home.
        _warn(error)
    return None


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _read(path: Path, load: Callable[[memoryview], _Found]) -> _Found | None:
    """Whoever owns a folder above could swap ours, so the open file itself is judged too.

    It ends with its own name, and so cannot stand in for another.
    """
    name = path.name.encode()
    with (
        suppress(OSError, ValueError, FormatError, zlib.error),  # An empty file cannot be mapped.
        open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file,
    ):
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if _is_private(os.fstat(file.fileno())) and content[-len(name) :] == name:
            with suppress(OSError):
                os.utime(file.fileno())  # The least recently used goes first.
            return load(content[: -len(name)])
    return None


@contextmanager
def _building(path: Path) -> Iterator[None]:
    """Workers that start together wait for the first. Entries are whole even without the lock."""
    with ExitStack() as held:
        with suppress(OSError):
            lock = os.open(path.with_name("lock"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            held.callback(os.close, lock)
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, int(path.name[:7], 16))
        yield


def _write(path: Path, pieces: Sequence[bytes | memoryview], limit: int) -> None:
    content = [*pieces, path.name.encode()]
    if sum(map(len, content)) > limit:
        _warn(f"it is larger than the {limit // 10**6:,} MB that RELAYVM_CACHE_MB allows")
        return
    try:
        replace_file(path, content, is_private=True)
        _evict(path, limit)
    except OSError as error:
        _warn(error)


def _evict(newest: Path, limit: int) -> None:
    """Drafts count too, since a writer that is killed leaves its own behind."""
    entries = []
    for path in newest.parent.iterdir():
        if _ENTRY_NAME.fullmatch(path.name) or DRAFT_NAME.fullmatch(path.name):
            with suppress(FileNotFoundError):
                status = path.lstat()
                entries.append((path == newest, status.st_mtime_ns, status.st_size, path))
    for _, _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            path.unlink(missing_ok=True)


def _warn(cause: object) -> None:
    message = f"relayvm cannot cache the model, so each process will compile it again: {cause}"
    warnings.warn(message, stacklevel=1)
