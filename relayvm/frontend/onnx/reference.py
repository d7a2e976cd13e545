"""The manual's table of operators: `python -m relayvm.frontend.onnx.reference docs/onnx.md`."""

from __future__ import annotations

import sys
from collections import defaultdict
from pathlib import Path

from relayvm.frontend.onnx.registry import all_converters

_MARK = "<!-- The table below is generated from the converters. -->\n"
_OLDEST_OPSET = 7


def refresh(page: str) -> str:
    """The page, with a current table after the mark."""
    families = defaultdict(list, {"control flow": ["If"]})
    for (domain, op_type), (oldest, *_) in all_converters().items():
        family = domain or oldest.function.__module__.rpartition(".")[2].replace("_", " ")
        since = f" ({oldest.since})" if oldest.since > _OLDEST_OPSET else ""
        families[family].append(op_type + since)
    rows = [f"| {name} | {', '.join(sorted(ops))} |\n" for name, ops in sorted(families.items())]
    return "".join(
        [page.partition(_MARK)[0], _MARK, "\n| family | operators |\n|---|---|\n", *rows]
    )


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(refresh(path.read_text(encoding="utf-8")), encoding="utf-8")
