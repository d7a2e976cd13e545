"""The module after each of the compiler's passes, and the executable at their end."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Unpack

from relayvm._text import one_line, some
from relayvm.compiler.driver import compile_program
from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.target import parse_target
from relayvm.debug.diffing import module_diff
from relayvm.debug.memo import as_module, remembered
from relayvm.debug.options import Bits, formats_for, settings
from relayvm.debug.text import Listing, Report, Table, Text
from relayvm.errors import InputError
from relayvm.ir.blocks import is_primitive
from relayvm.ir.collector import collector_paused
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule, format_module
from relayvm.ir.op import Op
from relayvm.ir.passes import Pass, each_pass
from relayvm.ir.traversal import post_order
from relayvm.serialize import writer
from relayvm.vm import Executable
from relayvm.vm.executable import load_for_any_processor


class Stage(Report):
    """The `module` that the pass `name` gave. Stage 0 is the input."""

    def __init__(
        self, module: IRModule, step: Pass | None, seconds: float, before: Stage | None
    ) -> None:
        self.module, self.seconds, self._pass, self._before = module, seconds, step, before
        self.name = step.info.name if step else "input"
        self.number: int = before.number + 1 if before else 0
        self._constants: dict[Constant, int] = before._constants if before else {}

    @cached_property
    def changed(self) -> bool:
        if self._before is None:
            return False
        return bool(self._changes()) or self._before._fingerprint != self._fingerprint

    @cached_property
    def _fingerprint(self) -> int:
        """Structural equality would read every weight, and this only tells them apart."""
        return hash(format_module(self.module, metadata=False, constants=self._constants))

    @cached_property
    def _counts(self) -> Counter[str]:
        nodes = [x for function in self.module.definitions.values() for x in post_order(function)]
        callees = [node.op for node in nodes if isinstance(node, Call)]
        return Counter(callee.name for callee in callees if isinstance(callee, Op))

    def _changes(self) -> list[str]:
        assert self._before is not None
        gains = Counter(self._counts)
        gains.subtract(self._before._counts)
        for what, count in (("groups", _count_groups), ("functions", lambda m: len(m.definitions))):
            gains[what] = count(self.module) - count(self._before.module)
        ranked = sorted(gains.items(), key=lambda item: -abs(item[1]))
        return [f"{gain:+,} {name}" for name, gain in ranked if gain]

    def _row(self) -> list[str]:
        effect = some(self._changes(), 2) or "rearranged" if self.changed else ""
        milliseconds = f"{self.seconds * 1e3:,.1f}" if self._pass else ""
        return [str(self.number), self.name, milliseconds, f"{self._counts.total():,}", effect]

    def _table(self) -> Table:
        return _table([self])


class Stages(Listing[Stage]):
    """The stages, indexed by number, or by a pass's name for the first time that it ran."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            names = [stage.name.lower() for stage in self]
            if index.lower() not in names:
                known = ", ".join(dict.fromkeys(stage.name for stage in self))
                raise InputError(f'no pass named "{one_line(index)}" ran; the stages are {known}')
            index = names.index(index.lower())
        return super().__getitem__(index)

    def diff(self, first: int | str, second: int | str | None = None) -> Text:
        """What differs between two stages or, given one, what its pass did."""
        old, new = self[first], self[first if second is None else second]
        if second is None:
            old = new._before or new
        labels = [f"{stage.number} {stage.name}" for stage in (old, new)]
        return module_diff(old.module, new.module, labels)


def passes(
    mod: IRModule | Expr,
    target: str = "llvm",
    *,
    opt_level: int = 3,
    first: Sequence[Pass] = (),
    **bits: Unpack[Bits],
) -> Stages:
    """Run the passes that `vm.compile` would. `first` holds your own, which run before those.

    Like the other tools, it takes `precision` and `weight_bits`, or `like`: an executable that was
    compiled from this module, as within a budget, whose layers' formats are used.
    """
    formats = formats_for(**bits)
    for step in first:
        if not isinstance(step, Pass):
            raise InputError(f"{step!r} is not a pass; write FoldConstant(), not FoldConstant")

    @collector_paused()
    def run(module: IRModule) -> Stages:
        stages = [Stage(infer_types(module), None, 0, None)]
        for step in first:
            start = time.perf_counter()
            result = infer_types(step(stages[-1].module))
            stages.append(Stage(result, step, time.perf_counter() - start, stages[-1]))
        steps, start = pipeline(parse_target(target), formats), time.perf_counter()
        for step, result in each_pass(stages[-1].module, steps, opt_level):
            stages.append(Stage(result, step, time.perf_counter() - start, stages[-1]))
            start = time.perf_counter()
        return Stages(stages, _table)

    if first:  # They may keep state, or be in the middle of being written.
        return run(as_module(mod))
    return remembered(mod, (passes, *settings(target, opt_level, formats)), run)


def compiled(mod: IRModule | Expr, target: str, opt_level: int, **bits: Unpack[Bits]) -> Executable:
    """The executable of a module, compiled once for all the tools."""
    formats = formats_for(**bits)

    def build(module: IRModule) -> Executable:
        image = writer.write(compile_program(module, target, opt_level, formats))
        return load_for_any_processor(image, verify=False)

    return remembered(mod, (compiled, *settings(target, opt_level, formats)), build)


def _count_groups(module: IRModule) -> int:
    return sum(is_primitive(x) for f in module.definitions.values() for x in post_order(f))


def _table(stages: Sequence[Stage]) -> Table:
    rows = [["", "pass", "ms", "operators", "effect"], *(stage._row() for stage in stages)]
    return Table(rows, right=[0, 2, 3])
