"""Replacing files: who may read them, and what a failure leaves."""

import os
import struct
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm._files import note_source, protecting_sources, replace_file, replace_files
from relayvm.debug.archives import npz_bytes

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
ACL = "system.posix_acl_access"


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Relative, as other users cannot reach the folder from above."""
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)
    Path("model").write_bytes(b"old")
    Path("model").chmod(0o640)
    return Path("model")


def access(path):
    found = path.stat()
    return found.st_uid, found.st_gid, found.st_mode & 0o777


@contextmanager
def as_user(user, groups):
    earlier_group, earlier_groups = os.getegid(), os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(earlier_group)
        os.setgroups(earlier_groups)


@as_root
@pytest.mark.parametrize(
    ("user", "groups", "want"),
    [(0, [], (11, 22, 0o664)), (33, [22], (33, 22, 0o664)), (33, [], (33, 33, 0o644))],
)
def test_owner_and_group_are_kept_as_far_as_allowed(path, monkeypatch, user, groups, want):
    os.chown(path, 11, 22)
    path.chmod(0o664)
    monkeypatch.setattr(os.path, "realpath", os.fspath)
    with as_user(user, groups):
        replace_file(path, b"new")
    assert (path.read_bytes(), access(path)) == (b"new", want)


def test_a_draft_is_private(path):
    def pieces():
        [draft] = Path().glob(".*")
        yield oct(access(draft)[2]).encode()

    replace_file(path, pieces())
    assert (path.read_bytes(), access(path)[2]) == (b"0o600", 0o640)


def test_a_new_file_has_the_usual_mode(path):
    replace_file("new", b"")
    Path("usual").touch()
    assert access(Path("new")) == access(Path("usual"))


def letting_read(user):
    """Linux's form of the list u::rw, u:USER:r, g::-, mask::r, o::-."""
    rows = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *row) for row in rows)


@pytest.mark.skipif(sys.platform != "linux", reason="knows Linux's access lists")
def test_the_access_list_is_the_files_and_not_the_folders(path):
    try:
        os.setxattr(".", "system.posix_acl_default", letting_read(44))
    except OSError:
        pytest.skip("the file system has no access lists")
    replace_file(path, b"new")
    assert ACL not in os.listxattr(path)
    os.setxattr(path, ACL, letting_read(55))
    replace_file(path, b"newer")
    assert os.getxattr(path, ACL) == letting_read(55)


def test_of_files_that_belong_together_a_failure_replaces_none(path):
    with pytest.raises(FileNotFoundError, match="absent"):
        replace_files({path: b"new", Path("absent/data"): b"new"})
    assert (os.listdir(), path.read_bytes()) == (["model"], b"old")


def test_a_pipe_is_written_to():
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        with open(writing, "wb"):
            replace_file(f"/dev/fd/{writing}", b"text")
        assert pipe.read() == b"text"


def test_a_source_is_known_after_it_is_renamed_or_edited(path):
    with protecting_sources():
        note_source(path)
        path.rename("backup")
        path.write_bytes(b"edited")
        for name in ("backup", "model"):
            with pytest.raises(relayvm.InputError, match="also being read"):
                replace_file(name, b"new")
    replace_file(path, b"new")
    assert (path.read_bytes(), Path("backup").read_bytes()) == (b"new", b"old")


def test_no_array_hides_another_in_an_archive():
    with pytest.raises(relayvm.UnsupportedError, match=r'two arrays called "y\[0\]"'):
        npz_bytes([("y[0]", np.zeros(1)), ("y[0]", np.ones(1))])
