"""Writing files either wholly or not at all, and never over one that a command has read.

Every loader calls `note_source`, and every writer goes through `replace_files`. The command line
runs each command inside `protecting_sources`, so a command itself has nothing to remember.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from relayvm.errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]
Content: TypeAlias = bytes | Iterable[bytes | memoryview]
Stamp: TypeAlias = tuple[int, int, int, int]

DRAFT_NAME = re.compile(r"\.[0-9a-f]{16}\.tmp")
_ACL = "system.posix_acl_access"


@dataclass
class _Command:
    sources: dict[str, set[Stamp]] = field(default_factory=dict)  # By real path, as each was read.
    outputs: list[FilePath] = field(default_factory=list)


_command: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextmanager
def protecting_sources() -> Iterator[None]:
    """Inside, no file that has been read as a model, its weights or its inputs can be replaced."""
    token = _command.set(_Command())
    try:
        yield
    finally:
        _command.reset(token)


def stamp(path: FilePath) -> Stamp | None:
    """What all names of a regular file share until it changes. None if there is no such file."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := os.stat(path)).st_mode):
            return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns
    return None


def note_source(path: FilePath) -> None:
    """Says that a file is about to be read."""
    if (command := _command.get()) and (found := stamp(path)):
        command.sources.setdefault(os.path.realpath(path), set()).add(found)
        for output in command.outputs:
            if stamp(output) == found:
                raise _clash(output)


def plan_output(path: FilePath) -> None:
    """Has a slip in an output's name refused before the work, as soon as it can be known."""
    check_output(path)
    if command := _command.get():
        command.outputs.append(path)


def check_output(path: FilePath, *, is_resave: bool = False) -> None:
    """`is_resave` says that the new content is the very thing that was read from there."""
    if not Path(path).parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if Path(path).is_dir():
        raise InputError(f"cannot write {path}: it is a folder; give a file's name")
    if not is_resave:
        _refuse_source(path)


def _refuse_source(path: FilePath) -> None:
    if (command := _command.get()) and (found := stamp(path)):
        # A source may have been renamed or edited since it was read.
        for source, stamps in command.sources.items():
            if found in stamps or found == stamp(source):
                raise _clash(path)


def _clash(path: FilePath) -> InputError:
    return InputError(
        f"{path} is also being read, as a model, its weights or its inputs; write to another name"
    )


def replace_file(
    path: FilePath, content: Content, *, is_resave: bool = False, is_private: bool = False
) -> None:
    replace_files({Path(path): content}, is_resave=is_resave, is_private=is_private)


def replace_files(
    contents: Mapping[Path, Content], *, is_resave: bool = False, is_private: bool = False
) -> None:
    """Writes a draft of each, and only then renames those over the old files.

    A process that has an old one mapped keeps its pages. A private file is for its owner alone,
    and takes nothing over from what had its name, not even a link's target.
    """
    for path in () if is_resave else contents:
        _refuse_source(path)
    drafts: dict[Path, tuple[Path, Path]] = {}
    try:
        for path, content in contents.items():
            pieces = [content] if isinstance(content, bytes) else content
            earlier = path if not is_private and path.exists() else None
            if earlier and not earlier.is_file():  # A pipe or a device must not be renamed over.
                with path.open("wb") as file:
                    file.writelines(pieces)
            else:
                target = path if is_private else Path(os.path.realpath(path))
                draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
                drafts[path] = draft, target
                _write_draft(draft, pieces, earlier, 0o600 if is_private else 0o666)
        for path in drafts:
            os.replace(*drafts[path])
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        for draft, _ in drafts.values():
            with suppress(OSError):
                draft.unlink()


def _write_draft(
    draft: Path, pieces: Iterable[bytes | memoryview], earlier: Path | None, mode: int
) -> None:
    status = earlier.stat() if earlier else None
    mode = status.st_mode & 0o600 if status else mode  # Private until it has the right group.
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.writelines(pieces)
        file.flush()
        if earlier and status:
            _copy_access(earlier, status, file.fileno())
        os.fsync(file.fileno())


def _copy_access(earlier: Path, status: os.stat_result, draft: int) -> None:
    """Group, access list, mode and owner, as far as this user may. No step lets anyone new in."""
    mode = stat.S_IMODE(status.st_mode)
    with suppress(OSError):
        os.fchown(draft, -1, status.st_gid)
    has_group = os.fstat(draft).st_gid == status.st_gid
    if not has_group:  # The members of ours get only what everyone had.
        mode &= ~0o070 | (mode & 0o007) << 3
    if sys.platform == "linux":
        with suppress(OSError):
            os.removexattr(draft, _ACL)  # What the folder gives to new files.
        with suppress(OSError):
            if has_group:
                os.setxattr(draft, _ACL, os.getxattr(earlier, _ACL))
    os.fchmod(draft, mode)
    with suppress(OSError):
        os.fchown(draft, status.st_uid, -1)
