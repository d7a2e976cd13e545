"""Where the time of one call went, as data, a table, JSON, CSV or a Chrome trace."""

from __future__ import annotations

import csv
import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from relayvm._text import aligned, clipped, one_line, some
from relayvm.serialize.opcodes import INVOKE_KERNEL
from relayvm.serialize.program import Variant, Work

MAX_EVENTS = 100_000

_NAME_WIDTH = 36
_SOURCES_WIDTH = 48
_COLUMNS = ["name", "calls", "seconds", "flops", "gflops", "threads", "sources", "format"]
_COLUMNS += ["usable_threads"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_Record: TypeAlias = Mapping[str, Any]  # A struct of _native/run/state.pxi.


@dataclass(frozen=True)
class KernelProfile:
    """The totals of one kernel, over all the places in the model that use it."""

    name: str
    calls: int
    seconds: float
    flops: int  # 0 if it only moves data, or if its work depends on the data.
    threads: int  # The maximum over the calls.
    sources: tuple[str, ...]
    format: str = ""  # Its arithmetic, such as "int16". Empty if the file does not say.
    usable_threads: float = 1.0  # How many its tasks could keep busy.

    @property
    def gflops(self) -> float:
        """The kernel's rate, in billions of operations a second."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


class Profile:
    """What `VirtualMachine.profile` returns. `kernels` has the slowest first."""

    def __init__(
        self,
        variant: Variant,
        result: Any,
        seconds: float,
        tallies: Sequence[_Record],
        events: Sequence[_Record],
    ) -> None:
        self.result = result
        self.seconds = seconds
        self._sites = _sites(variant)
        self._events, self._tallies = events, tallies
        used: defaultdict[tuple[int, str], list[tuple[Work, _Record]]] = defaultdict(list)
        for (kernel, work), tally in zip(self._sites, tallies, strict=False):
            if tally["calls"]:
                used[kernel, work.name].append((work, tally))
        kernels = (_total(name, uses) for (_, name), uses in used.items())
        self.kernels = tuple(sorted(kernels, key=lambda kernel: -kernel.seconds))

    @property
    def overhead_seconds(self) -> float:
        """The time outside kernels: inputs, results, bytecode, memory and the profiler itself."""
        return self.seconds - sum(kernel.seconds for kernel in self.kernels)

    @property
    def usable_threads(self) -> float:
        """The most that threads could speed the call up, by its kernels' tasks and their costs."""
        return _usable_threads(self._tallies, serial=self.overhead_seconds)

    def _work_by_source(self) -> dict[str, tuple[int, int]]:
        """For each of the model's nodes, the calls and operations of its busiest kernel."""
        sites = zip(self._sites, self._tallies, strict=False)
        return {
            source: (tally["calls"], round(tally["flops"]))
            for (_, work), tally in sorted(sites, key=lambda site: site[1]["flops"])
            for source in work.sources
        }

    def table(self) -> str:
        """The kernels as aligned text. Long names are cut short."""
        numbers = ["calls", "microseconds", "share", "GFLOP/s", "threads", "usable"]
        rows = [["kernel", *numbers, "format", "sources"]]
        for kernel in self.kernels:
            rows.append(
                [
                    clipped(kernel.name, _NAME_WIDTH),
                    f"{kernel.calls:,}",
                    *self._time_cells(kernel.seconds),
                    f"{kernel.gflops:.1f}" if kernel.flops else "-",
                    str(kernel.threads),
                    f"{kernel.usable_threads:,.0f}",
                    clipped(kernel.format, _SOURCES_WIDTH) or "-",
                    some(kernel.sources, 1, lambda source: clipped(source, _SOURCES_WIDTH)),
                ]
            )
        calls = sum(kernel.calls for kernel in self.kernels)
        rows.append(["VM overhead", "", *self._time_cells(self.overhead_seconds), *[""] * 5])
        usable = f"{self.usable_threads:,.0f}"
        rows.append(
            ["total", f"{calls:,}", *self._time_cells(self.seconds), "", "", usable, "", ""]
        )
        return "\n".join(aligned(rows, right=range(1, 7)))

    def json(self) -> str:
        """The totals, and each kernel's."""
        report = {
            "seconds": self.seconds,
            "overhead_seconds": self.overhead_seconds,
            "usable_threads": self.usable_threads,
            "kernels": [_fields(kernel) for kernel in self.kernels],
        }
        return json.dumps(report, indent=2)

    def csv(self) -> str:
        """A row for each kernel, with its sources as a JSON list."""
        text = io.StringIO()
        writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
        writer.writeheader()
        for kernel in self.kernels:
            texts = {"name": _inert(kernel.name), "format": _inert(kernel.format)}
            writer.writerow(_fields(kernel) | texts | {"sources": json.dumps(kernel.sources)})
        return text.getvalue()

    def chrome_trace(self) -> str:
        """The launches in time, as JSON for Perfetto or chrome://tracing."""
        omitted = sum(kernel.calls for kernel in self.kernels) - len(self._events)
        spans = [_span("call", 0, self.seconds, {"omitted_launches": omitted})]
        for event in self._events:
            _, work = self._sites[event["site"]]
            details = {"sources": work.sources, "flops": round(event["flops"])}
            spans.append(_span(work.name, event["start"], event["seconds"], details))
        return json.dumps({"traceEvents": spans, "displayTimeUnit": "ns"})

    def __repr__(self) -> str:
        return self.table()

    def _time_cells(self, seconds: float) -> tuple[str, str]:
        return f"{seconds * 1e6:,.1f}", f"{seconds / self.seconds if self.seconds else 0:.1%}"


def _sites(variant: Variant) -> list[tuple[int, Work]]:
    """The kernel and the work of each `invoke_kernel`, in the order of the code."""
    sites = []
    for function in variant.functions:
        for instruction in function.code:
            if instruction.opcode is INVOKE_KERNEL:
                kernel, work = instruction.operands[0], instruction.work
                assert isinstance(kernel, int)
                sites.append((kernel, work if work.name else Work(variant.kernels[kernel].name)))
    return sites


def _total(name: str, uses: Sequence[tuple[Work, _Record]]) -> KernelProfile:
    return KernelProfile(
        name=name,
        calls=sum(tally["calls"] for _, tally in uses),
        seconds=sum(tally["seconds"] for _, tally in uses),
        flops=sum(round(tally["flops"]) for _, tally in uses),
        threads=max(tally["threads"] for _, tally in uses),
        sources=tuple(dict.fromkeys(source for work, _ in uses for source in work.sources)),
        format=uses[0][0].format,
        usable_threads=_usable_threads([tally for _, tally in uses]),
    )


def _usable_threads(tallies: Sequence[_Record], serial: float = 0.0) -> float:
    work, span = (serial + sum(tally[key] for tally in tallies) for key in ("work", "span"))
    return float(work / span) if span > 0 else 1.0


def _inert(text: str) -> str:
    """A spreadsheet would run a text that starts like a formula."""
    return "'" * text.startswith(_FORMULA_STARTS) + one_line(text)


def _fields(kernel: KernelProfile) -> dict[str, Any]:
    return asdict(kernel) | {"gflops": kernel.gflops}


def _span(name: str, start: float, seconds: float, details: Mapping[str, Any]) -> dict[str, Any]:
    times = {"ts": start * 1e6, "dur": seconds * 1e6}
    return {"name": name, "ph": "X", "pid": 0, "tid": 0, **times, "args": details}
