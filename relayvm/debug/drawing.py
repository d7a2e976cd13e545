"""The dataflow graph as a picture, through Graphviz."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Unpack

from relayvm._files import replace_file
from relayvm._text import clipped, counted, one_line
from relayvm.debug.finding import constant_text, operation_text, short_type
from relayvm.debug.graph import Block, Graph, Step, graph_of
from relayvm.debug.lowering import launches
from relayvm.debug.options import Bits, formats_for
from relayvm.debug.stages import passes
from relayvm.errors import InputError, UnsupportedError
from relayvm.ir.expr import Expr, Function, Tuple, TupleGetItem
from relayvm.ir.module import IRModule
from relayvm.vm import Profile

_FORMATS = (".dot", ".svg", ".png", ".pdf")
_MAX_NODES = 5_000  # Graphviz takes minutes for more.
_MAX_LABEL = 64

_FUNCTION = 'style="rounded" color="#57606a"'
_ARM = 'style="rounded,dashed" color="#8250df"'
_GROUP = 'style="rounded,filled" color="#0969da"'


class Drawing:
    """A graph in the `dot` language. A notebook shows it as a picture."""

    def __init__(self, dot: str, nodes: int) -> None:
        self.dot, self._nodes = dot, nodes

    @cached_property
    def svg(self) -> str:
        return self._rendered("svg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .dot, .svg, .png or .pdf file."""
        suffix = Path(path).suffix.lower()
        if suffix not in _FORMATS:
            raise InputError(f"a drawing's file must end in one of {', '.join(_FORMATS)}")
        content = self.dot.encode() if suffix == ".dot" else self._rendered(suffix[1:])
        replace_file(path, content)

    def _rendered(self, kind: str) -> bytes:
        if not shutil.which("dot"):
            raise UnsupportedError("this needs Graphviz's dot; install it, or save a .dot file")
        if self._nodes > _MAX_NODES:
            raise UnsupportedError(
                f"{self._nodes:,} nodes are more than the {_MAX_NODES:,} that can be laid out; "
                "draw the part around one node, or save a .dot file"
            )
        done = subprocess.run(["dot", f"-T{kind}"], input=self.dot.encode(), capture_output=True)
        if done.returncode:
            raise UnsupportedError(f"Graphviz failed: {done.stderr.decode(errors='replace')}")
        return done.stdout

    def _repr_svg_(self) -> str | None:
        return self.svg if shutil.which("dot") and self._nodes <= _MAX_NODES else None

    def __repr__(self) -> str:
        return f'<Drawing of {counted(self._nodes, "node")}; save("graph.svg") writes it>'


def draw(
    mod: IRModule | Expr,
    target: str = "llvm",
    *,
    fused: bool = False,
    profile: Profile | None = None,
    around: str | None = None,
    reach: int = 5,
    opt_level: int = 3,
    **bits: Unpack[Bits],
) -> Drawing:
    """Draw each function, branch and fused group as a box around its nodes.

    With `fused` or a `profile`, the module is drawn as compiled, and slower kernels are redder.
    `around` keeps only the nodes within `reach` edges before or after the one that it names.
    """
    if not isinstance(profile, Profile | None):
        raise InputError("profile must be what VirtualMachine.profile returns")
    formats_for(**bits)  # A misspelt option lands here, whether or not the module is compiled.
    is_compiled = fused or profile is not None
    shown = passes(mod, target, opt_level=opt_level, **bits)[-1].module if is_compiled else mod
    graph = graph_of(shown)
    seconds = _kernel_seconds(graph, target, profile) if profile else {}
    picture = _Picture(graph, seconds)
    if around is not None:
        picture.keep_near(_counterpart(graph_of(mod).named(around), graph), reach)
    return Drawing("\n".join(picture.lines()) + "\n", len(picture.shown))


def _counterpart(step: Step, graph: Graph) -> Step:
    found = [step] if step.var in graph.of else [s for s in graph.steps if s.is_from(step)]
    if not found:
        raise InputError(f'the passes have folded "{one_line(step.name)}" or merged it away')
    return graph.of[found[-1].var]


