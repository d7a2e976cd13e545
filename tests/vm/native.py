"""Builds C programs against the library: as installed, under a sanitizer, or for aarch64."""

import shutil
import subprocess
import sys
import sysconfig
from functools import cached_property
from pathlib import Path

from relayvm.vm._native import core
from tools import c_library

NATIVE = Path(core.__file__).parent
ROOT = Path(__file__).parents[2]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", "-O1"]
CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def require_aarch64_tools():
    missing = [name for name in (CROSS_COMPILER, EMULATOR) if not shutil.which(name)]
    assert not missing, "run: apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"


def emulating(program, cpu="cortex-a72", options=()):
    """By default on a processor with no extensions, which stops at any newer instruction."""
    return [EMULATOR, "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu, *options, program]


def link(source, path, library, compiler="cc"):
    flags = [f"-I{library}", f"-L{library}", "-lrelayvm", f"-Wl,-rpath,{library}"]
    subprocess.run([compiler, *STRICT, source, "-o", path, *flags], check=True)
    return path


class Builder:
    """Keeps what it has built in `folder`."""

    def __init__(self, folder):
        self.folder = folder

    def program(self, source, kind=None, flags=(), planted=""):
        """The command that runs it. `kind` is a sanitizer or "aarch64".

        For a sanitizer, `planted` is C that follows platform.h, and may redefine its macros.
        """
        path = self.folder / f"{source.parent.name}-{source.stem}-{kind}-{hash(planted)}"
        if kind == "aarch64":
            return emulating(link(source, path, self._for_aarch64, CROSS_COMPILER))
        if kind is None:
            return [link(source, path, NATIVE)]
        if not path.exists():
            library = [f"-fsanitize={kind}", self._core(kind, planted), "-lm", "-Wl,--gc-sections"]
            command = ["cc", *STRICT, f"-I{NATIVE}", source, "-o", path, *library, *flags]
            subprocess.run(command, check=True)
        return [path]

    @cached_property
    def _for_aarch64(self):
        require_aarch64_tools()
        command = [sys.executable, "-m", "tools.c_library", "--cc", CROSS_COMPILER]
        subprocess.run([*command, self.folder / "aarch64"], cwd=ROOT, check=True)
        return self.folder / "aarch64"

    def _core(self, sanitizer, planted):
        path = self.folder / f"core-{sanitizer}-{hash(planted)}.o"
        if not path.exists():
            source = path.with_suffix(".c")
            first = f'#include <Python.h>\n#include "platform.h"\n{planted}\n'
            source.write_text(f'{first}#include "{self._translation}"\n')
            flags = [
                *("-c", "-w", "-O1", "-g1", f"-fsanitize={sanitizer}", "-fno-strict-aliasing"),
                # So that the link can drop the module's start-up code, which needs Python.
                *("-ffunction-sections", "-fdata-sections", "--param=asan-globals=0"),
                *(f"-I{NATIVE}", f"-I{sysconfig.get_path('include')}"),
            ]
            subprocess.run(["cc", *flags, source, "-o", path], check=True)
        return path

    @cached_property
    def _translation(self):
        return c_library.translate(self.folder)


def run(*command):
    """The status and the output. A sanitizer reports on stderr, so that must be empty."""
    finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert finished.stderr == ""
    return finished.returncode, finished.stdout.splitlines()
