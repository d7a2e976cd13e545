"""The manual's transcripts are what really happens."""

import doctest
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from relayvm import debug
from relayvm.cli.repl.shell import Shell

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "debugging.md").read_text()
ENTRY = re.compile(r"^relay> (.*\n(?:   \.\.\. .*\n)*)((?:(?!relay> |```).*\n)*)", re.MULTILINE)


def labels(path):
    return sorted(text.text for text in ElementTree.parse(path).findall(".//{*}text"))


def test_the_walk_through(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shell, entries = Shell(is_terminal=False), ENTRY.findall(PAGE)
    assert len(entries) == PAGE.count("relay> ")
    for entry, wanted in entries:
        if entry.startswith(":draw") and not shutil.which("dot"):
            continue
        shell.enter(entry.replace("\n   ... ", "\n").rstrip())
        output, errors = capsys.readouterr()
        assert doctest.OutputChecker().check_output(wanted, output + errors, doctest.ELLIPSIS), (
            output + errors
        )
    if not shutil.which("dot"):
        pytest.skip("the picture needs Graphviz, which is not installed")
    for picture in ("entropy.svg", DOCS / "debugging.svg"):
        assert {"@entropy", "then", "else", "fused", "logs", "terms"} <= set(labels(picture))


def test_the_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(PAGE, {}, "debugging.md", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert (failed, attempted) == (0, PAGE.count(">>> "))


def test_every_public_name_is_in_the_manual():
    for name in set(debug.__all__) - {"Comparison", "Stages", "Trace"}:
        assert getattr(debug, name)
        assert re.search(rf"`(debug\.)?{name}\b", PAGE), name
