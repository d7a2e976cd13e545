"""The native core is one namespace, so only a test keeps its files in layers."""

import re
from pathlib import Path

from relayvm.vm._native import generate

NATIVE = Path(generate.__file__).parent
INCLUDED = re.findall(r'^include "(.*)"', (NATIVE / "core.pyx").read_text(), re.MULTILINE)

TEXT = re.compile(r'""".*?"""|"(?:\\.|[^"\\\n])*"|\'[^\'\n]*\'|#[^\n]*', re.DOTALL)
FUNCTION = re.compile(r"^c?p?def [^=(\n]*?(\w+)\(", re.MULTILINE)
TYPE_OR_CONSTANT = re.compile(
    r"^(?:cdef (?:struct|enum|class) (\w+)|    ([A-Z_]+) = )", re.MULTILINE
)
# A call that is not a method's, or a name that starts with a capital.
USE = re.compile(r"(?<![\w.])(?<!def )(\w+(?=\()|[A-Z]\w*)")


def test_every_file_is_included_once():
    written = [path.relative_to(NATIVE).as_posix() for path in NATIVE.rglob("*.pxi")]
    assert sorted(INCLUDED) == sorted([*written, "tables.pxi", "dispatch.pxi"])


def test_no_file_uses_a_later_one(tmp_path):
    generate.generate(tmp_path)
    later, wrong = {}, set()
    for name in reversed(INCLUDED):
        code = TEXT.sub("", ((NATIVE if "/" in name else tmp_path) / name).read_text())
        wrong |= {f"{name} uses {use} of {later[use]}" for use in USE.findall(code) if use in later}
        defined = FUNCTION.findall(code) + list(map("".join, TYPE_OR_CONSTANT.findall(code)))
        later |= dict.fromkeys(defined, name)
    assert {"dispatch", "NDArray", "Run", "MAX_FRAMES"} <= later.keys()
    assert wrong == set()
