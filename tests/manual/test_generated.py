"""The lists in the manual are those of the code."""

import inspect
import re

import pytest

import relayvm
from relayvm.compiler.passes.precision import Format, Formats
from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.target import parse_target
from relayvm.serialize.opcodes import OPCODES
from tests.manual.reader import PAGES
from tools import api_pages, converter_lists, format_page, operator_page


def test_the_format_page():
    page = format_page.PAGE.read_text()
    assert format_page.refresh(page) == page, "run: python -m tools.format_page"
    assert all(f"| `{opcode.name}` |" in page for opcode in OPCODES.values())


def test_the_operator_page():
    page = operator_page.PAGE.read_text()
    assert page == operator_page.page(), "run: python -m tools.operator_page"


def test_the_python_reference():
    for path, text in api_pages.pages().items():
        assert path.read_text() == text, "run: python -m tools.api_pages"


def test_the_python_reference_has_each_public_module():
    text = PAGES["api.md"].read_text() + PAGES["api-relay.md"].read_text()
    modules = {name for name in relayvm.__all__ if inspect.ismodule(getattr(relayvm, name))}
    of_operators = {"annotation", "image", "nn", "op", "qnn", "vision"}
    assert modules - set(re.findall(r"^## relayvm\.(\w+)", text, re.MULTILINE)) == of_operators


@pytest.mark.parametrize("frontend", converter_lists.PAGES)
def test_the_lists_of_converters(frontend):
    page = converter_lists.page_of(frontend).read_text()
    assert page == converter_lists.refreshed(frontend), "run: python -m tools.converter_lists"


def test_the_table_of_passes():
    every = pipeline(parse_target("llvm"), Formats(Format(16)))
    passes = {each.info.name: each.info.opt_level for each in every}
    rows = re.findall(r"^\| `(\w+)` \| (\d) \|", PAGES["architecture.md"].read_text(), re.MULTILINE)
    assert [(name, int(level)) for name, level in rows] == list(passes.items())
