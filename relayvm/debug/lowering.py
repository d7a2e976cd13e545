"""Each kernel of a model, from its fused operators down to its assembly."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from relayvm._text import clipped, counted, one_line
from relayvm.compiler.emit.steps import KernelStep, block_steps
from relayvm.compiler.kernels import KernelLibrary, Launch, operator_calls, operator_name
from relayvm.compiler.llvm.machine import assembly_text, module_text
from relayvm.compiler.target import parse_target
from relayvm.debug.finding import short_type
from relayvm.debug.graph import Step, graph_of
from relayvm.debug.memo import remembered
from relayvm.debug.stages import passes, settings
from relayvm.debug.text import Listing, Report, Table, Text
from relayvm.errors import InputError
from relayvm.ir.expr import Call, Expr, Let
from relayvm.ir.module import IRModule
from relayvm.kernel.text import format_nest
from relayvm.serialize.program import GPU, HOST

_MOST_NAME = 40


class Kernel(Report):
    """One place where a kernel runs. `name` is the one that profiles and the bytecode show."""

    def __init__(self, number: int, step: Step, site: KernelStep, library: KernelLibrary) -> None:
        self._step, self._site, self._library = step, site, library
        self.number, self.name = number, kernel_name(site)
        self.nodes = tuple(dict.fromkeys(member.stem for member in self._members()))

    @property
    def relay(self) -> Text:
        """The fused operators, as a function."""
        return Text(str(self._site.group))

    @property
    def nest(self) -> Text:
        """The loops, as scheduled."""
        return Text("\n\n".join(format_nest(launch.nest) for launch in self._launches))

    @property
    def llvm(self) -> Text:
        """The LLVM IR, as it is handed to LLVM."""
        return Text(module_text([each.code for each in self._on(HOST)], self._library.target))

    @cached_property
    def assembly(self) -> Text:
        return Text(assembly_text([each.code for each in self._on(HOST)], self._library.target))

    @property
    def cuda(self) -> Text:
        """The CUDA C, without the helpers that all kernels share."""
        return Text("\n".join(f"kernel{launch.code.body}" for launch in self._on(GPU)))

    def _on(self, device: int) -> Sequence[Launch]:
        if self._launches[0].device != device:
            place = "the GPU: see its cuda" if device == HOST else "the CPU: see its llvm"
            raise InputError(f"kernel {self.number} runs on {place}")
        return self._launches

    @property
    def _launches(self) -> Sequence[Launch]:
        library, group = self._library, self._site.group
        device = library.best_device(group) if library.target.gpu else HOST
        return library.lower(group, device).launches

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


def kernels(mod: IRModule | Expr, target: str = "llvm", *, opt_level: int = 3) -> Listing[Kernel]:
    """The kernels that `vm.compile` would make, in the order of the program."""

    def collect(_: IRModule) -> Listing[Kernel]:
        library = KernelLibrary(parse_target(target))
        steps = graph_of(passes(mod, target, opt_level=opt_level)[-1].module).steps
        sites = [(step, site) for step in steps if (site := kernel_site(step))]
        return Listing((Kernel(n, *site, library) for n, site in enumerate(sites)), _table)

    return remembered(mod, (kernels, *settings(target, opt_level)), collect)


def kernel(
    mod: IRModule | Expr, which: int | str, target: str = "llvm", *, opt_level: int = 3
) -> Kernel:
    """The kernel with this number or name, or the one that computes the node of this name."""
    every = kernels(mod, target, opt_level=opt_level)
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


def kernel_site(step: Step) -> KernelStep | None:
    """The group that `step` runs as, unless it needs no kernel or is only a part of one."""
    if not isinstance(step.value, Call) or step.block.is_group:
        return None
    emitted, _ = block_steps(Let(step.var, step.value, step.var))
    return emitted[0] if isinstance(emitted[0], KernelStep) else None


def kernel_name(site: KernelStep) -> str:
    return "_".join(operator_name(call).rpartition(".")[2] for call in operator_calls(site.group))


def _table(listed: Sequence[Kernel]) -> Table:
    rows = [("", "kernel", "last node")]
    for each in listed:
        rows.append((str(each.number), clipped(each.name, _MOST_NAME), each.nodes[-1]))
    return Table(rows, right=[0])
