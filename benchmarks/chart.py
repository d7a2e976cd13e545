"""Draws the speed-ups in the JSON files of `benchmarks.compare` as an SVG bar chart.

python -m benchmarks.chart one-thread.json two-threads.json > docs/speed.svg
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

COLOURS = ("#7aa6d6", "#1f5fa8")
LEFT, DECADE, BAR, TOP = 170, 200, 10, 56
TICKS = (1, 2, 5, 10, 20, 50, 100, 200, 500)


def x_of(ratio: float) -> float:
    return round(LEFT + DECADE * math.log10(ratio), 1)


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def shapes(runs: list[Any], models: list[str], row: int, bottom: int) -> Iterator[str]:
    yield text(10, 20, "Speed-up over the faster of ONNX Runtime and OpenVINO (log scale)", size=14)
    for tick in TICKS:
        yield f'<path d="M{x_of(tick)} {TOP - 4}V{bottom}" stroke="#ddd"/>'
        yield text(x_of(tick), bottom + 14, f"{tick}x", "middle")
    for number, name in enumerate(models):
        yield text(LEFT - 8, TOP + number * row + row // 2, name, "end")
    for place, (run, colour) in enumerate(zip(runs, COLOURS, strict=False)):
        key = LEFT + 110 * place
        yield f'<rect x="{key}" y="31" width="{BAR}" height="{BAR}" fill="{colour}"/>'
        yield text(key + BAR + 4, 40, f"threads={run['setting']['threads']}")
        for number, name in enumerate(models):
            ratio, y = run["models"][name]["speed_up"], TOP + number * row + place * BAR
            yield f'<path d="M{LEFT} {y}H{x_of(ratio)}v{BAR - 1}H{LEFT}z" fill="{colour}"/>'
            label = f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"
            yield text(max(x_of(ratio), LEFT) + 4, y + BAR - 2, label, size=10)


def main() -> None:
    runs = [json.loads(Path(path).read_text(encoding="utf-8")) for path in sys.argv[1:]]
    models = sorted(runs[0]["models"], key=lambda name: -runs[-1]["models"][name]["speed_up"])
    row = BAR * len(runs) + 6
    bottom = TOP + row * len(models)
    size = f'width="800" height="{bottom + 24}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">')
    print(f'<rect {size} fill="white"/>', *shapes(runs, models, row, bottom), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
