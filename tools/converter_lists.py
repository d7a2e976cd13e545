"""Rewrites the lists of operators that end the front ends' pages.

python -m tools.converter_lists [onnx] [tensorflow] [torch]
"""

import importlib
import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

MARK = "<!-- generated -->\n"
PAGES = {"onnx": "onnx.md", "tensorflow": "tensorflow.md", "torch": "pytorch.md"}
_OLDEST_OPSET = 6


def page_of(frontend: str) -> Path:
    return Path(__file__).parent.parent / "docs" / PAGES[frontend]


def refreshed(frontend: str) -> str:
    converters = importlib.import_module(f"relayvm.frontend.{frontend}.registry").all_converters()
    listing = _by_family(converters) if frontend == "onnx" else _by_name(converters)
    return page_of(frontend).read_text().partition(MARK)[0] + MARK + listing


def _by_name(converters: Mapping[str, Any]) -> str:
    operators = (name for name in converters if not name.startswith(("python::", "relayvm::")))
    names = sorted({name.rpartition("::")[2].partition(".")[0] for name in operators})
    return f"```text\n{textwrap.fill(' '.join(names), 100)}\n```\n"


def _by_family(converters: Mapping[tuple[str, str], Any]) -> str:
    families = defaultdict(list, {"control flow": ["If"]})
    for (domain, op_type), versions in converters.items():
        oldest, newest = versions[0], versions[-1]
        family = domain or newest.function.__module__.rpartition(".")[2].replace("_", " ")
        since = f" ({oldest.since})" if oldest.since > _OLDEST_OPSET else ""
        families[family].append(op_type + since)
    rows = [f"| {name} | {', '.join(sorted(ops))} |\n" for name, ops in sorted(families.items())]
    return "".join(["\n| family | operators |\n|---|---|\n", *rows])


if __name__ == "__main__":
    for each in sys.argv[1:] or PAGES:
        page_of(each).write_text(refreshed(each))
