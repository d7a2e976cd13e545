"""The figures of a comparison, as Markdown and as JSON."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from benchmarks.engines import LOADERS, PEERS


@dataclass
class Figures:
    """One engine on one model."""

    failure: str | None = None
    compile_seconds: float | None = None
    size_ratio: float | None = None  # Of the compiled file to the model.
    load_seconds: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    round_seconds: list[float] = field(default_factory=list)

    @property
    def call_seconds(self) -> float | None:
        """Other work on the machine only ever adds time, so the best round is the truest."""
        return None if self.failure else min(self.round_seconds, default=None)


Row = Mapping[str, Figures]  # By engine.
Results = Mapping[str, Row]  # By model.


def speed_up(row: Row) -> float | None:
    """Over the faster of the peers that gave right answers."""
    peers = [seconds for peer in PEERS if (seconds := row[peer].call_seconds)]
    ours = row["relayvm"].call_seconds
    return min(peers) / ours if peers and ours else None


def as_json(results: Results, setting: Mapping[str, object]) -> str:
    models = {
        model: {
            "speed_up": speed_up(row),
            "engines": {e: asdict(f) | {"call_seconds": f.call_seconds} for e, f in row.items()},
        }
        for model, row in results.items()
    }
    return json.dumps({"setting": setting, "models": models}, indent=2) + "\n"


def as_markdown(results: Results, setting: Mapping[str, object]) -> str:
    failures = [
        f"- {engine} fails {model}: {figures.failure}"
        for model, row in results.items()
        for engine, figures in row.items()
        if figures.failure
    ]
    sections = [
        "; ".join(f"{key}: {value}" for key, value in setting.items()),
        _table(
            ["model", *(f"{engine} (ms)" for engine in LOADERS), "speed-up"],
            ([model, *_speed_cells(row)] for model, row in results.items()),
        ),
        _mean(results),
        f"Load time, peak memory and error are in the order {' / '.join(LOADERS)}.",
        _table(
            ["model", "compile (s)", "file size", "load (s)", "peak memory (MB)", "error"],
            ([model, *_cost_cells(row)] for model, row in results.items()),
        ),
        "\n".join(failures),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _speed_cells(row: Row) -> list[str]:
    times = [_number(row[engine].call_seconds, ".4g", 1e3) for engine in LOADERS]
    return [*times, _number(speed_up(row), ".2f")]


def _cost_cells(row: Row) -> list[str]:
    return [
        _number(row["relayvm"].compile_seconds, ".1f"),
        _number(row["relayvm"].size_ratio, ".2f"),
        " / ".join(_number(row[engine].load_seconds, ".2f") for engine in LOADERS),
        " / ".join(_number(row[engine].peak_bytes, ".0f", 1e-6) for engine in LOADERS),
        " / ".join(_number(row[engine].error, ".1e") for engine in LOADERS),
    ]


def _mean(results: Results) -> str:
    ratios = [ratio for row in results.values() if (ratio := speed_up(row))]
    if not ratios:
        return ""
    mean = statistics.geometric_mean(ratios)
    return f"Geometric mean speed-up: {mean:.2f}, over {len(ratios)} of {len(results)} models."


def _number(value: float | None, spec: str, scale: float = 1) -> str:
    return "-" if value is None else format(value * scale, spec)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
