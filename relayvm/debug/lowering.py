"""A model's plan, and each of its kernels from the fused operators down to the assembly."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Unpack

from relayvm._text import clipped, counted, one_line
from relayvm.compiler.kernels import lowering
from relayvm.compiler.kernels.llvm.machine import assembly_text, module_text
from relayvm.compiler.plan import make_plan
from relayvm.compiler.plan.data import Launch
from relayvm.compiler.plan.text import format_plan
from relayvm.compiler.target import Target, parse_target
from relayvm.debug.finding import short_type
from relayvm.debug.graph import Graph, Step, graph_of
from relayvm.debug.memo import remembered
from relayvm.debug.options import Bits, formats_for, settings
from relayvm.debug.stages import passes
from relayvm.debug.text import Listing, Report, Table, Text
from relayvm.errors import InputError
from relayvm.ir.expr import Expr
from relayvm.ir.module import IRModule
from relayvm.kernel.text import format_nest
from relayvm.ops.devices import DEVICES
from relayvm.serialize.program import GPU, HOST

_MAX_NAME = 40


class Kernel(Report):
    """One place where a kernel runs. `name` is the one that profiles and the bytecode show."""

    def __init__(self, number: int, step: Step, launch: Launch, target: Target) -> None:
        self._step, self._launch, self._target = step, launch, target
        self.number, self.name = number, launch.instance.group.name
        self.device = DEVICES[launch.device]
        self.nodes = tuple(dict.fromkeys(member.stem for member in self._members()))

    @property
    def relay(self) -> Text:
        """The fused operators, as a function."""
        return Text(str(self._launch.group))

    @property
    def format(self) -> str:
        """Its arithmetic, as profiles name it."""
        return " or ".join(dict.fromkeys(each.format for each in self._kernels))

    @property
    def nest(self) -> Text:
        """The loops, as scheduled."""
        return Text(
            "\n\n".join(format_nest(k.nest, self._launch.instance.sizes) for k in self._kernels)
        )

    @property
    def llvm(self) -> Text:
        """The LLVM IR, as it is handed to LLVM."""
        return Text(module_text([each.code for each in self._on(HOST)], self._target))

    @cached_property
    def assembly(self) -> Text:
        return Text(assembly_text([each.code for each in self._on(HOST)], self._target))

    @property
    def cuda(self) -> Text:
        """The CUDA C, without the helpers that all kernels share."""
        return Text("\n".join(f"kernel{each.code.body}" for each in self._on(GPU)))

    def _on(self, device: int) -> Sequence[lowering.Kernel]:
        if self._launch.device != device:
            place = "the GPU: see its cuda" if device == HOST else "the CPU: see its llvm"
            raise InputError(f"kernel {self.number} runs on {place}")
        return self._kernels

    @cached_property
    def _kernels(self) -> Sequence[lowering.Kernel]:
        return lowering.lower(
            self._launch.instance.group, self._launch.device, self._target
        ).kernels

    def _members(self) -> list[Step]:
        step = self._step
        return [each for each in step.inner[0].steps if each.is_operator] if step.inner else [step]

    def _table(self) -> Table:
        rows = [
            (f"  {step.stem}", step.operator, short_type(step.var.checked_type))
            for step in self._members()
        ]
        heading = f"Kernel {self.number} in @{one_line(self._step.function)}"
        return Table(rows, heading=f"{heading}, of {counted(len(rows), 'operator')}:")


def plan(
    mod: IRModule | Expr, target: str = "llvm", *, opt_level: int = 3, **bits: Unpack[Bits]
) -> Text:
    """What `vm.compile` would run where, what would share memory, and when it would be released."""
    module = passes(mod, target, opt_level=opt_level, **bits)[-1].module
    return Text(format_plan(make_plan(module, parse_target(target), opt_level)))


def kernels(
    mod: IRModule | Expr, target: str = "llvm", *, opt_level: int = 3, **bits: Unpack[Bits]
) -> Listing[Kernel]:
    """The kernels that `vm.compile` would make, in the order of the program."""

    def collect(_: IRModule) -> Listing[Kernel]:
        graph = graph_of(passes(mod, target, opt_level=opt_level, **bits)[-1].module)
        sites, chosen = enumerate(launches(graph, target).items()), parse_target(target)
        return Listing((Kernel(n, *site, chosen) for n, site in sites), _table)

    return remembered(mod, (kernels, *settings(target, opt_level, formats_for(**bits))), collect)


def kernel(
    mod: IRModule | Expr,
    which: int | str,
    target: str = "llvm",
    *,
    opt_level: int = 3,
    **bits: Unpack[Bits],
) -> Kernel:
    """The kernel with this number or name, or the one that computes the node of this name."""
    every = kernels(mod, target, opt_level=opt_level, **bits)
    if isinstance(which, int):
        if not 0 <= which < len(every):
            raise InputError(f"there is no kernel {which}; there are {len(every)}, from 0")
        return every[which]
    if named := [each for each in every if each.name == which]:
        return named[0]
    step = graph_of(mod).named(which)
    found = [each for each in every if any(m.is_from(step) for m in each._members())]
    if not found:
        raise InputError(
            f'no kernel computes "{one_line(step.name)}" ({one_line(step.operator)}): '
            "it needs none, or the passes have folded it or merged it with another node"
        )
    return found[-1]


def launches(graph: Graph, target: str) -> dict[Step, Launch]:
    """The steps of a last stage that run kernels, each with what the plan makes of it."""
    planned = {each.var: each for each in make_plan(graph.module, parse_target(target)).launches()}
    return {step: planned[step.var] for step in graph.steps if step.var in planned}


def _table(listed: Sequence[Kernel]) -> Table:
    rows = [("", "kernel", "last node")]
    for each in listed:
        rows.append((str(each.number), clipped(each.name, _MAX_NAME), each.nodes[-1]))
    return Table(rows, right=[0])
