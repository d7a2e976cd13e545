"""Follows a page of the manual as a reader would. docs/contributing.md lists the kinds of block."""

import doctest
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import relayvm
from relayvm import vm
from relayvm.cli.repl.shell import Shell

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

_FENCE = re.compile(r"^(<!-- generated -->\n)?```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)
_ENTRY = re.compile(r"^relay> (.*\n(?:   \.\.\. .*\n)*)((?:(?!relay> ).*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    tags: tuple[str, ...]
    text: str

    @property
    def file(self):
        return next((tag.removeprefix("file=") for tag in self.tags if "file=" in tag), None)


def blocks_of(page):
    """All but the generated lists, which the tools that write them check."""
    text, blocks = PAGES[page].read_text(), []
    found = list(_FENCE.finditer(text))
    assert text.count("```") == 2 * len(found), f"{page} has a block that is indented or open"
    for fence in found:
        language, *tags = fence[2].split() or [""]
        line = text.count("\n", 0, fence.start()) + 1
        if not fence[1]:
            blocks.append(Block(f"{page}:{line}", language, tuple(tags), fence[3]))
    return blocks


def assert_shown(printed, shown, flags=0):
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | flags), printed


class Reader(ExitStack):
    """Works in the current folder. Leaving it ends the processes that the page has started."""

    def __init__(self, capsys):
        super().__init__()
        self._capsys, self._names, self._printed = capsys, {"__name__": "example"}, ""
        self._prompt = Shell(is_terminal=False)
        self._has_modules = False

    @classmethod
    def can_follow(cls, block):
        return bool(block.file) or hasattr(cls, f"_follow_{block.language}")

    def follow(self, block):
        if block.file:
            self._has_modules |= block.file.endswith(".py")
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            with open(block.file, "a") as file:
                file.write(block.text)
        else:
            getattr(self, f"_follow_{block.language}")(block)

    def _follow_python(self, block):
        # As a file, since TensorFlow and PyTorch read a function's source.
        script = Path(f"example_{block.place.rpartition(':')[2]}.py").resolve()
        script.write_text(block.text)
        if self._has_modules:  # What they register must not reach other tests.
            self._printed = self._shell(f"python {script.name}")
        else:
            exec(compile(block.text, script, "exec"), self._names)
            self._printed = self._capsys.readouterr().out

    def _follow_pycon(self, block):
        examples = doctest.DocTestParser().get_doctest(block.text, {}, block.place, None, 0)
        failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
        assert (failed, attempted) == (0, block.text.count(">>> "))

    def _follow_relay(self, block):
        assert vm.compile(relayvm.parse(block.text, block.place)).outputs

    def _follow_sh(self, block):
        self._printed = self._shell(block.text)

    def _follow_output(self, block):
        assert_shown(self._printed, block.text, doctest.NORMALIZE_WHITESPACE)

    def _follow_repl(self, block):
        entries = _ENTRY.findall(block.text)
        assert len(entries) == block.text.count("relay> ") > 0
        for entry, shown in entries:
            self._prompt.enter(entry.replace("\n   ... ", "\n").rstrip())
            assert_shown("".join(self._capsys.readouterr()), shown)

    def _shell(self, script):
        """Output goes to a file, since a server in the background would hold a pipe open."""
        tools = Path(".tools").resolve()
        tools.mkdir(exist_ok=True)
        for name, words in {"python": "", "relayvm": "-m relayvm", "pytest": "-m pytest"}.items():
            (tools / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {words} "$@"\n')
            (tools / name).chmod(0o755)
        environment = os.environ | {
            "PATH": f"{tools}:{os.environ['PATH']}",
            "PYTHONPATH": f"{Path.cwd()}:{ROOT}",
        }
        with open(tools / "log", "w") as log:
            process = subprocess.Popen(
                ["sh", "-ec", script], stdout=log, stderr=log, env=environment, process_group=0
            )
        self.callback(_end_group, process.pid)
        status, printed = process.wait(), Path(log.name).read_text()
        Path(log.name).unlink()
        assert status == 0, printed
        return printed


def _end_group(group):
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
