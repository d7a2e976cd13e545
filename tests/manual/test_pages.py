"""What the manual names is there: pages, headings, files, commands and options."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from relayvm import debug
from tests.manual.reader import PAGES, ROOT

every_page = pytest.mark.parametrize("page", PAGES)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page].read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


@every_page
def test_paths_in_the_checkout(page):
    pattern = r"`((?:relayvm|tests|tools|benchmarks|examples|bindings)/[\w./]*)`"
    paths = re.findall(pattern, PAGES[page].read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


@every_page
def test_commands_that_are_too_slow_to_run(page):
    text = PAGES[page].read_text()
    for target in re.findall(r"(?:^|`)make ([a-z-]+)", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for module, rest in re.findall(r"python -m ((?:benchmarks|tools)[\w.]+)([^`#\n]*)", text):
        source = Path(find_spec(module).origin)
        source = source.with_name("__main__.py") if source.stem == "__init__" else source
        for option in re.findall(r"--[a-z-]+", rest):
            assert f'"{option}"' in source.read_text(), module


def test_the_readme_lists_every_page():
    listed = re.findall(
        r"\(docs/([\w-]+\.md)\)", PAGES["README.md"].read_text().split("## Manual")[1]
    )
    assert {*listed, "README.md"} == set(PAGES)


def test_every_debugging_tool_is_described():
    page = PAGES["debugging.md"].read_text()
    for name in set(debug.__all__) - {"Comparison", "Stages", "Trace"}:
        assert getattr(debug, name)
        assert re.search(rf"`(debug\.)?{name}\b", page), name
