"""Builds librelayvm alone, which unlike the Python extension can be done for another processor."""

import argparse
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

NATIVE = Path(__file__).resolve().parents[1] / "relayvm/vm/_native"
LIBRARY = "librelayvm.so"

# setup.py builds with these too.
SYSTEM_LIBRARIES = ["m", "pthread", "dl"]
COMPILE_FLAGS = [
    "-O2",
    "-g0",
    "-fno-strict-aliasing",
    # Left to GCC, the larger handlers become calls, and a launch costs up to three times more.
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
    # Dispatch by compares, as some hosts predict indirect jumps badly.
    "-fno-jump-tables",
    # These let the library's link drop all that touches Python.
    "-ffunction-sections",
    "-fdata-sections",
    # GCC loses track of bounds tests in the gotos that Cython writes for `and`.
    "-Wno-array-bounds",
]
LINK_FLAGS = [
    f"-Wl,-soname,{LIBRARY}",
    *("-Xlinker", f"--version-script={NATIVE / 'exports.map'}"),
    "-Wl,--gc-sections",
    "-Wl,-z,defs",  # Fail if any use of Python is left.
]


def generate(folder: Path) -> None:
    """By its path, since importing its package needs a core that is built already."""
    runpy.run_path(str(NATIVE / "generate.py"))["generate"](folder)


def translate(folder: Path, addition: str = "") -> Path:
    """The core as C, without its Python layer."""
    generate(folder)
    source = folder / "core.pyx"
    lines = (NATIVE / "core.pyx").read_text().splitlines(keepends=True)
    source.write_text("".join(line for line in lines if '"python/' not in line) + addition)
    subprocess.run([sys.executable, "-m", "cython", "-I", NATIVE, source], check=True)
    return source.with_suffix(".c")


def build(source: Path, compiler: str, folder: Path, flags: Sequence[str] = ()) -> None:
    """Puts the library and its header in `folder`."""
    # Only code that the link drops uses Python's headers, so this machine's will do. Debian's look
    # for their settings in a folder that is named after the compiler's target.
    headers = Path(sysconfig.get_path("include"))
    target = subprocess.check_output([compiler, "-dumpmachine"], text=True).strip()
    own = headers.parent / sysconfig.get_config_var("MULTIARCH") / headers.name
    (settings := source.parent / target / headers.name).mkdir(parents=True, exist_ok=True)
    (settings / "pyconfig.h").write_text(f'#include "{own}/pyconfig.h"\n')

    folder.mkdir(parents=True, exist_ok=True)
    command = [compiler, "-shared", "-fPIC", "-fwrapv", *COMPILE_FLAGS, *flags, *LINK_FLAGS]
    command += [f"-I{each}" for each in (NATIVE, headers, source.parent)]
    libraries = [f"-l{name}" for name in SYSTEM_LIBRARIES]
    subprocess.run([*command, source, "-o", folder / LIBRARY, *libraries], check=True)
    shutil.copy(NATIVE / "relayvm.h", folder)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.c_library", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the library and its header go")
    parser.add_argument("--cc", default="cc", help="the C compiler, such as aarch64-linux-gnu-gcc")
    options = parser.parse_args()
    if not shutil.which(options.cc):
        parser.error(f"there is no compiler {options.cc}")
    with tempfile.TemporaryDirectory() as work:
        build(translate(Path(work)), options.cc, options.folder)


if __name__ == "__main__":
    main()