class _Picture:
    def __init__(self, graph: Graph, seconds: Mapping[Step, float]) -> None:
        self._graph, self._seconds = graph, seconds
        self._total, self._max = sum(seconds.values()), max(seconds.values(), default=0)
        self._ids = {step: f"n{number}" for number, step in enumerate(graph.steps)}
        self._boxes = itertools.count()
        self._centre: Step | None = None
        drawn = [step for step in graph.steps if self._stand_in(step) is step]
        self._edges = [edge for step in drawn for edge in self._edges_into(step)]
        # What is left of an exporter's shape arithmetic is joined to nothing.
        wanted = {step for source, user, _ in self._edges for step in (source, user)}
        wanted |= {self._stand_in(b.result) for b in graph.functions.values() if b.result}
        self.shown = {
            step for step in drawn if step in wanted or step.block.is_group or not step.is_operator
        }

    def keep_near(self, centre: Step, reach: int) -> None:
        """Edges are followed one way only, or a mask would bring in every layer that uses it."""
        self._centre = self._stand_in(centre)
        near = {self._centre}
        users, operands = defaultdict(list), defaultdict(list)
        for source, user, _ in self._edges:
            users[source].append(user)
            operands[user].append(source)
        for following in (users, operands):
            reached, frontier = {self._centre}, {self._centre}
            for _ in range(min(reach, len(self.shown))):
                frontier = {other for step in frontier for other in following[step]} - reached
                reached |= frontier
            near |= reached
        groups = {step.block for step in near if step.block.is_group}
        self.shown = near | {step for block in groups for step in block.steps if step in self.shown}

    def lines(self) -> Iterator[str]:
        yield "digraph model {"
        yield 'graph [fontname="Helvetica" fontsize=11 labeljust=l nodesep=0.25 ranksep=0.3]'
        yield 'node [fontname="Helvetica" fontsize=10 shape=box style="rounded,filled" height=0.3]'
        yield 'edge [fontname="Helvetica" fontsize=11 color="#57606a" arrowsize=0.6]'
        for block in self._graph.functions.values():
            yield from self._box(block)
        for source, user, style in dict.fromkeys(self._edges):
            if source in self.shown and user in self.shown:
                yield f"{self._ids[source]} -> {self._ids[user]}{style}"
        yield "}"

    def _stand_in(self, step: Step) -> Step:
        """A fused group is only a box, so its results are drawn as the members that make them."""
        if step.is_group:
            return self._stand_in(step.inner[0].result or step)
        if step.block.is_group and isinstance(step.value, Tuple):
            return step.operands[0]
        if isinstance(step.value, TupleGetItem) and step.operands and step.operands[0].is_group:
            whole = step.operands[0].inner[0].result
            if whole and isinstance(whole.value, Tuple):
                return self._graph.of[whole.value.fields[step.value.index]]
        return step

    def _edges_into(self, step: Step) -> Iterator[tuple[Step, Step, str]]:
        around = [block.owner for block in step.block.outward()]
        is_field = step.value is None and not step.block.function
        for source in step.block.owner.operands if is_field and step.block.owner else step.operands:
            # A loop's call of itself must not drag the loop's end above its start.
            style = " [style=dotted constraint=false]" if source in around else ""
            yield self._stand_in(source), step, style
        for block in step.inner:
            if block.result:
                # An arm that only hands a value on has no box to carry its name.
                label = "" if block.steps else f" label={_label([block.label])}"
                yield self._stand_in(block.result), step, f" [style=dashed{label}]"

    def _box(self, block: Block) -> Iterator[str]:
        inside: list[str] = []
        for step in block.steps:
            inside += (line for inner in step.inner for line in self._box(inner))
            inside += [self._node(step)] if step in self.shown else []
        if not inside:
            return
        label, style = block.label, _FUNCTION if block.function else _ARM
        if block.owner and block.is_group:
            label = self._time(block.owner) or "fused"
            style = f'{_GROUP} fillcolor="{self._heat(block.owner) or "#ddf4ff"}"'
        yield f"subgraph cluster_{next(self._boxes)} {{"
        yield f"graph [label={_label([label])} {style}]"
        yield from inside
        yield "}"

    def _node(self, step: Step) -> str:
        constants = [constant_text(constant) for constant in step.constants]
        type_ = short_type(step.var.checked_type)
        # A place in a text says little in a picture, and is left to the tooltip.
        name = step.stem if step.source or step.var.name_hint else ""
        operation = step.operator + (f" with {', '.join(constants)}" if constants else "")
        lines = [name, operation, "" if isinstance(step.value, Function) else type_]
        colour = self._heat(step) or ("#eaeef2" if step.value is None else "white")
        details = "; ".join([step.name, operation_text(step), type_])
        attributes = [
            f"label={_label([*lines, self._time(step)])}",
            f"tooltip={_tooltip(details)}",
            f'fillcolor="{colour}"',
        ]
        if step is self._centre:
            attributes.append("penwidth=3")
        return f"{self._ids[step]} [{' '.join(attributes)}]"

    def _time(self, step: Step) -> str:
        if not self._seconds.get(step):
            return ""
        return f"{self._seconds[step] * 1e6:,.1f} us, {self._seconds[step] / self._total:.1%}"

    def _heat(self, step: Step) -> str:
        """From nearly white to a red on which black text can still be read."""
        if step not in self._seconds:
            return ""
        heat = self._seconds[step] / self._max if self._max else 0
        return f"#ff{round(248 - 128 * heat):02x}{round(240 - 150 * heat):02x}"


def _kernel_seconds(graph: Graph, target: str, profile: Profile) -> dict[Step, float]:
    """A profile totals each kernel over its uses. Its first launches say how those share it."""
    totals: dict[str, float] = defaultdict(float)
    for kernel in profile.kernels:
        totals[kernel.name] += kernel.seconds
    sampled: dict[tuple[str, ...], float] = defaultdict(float)
    for event in json.loads(profile.chrome_trace())["traceEvents"][1:]:
        sampled[event["name"], *event["args"]["sources"]] += event["dur"]

    keys = {
        step: (x.instance.group.name, *x.sources) for step, x in launches(graph, target).items()
    }
    if sampled.keys() - keys.values():
        raise InputError(
            "the profile is of another module, or of another target, opt_level or precision"
        )
    sharers = Counter(keys.values())
    weights = {step: sampled[key] / sharers[key] for step, key in keys.items()}
    whole: dict[str, float] = defaultdict(float)
    for step, (name, *_) in keys.items():
        whole[name] += weights[step]
    return {
        step: totals[name] * weights[step] / whole[name] if whole[name] else 0.0
        for step, (name, *_) in keys.items()
    }


def _label(lines: Sequence[str]) -> str:
    shown = (clipped(one_line(line), _MAX_LABEL) for line in lines if line)
    return '"' + r"\n".join(map(_escaped, shown)) + '"'


def _tooltip(text: str) -> str:
    """Graphviz unescapes a tooltip more than once, so its backslashes become lookalikes."""
    return '"' + _escaped(one_line(text).replace("\\", "\N{REVERSE SOLIDUS OPERATOR}")) + '"'


def _escaped(text: str) -> str:
    """Graphviz reads both backslashes and HTML's entities in a string."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
