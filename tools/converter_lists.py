"""Rewrites the lists of operators that end the TensorFlow and PyTorch pages.

python -m tools.converter_lists
"""

import importlib
import textwrap
from pathlib import Path

MARK = "<!-- generated -->\n"
PAGES = {"tensorflow": "tensorflow.md", "torch": "pytorch.md"}


def page_of(frontend: str) -> Path:
    return Path(__file__).parent.parent / "docs" / PAGES[frontend]


def refreshed(frontend: str) -> str:
    converters = importlib.import_module(f"relayvm.frontend.{frontend}.registry").all_converters()
    operators = (name for name in converters if not name.startswith(("python::", "relayvm::")))
    names = sorted({name.rpartition("::")[2].partition(".")[0] for name in operators})
    listing = textwrap.fill(" ".join(names), 100)
    return f"{page_of(frontend).read_text().partition(MARK)[0]}{MARK}```text\n{listing}\n```\n"


if __name__ == "__main__":
    for each in PAGES:
        page_of(each).write_text(refreshed(each))
