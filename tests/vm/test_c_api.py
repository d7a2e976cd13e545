import os
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.cli import main
from relayvm.serialize.writer import write
from tests.vm import test_state
from tests.vm.assembly import doubling
from tests.vm.native import NATIVE, ROOT, run
from tools import format_fixture

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="librelayvm is built on Linux")

HERE = Path(__file__).parent
EXAMPLE = ROOT / "examples" / "host.c"
AARCH64 = pytest.param("aarch64", marks=pytest.mark.full)

WEIGHT = np.random.default_rng(0).standard_normal((256, 256), np.float32) / 16
# It fails for x of 4 rows, two calls deep, and is worth the pool from 16 rows on.
TEXT = """
type Chain { Link(Tensor[(?, 256), float32], Chain), End }

def @pick(%x: Tensor[(k, 256), float32]) -> Tensor[(256), float32] {
  let %rows = take(shape_of(%x, dtype="int64"), 0);
  take(%x, where(%rows == 4i64, %rows, 0i64), axis=0, mode="fast")
}
def @main(%x: Tensor[(n, 256), float32], %w: Tensor[(256, 256), float32]) {
  let %y = tanh(nn.matmul(%x, %w));
  match? (Link(%y, End)) { Link(%z, _) => (%y, @pick(%z)) }
}"""


def target_of(kind):
    return "llvm -mtriple=aarch64-linux-gnu" if kind == "aarch64" else "llvm"


@pytest.fixture(scope="module")
def model_for(tmp_path_factory):
    @cache
    def save(target):
        path = tmp_path_factory.mktemp("model") / "model.rvm"
        vm.compile(relayvm.parse(TEXT), target, {"w": WEIGHT}).save(path)
        return path

    return lambda kind=None: save(target_of(kind))


def check_example(program, model):
    status, (*ports, one, four, inner, outer, sixteen, many) = run(*program, model)
    assert ports == ["input x[n][256]", "output output_0[n][256]", "output output_1[256]"]
    assert status == 1 and "index 4 is out of range" in four
    assert inner.startswith("  in @pick, at ") and outer.startswith("  in @main, at ")
    row = np.square(np.tanh(np.arange(256) % 8 / 8 @ WEIGHT)).sum()
    for size, line in [(1, one), (16, sixteen), (64, many)]:
        found = line.removeprefix(f"size {size}:").split()
        np.testing.assert_allclose(list(map(float, found)), [size * row, row], rtol=1e-5)


@pytest.mark.parametrize("kind", ["address", "thread", AARCH64])
def test_the_example(builder, model_for, kind):
    check_example(builder.program(EXAMPLE, kind), model_for(kind))


def test_the_example_builds_with_the_flags_from_config(model_for, tmp_path, capsys):
    assert main(["config", "--cflags", "--libs"]) == 0
    flags = shlex.split(capsys.readouterr().out)
    subprocess.run(["cc", EXAMPLE, "-o", tmp_path / "host", "-pthread", *flags], check=True)
    check_example([tmp_path / "host"], model_for())


def test_config_gives_the_folder_and_needs_a_question(capsys):
    assert main(["config", "--libdir"]) == 0
    assert os.path.samefile(capsys.readouterr().out.rstrip("\n"), NATIVE)
    assert main(["config"]) == main(["config", "--libs", "--libdir"]) == 1


def test_the_library_needs_only_the_c_library():
    _, lines = run("readelf", "--dynamic", NATIVE / "librelayvm.so")
    needed = {line.split("[")[1].split(".")[0] for line in lines if "(NEEDED)" in line}
    assert {name for name in needed if not name.startswith("ld-")} <= {"libc", "libm", "libpthread"}
    assert "libc" in needed


@pytest.mark.parametrize("kind", [None, "address", AARCH64])
def test_a_c_program_runs_a_saved_file(builder, kind, tmp_path):
    module = relayvm.parse("def @main(%x: Tensor[(n), float32]) { %x + %x }")
    vm.compile(module, target_of(kind)).save(tmp_path / "model.rvm")
    assert run(*builder.program(HERE / "host.c", kind), tmp_path / "model.rvm") == (
        0,
        [
            "main takes x[n]",
            "main gives output_0 of 32 bits",
            'error 3: the executable has no function "other"',
            'error 3: input "x" must have dtype float32, but has int32; convert it',
            "result: 12 8 4",
            'error 3: the buffer for "output_0" has shape (4), but the result has (3)',
            'error 3: the buffer for "output_0" must have dtype float32, but has int32',
            'error 3: the buffer for "output_0" must be dense and row-major',
            'error 3: the buffer for "output_0" has no data',
            'error 3: the buffer for "output_0" overlaps input "x"',
            'error 3: input "x" has no data',
            "room: -1 -1 -1 -1 -1",
            "room: -1 12 8 4 -1",
            "result: 2 4 6",
        ],
    )


@pytest.mark.parametrize("kind", [None, "address", AARCH64])
def test_a_c_program_holds_a_state(builder, kind, tmp_path):
    vm.compile(relayvm.parse(test_state.TEXT), target_of(kind)).save(tmp_path / "model.rvm")
    status, lines = run(*builder.program(HERE / "state_host.c", kind), tmp_path / "model.rvm")
    assert status == 0 and lines[:3] == ["30 1", 'error 3: input "new" must h', "50 2"]
    assert lines[3].startswith("error 4") and lines[4:] == ["error 3: the state was lost"]


def test_a_c_program_reads_why_loading_failed(builder, tmp_path):
    (tmp_path / "model.rvm").write_bytes(write(doubling())[:-1])
    status, [line] = run(*builder.program(HERE / "host.c"), tmp_path / "model.rvm")
    assert status == 1 and line.startswith("error 2: the executable is truncated")


@pytest.mark.parametrize("rounds", [10_000, pytest.param(300_000, marks=pytest.mark.full)])
def test_the_loader_survives_a_fuzz(builder, rounds, tmp_path, pytestconfig):
    wrapped = [f"-Wl,--wrap={name}" for name in ("mmap64", "munmap", "mprotect", "madvise")]
    fuzz = builder.program(HERE / "fuzz_loader.c", "address", wrapped)
    # With no pool, a read past the last table leaves the image.
    (tmp_path / "bare.rvm").write_bytes(write(doubling()))
    for image in (tmp_path / "bare.rvm", format_fixture.PATH):
        status, counts = run(*fuzz, image, str(pytestconfig.getoption("sample_seed")), str(rounds))
        assert status == 0, counts
        assert all(int(count) > rounds / 20 for count in counts)


@pytest.mark.parametrize("kind", [None, AARCH64])
def test_null_arguments_and_missing_files_are_errors(builder, model_for, kind):
    status, lines = run(*builder.program(HERE / "careless_host.c", kind), model_for(kind))
    assert status == 0
    assert lines == ["No such file or directory: missing.rvm", "inputs must not be NULL"]
