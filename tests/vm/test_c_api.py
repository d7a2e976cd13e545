import subprocess
import sys
from pathlib import Path

import pytest

from relayvm.serialize.writer import write
from relayvm.vm._native import core
from tests.vm.assembly import doubling

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="librelayvm is built on Linux")

NATIVE = Path(core.__file__).parent


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    path = tmp_path_factory.mktemp("host") / "host"
    source = Path(__file__).with_name("host.c")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{NATIVE}"]
    libraries = [f"-L{NATIVE}", "-lrelayvm", f"-Wl,-rpath,{NATIVE}"]
    subprocess.run(["cc", *flags, source, "-o", path, *libraries], check=True)
    return path


def test_a_c_program_runs_a_saved_file(host, tmp_path):
    (tmp_path / "model.rvm").write_bytes(write(doubling(cost=100_000)))
    assert subprocess.check_output([host, tmp_path / "model.rvm"], text=True).splitlines() == [
        "main takes x[n]",
        "main gives y0 of 32 bits",
        'error 3: the executable has no function "other"',
        'error 3: input "x" must have dtype float32, but has int32; convert it',
        "result: 12 8 4",
        "result: 2 4 6",
    ]


def test_a_c_program_reads_why_loading_failed(host, tmp_path):
    (tmp_path / "model.rvm").write_bytes(write(doubling())[:-1])
    finished = subprocess.run([host, tmp_path / "model.rvm"], capture_output=True, text=True)
    assert finished.returncode == 1
    assert finished.stdout.startswith("error 2: the executable is truncated")
