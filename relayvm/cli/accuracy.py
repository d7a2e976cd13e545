"""What a file has traded for speed, as `Executable.stats` gives it and the commands print it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from relayvm._text import aligned, counted


def budget_summary(stats: Mapping[str, Any]) -> list[str]:
    counts = Counter((layer["precision"], layer["weight_bits"] or 32) for layer in stats["layers"])
    rows = [
        (f"  {counted(count, 'layer')}", _format_text(*bits))
        for bits, count in sorted(counts.items(), reverse=True)
    ]
    error, tolerance = stats["error"], stats["tolerance"]
    return [
        f"The error on the samples is {error:.2g}, within the tolerance of {tolerance:g}.",
        *(aligned(rows) or ["  There is no product or convolution of floats to choose for."]),
    ]


def layer_table(stats: Mapping[str, Any]) -> list[str]:
    rows = [
        (str(number), str(layer["precision"]), weight_bits_text(layer), layer["source"])
        for number, layer in enumerate(stats["layers"])
    ]
    return aligned([("layer", "precision", "weight bits", "source"), *rows], right=range(3))


def weight_bits_text(facts: Mapping[str, Any]) -> str:
    return str(facts["weight_bits"] or "-")


def _format_text(precision: int, weight_bits: int) -> str:
    return f"precision {precision}" + f", {weight_bits}-bit weights" * (weight_bits < 32)
