"""Builds C programs against the library, as installed or under a sanitizer."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from relayvm.vm._native import core, generate

NATIVE = Path(core.__file__).parent
ROOT = Path(__file__).parents[2]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{NATIVE}"]


class Builder:
    """Keeps what it has built in `folder`."""

    def __init__(self, folder):
        self.folder = folder

    def program(self, source, sanitizer=None, flags=()):
        path = self.folder / f"{source.parent.name}-{source.stem}-{sanitizer}"
        if sanitizer:
            library = [f"-fsanitize={sanitizer}", self._core(sanitizer), "-lm", "-Wl,--gc-sections"]
        else:
            library = [f"-L{NATIVE}", "-lrelayvm", f"-Wl,-rpath,{NATIVE}"]
        if not path.exists():
            subprocess.run(["cc", *STRICT, "-O1", source, "-o", path, *library, *flags], check=True)
        return path

    def _core(self, sanitizer):
        path = self.folder / f"core-{sanitizer}.o"
        if not path.exists():
            flags = [
                *("-c", "-w", "-O1", "-g1", f"-fsanitize={sanitizer}", "-fno-strict-aliasing"),
                # So that the link can drop the module's start-up code, which needs Python.
                *("-ffunction-sections", "-fdata-sections", "--param=asan-globals=0"),
                *(f"-I{NATIVE}", f"-I{sysconfig.get_path('include')}"),
            ]
            subprocess.run(["cc", *flags, self._translation(), "-o", path], check=True)
        return path

    def _translation(self):
        """The core without its Python layer, which would take most of the time."""
        source = self.folder / "core.pyx"
        if not source.with_suffix(".c").exists():
            generate.generate(self.folder)
            lines = (NATIVE / "core.pyx").read_text().splitlines(keepends=True)
            source.write_text("".join(line for line in lines if '"python/' not in line))
            subprocess.run([sys.executable, "-m", "cython", "-I", NATIVE, source], check=True)
        return source.with_suffix(".c")


def run(*command):
    """The status and the output. A sanitizer reports on stderr, so that must be empty."""
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert finished.stderr == ""
    return finished.returncode, finished.stdout.splitlines()
