"""The cache never gives a wrong model, and never stands in the way of a right one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import relayvm
from relayvm.session import building, fingerprints
from relayvm.session.cache import cached
from tests.end_to_end.models import model_of

X = np.float32([1, 2, 3])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAYVM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "sessions"


@pytest.fixture
def builds(monkeypatch):
    """Gains an item with each compilation."""
    made, original = [], building.compile_model

    def compile_model(*args):
        made.append(args)
        return original(*args)

    monkeypatch.setattr(building, "compile_model", compile_model)
    return made


def scaling(factor):
    graph = "g (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }"
    return model_of(graph, w=np.full(3, factor, np.float32))


def assert_scales(source, factor, *options):
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    [y] = relayvm.InferenceSession(source, *options).run(None, {"x": X})
    np.testing.assert_array_equal(y, X * factor)


def entries(folder):
    return sorted(path for path in folder.iterdir() if path.name != "lock")


def start(script, *args, **options):
    command = [sys.executable, "-W", "error", "-c", f"import sys, relayvm\n{script}", *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_a_model_goes_by_its_content(tmp_path, builds):
    path = tmp_path / "model.onnx"
    onnx.save(scaling(2), path)
    status = path.stat()
    assert_scales(path, 2)
    assert_scales(str(shutil.copy(path, tmp_path / "copy.onnx")), 2)
    assert_scales(scaling(2), 2, relayvm.SessionOptions(intra_op_num_threads=1))
    assert len(builds) == 1
    onnx.save(scaling(3), path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_scales(path, 3)


def constant_in_a_branch():
    model = model_of("""g (float[3] x) => (float[3] y) {
        yes = Constant<value = bool {1}>()
        w = If(yes) <then_branch = a () => (float[3] c) { c = Constant<value = float {0}>() },
                     else_branch = b () => (float[3] d) { d = Identity(x) }>
        y = Mul(x, w) }""")
    value = onnx.numpy_helper.from_array(np.full(3, 2, np.float32))
    model.graph.node[1].attribute[0].g.node[0].attribute[0].t.CopyFrom(value)
    return model


@pytest.mark.parametrize("model", [lambda: scaling(2), constant_in_a_branch])
def test_external_data_is_part_of_the_content(tmp_path, model):
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    external = {"location": data.name, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model(), path, save_as_external_data=True, **external)
    assert_scales(path, 2)
    np.full(3, 5, np.float32).tofile(data)
    assert_scales(path, 5)
    with pytest.raises(relayvm.ParseError, match="pass the model's path"):
        assert_scales(path.read_bytes(), 5)
    data.unlink()
    with pytest.raises(FileNotFoundError, match="weights is missing"):
        assert_scales(path, 5)


@pytest.mark.parametrize("changed", ["model.onnx", "weights"])
def test_a_file_that_changes_under_a_session_poisons_nothing(tmp_path, changed):
    path, feed = tmp_path / "model.onnx", {"x": X, "w": X}
    onnx.save(scaling(2), path, save_as_external_data=True, location="weights", size_threshold=0)
    session, before = relayvm.InferenceSession(path), (tmp_path / changed).read_bytes()
    (tmp_path / changed).write_bytes(before + before)
    with pytest.raises(relayvm.InputError, match="has changed since"):
        session.run(None, feed)
    (tmp_path / changed).write_bytes(before)
    np.testing.assert_array_equal(session.run(None, feed)[0], X * X)


def test_options_and_processors_have_entries_of_their_own(builds, monkeypatch):
    for options in ({}, {"precision": 16}, {"weight_bits": 8}, {"opt_level": 1}, {}):
        assert_scales(scaling(2), 2, relayvm.SessionOptions(**options))
    assert len(builds) == 4
    monkeypatch.setattr(fingerprints, "of_processor", lambda: "another")
    assert_scales(scaling(2), 2)
    assert len(builds) == 5


def test_the_callers_pass_context_does_not_reach_an_entry():
    class Refusing(relayvm.instrument.PassInstrument):
        def run_before_pass(self, mod, info):
            raise AssertionError(info.name)

    with relayvm.transform.PassContext(instruments=[Refusing()]):
        assert_scales(scaling(2), 2)


def test_any_change_to_relayvm_is_another_version(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_PACKAGE", tmp_path)
    (tmp_path / "ops" / "__pycache__").mkdir(parents=True)
    found = []
    for name in ("a.py", "ops/b.py", "ops/c.rly", "core.so", "ops/__pycache__/b.pyc"):
        for content in "12":
            (tmp_path / name).write_text(content)
            found.append(fingerprints.of_relayvm.__wrapped__())
    assert len(set(found)) == 8 and len(set(found[-3:])) == 1


def test_a_later_process_needs_neither_onnx_nor_the_compiler(tmp_path):
    onnx.save(scaling(2), path := tmp_path / "model.onnx")
    script = """session = relayvm.InferenceSession(sys.argv[1])
assert session.run(None, {"x": [1, 2, 3]})[0].tolist() == [2, 4, 6]
print(*sys.modules)"""
    assert_scales(path, 2)
    loaded = start(script, path).communicate()[0].split()
    assert "relayvm.vm" in loaded
    assert not {"onnx", "llvmlite", "relayvm.ir", "relayvm.compiler"} & set(loaded)


def test_only_one_of_several_writers_builds(tmp_path):
    script = """import time
from relayvm.session.cache import cached
def build():
    print("built")
    time.sleep(0.5)
    return [b"x" * 100000]
assert cached("key", build, bytes) == b"x" * 100000"""
    workers = [start(script) for _ in range(3)]
    assert "".join(worker.communicate()[0] for worker in workers) == "built\n"
    assert [worker.returncode for worker in workers] == [0] * 3


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[-64:],
        lambda content: flipped(content, len(content) // 2),
        lambda content: flipped(content, len(content) - 65),
    ],
)
def test_a_damaged_entry_is_built_again(folder, builds, damage):
    assert_scales(scaling(2), 2)
    for path in entries(folder):
        path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert_scales(scaling(2), 2)
    assert len(builds) == 2


def test_an_entry_cannot_stand_in_for_another(folder):
    cached("a", lambda: [b"A"], bytes)
    [first] = entries(folder)
    cached("b", lambda: [b"B"], bytes)
    [second] = set(entries(folder)) - {first}
    first.replace(second)
    assert cached("b", lambda: [b"B"], bytes) == b"B"


def test_entries_are_private_whatever_the_umask(folder):
    earlier = os.umask(0)
    try:
        assert_scales(scaling(2), 2)
    finally:
        os.umask(earlier)
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_is_not_used(folder, mode):
    cached("key", lambda: [b"old"], bytes)
    folder.chmod(mode)
    with pytest.warns(UserWarning, match="other users can write"):
        assert cached("key", lambda: [b"new"], bytes) == b"new"


def test_another_users_folder_is_not_used(monkeypatch):
    cached("key", lambda: [b"old"], bytes)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(UserWarning, match="other users can write"):
        assert cached("key", lambda: [b"new"], bytes) == b"new"


def test_an_entry_that_others_can_write_or_that_is_a_link_is_replaced(folder, tmp_path):
    cached("key", lambda: [b"old"], bytes)
    [path] = entries(folder)
    path.chmod(0o666)
    assert cached("key", lambda: [b"new"], bytes) == b"new"
    assert path.stat().st_mode & 0o077 == 0
    path.symlink_to(target := path.replace(tmp_path / "elsewhere"))
    assert cached("key", lambda: [b"newer"], bytes) == b"newer"
    assert target.read_bytes().startswith(b"new" + path.name.encode())


def test_a_cache_that_cannot_be_made_still_gives_a_session(folder):
    folder.parent.write_text("a file")
    with pytest.warns(UserWarning, match="cannot cache"):
        assert_scales(scaling(2), 2)


def test_a_full_disk_still_gives_a_session(folder, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.warns(UserWarning, match="No space left"):
        assert_scales(scaling(2), 2)
    assert entries(folder) == []


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setenv("RELAYVM_CACHE_MB", "1")
    built = []

    def use(key, size=300_000):
        for path in entries(folder):  # The clock may not move between two calls.
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cached(key, lambda: built.append(key) or [bytes(size)], len) == size

    folder.mkdir(0o700, parents=True)
    (folder / "notes.txt").write_text("not ours")
    (draft := folder / ".0123456789abcdef.tmp").write_bytes(bytes(300_000))
    for key in "abcadacb":
        use(key)
    with pytest.warns(UserWarning, match="RELAYVM_CACHE_MB"):
        use("e", 2_000_000)
    assert "".join(built) == "abcdbe"
    assert sum(path.stat().st_size for path in entries(folder)) <= 10**6
    assert (folder / "notes.txt").exists() and not draft.exists()


def test_the_settings(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("RELAYVM_CACHE_MB", "0")
    assert_scales(scaling(2), 2)
    assert not folder.exists()
    monkeypatch.setenv("RELAYVM_CACHE_MB", "2 GB")
    with pytest.raises(relayvm.InputError, match="whole number of megabytes"):
        assert_scales(scaling(2), 2)
    for name in ("RELAYVM_CACHE_MB", "RELAYVM_CACHE_DIR"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    for setting, place in {"": ".cache", str(tmp_path / "xdg"): "xdg"}.items():
        monkeypatch.setenv("XDG_CACHE_HOME", setting)
        cached("key", lambda: [b"A"], bytes)
        assert len(entries(Path(tmp_path, place, "relayvm", "sessions"))) == 1
