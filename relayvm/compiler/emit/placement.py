"""Which device runs each kernel of a block.

Where a value is, on the other hand, is known only at run time: `device_copy` moves it if it has to.
So calls, data types and closures need no devices in their types.
"""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.compiler.emit.steps import KernelStep, OtherStep, Step
from relayvm.compiler.kernels import KernelLibrary
from relayvm.errors import UnsupportedError
from relayvm.ir.expr import Call, Expr
from relayvm.ops.devices import DEVICES, MARKS
from relayvm.serialize.program import HOST


def is_mark(value: Expr) -> bool:
    return isinstance(value, Call) and value.op in MARKS


def marked_devices(mark: Expr) -> list[int]:
    """The device of a mark's operand, and then that of its result if it names one."""
    assert isinstance(mark, Call)
    names = ("virtual_device", "src_virtual_device", "dst_virtual_device")
    return [DEVICES.index(mark.attrs[name]) for name in names if name in mark.attrs]


def place(steps: Sequence[Step], kernels: KernelLibrary) -> list[Step]:
    """The steps, with each kernel on the GPU unless it is better off, or marked, on the host."""
    if kernels.target.gpu is None:
        return list(steps)
    marked = _marked(steps)
    return [
        step.on(kernels.best_device(step.group))
        if isinstance(step, KernelStep) and HOST not in map(marked.get, step.defines)
        else step
        for step in steps
    ]


def _marked(steps: Sequence[Step]) -> dict[Expr, int]:
    """As in TVM, a mark holds for all operators that are connected without a mark between them."""
    marks = [step for step in steps if isinstance(step, OtherStep) and is_mark(step.value)]
    if not marks:
        return {}
    links: dict[Expr, list[Expr]] = {m.defines[0]: [] for m in marks if marked_devices(m.value)[1:]}
    for step in steps:
        if not isinstance(step, OtherStep) and step.defines:
            first, *others = step.defines
            links |= {var: [] for var in step.defines}
            for other in (*others, *(use for use in step.uses if use in links and use.rank)):
                links[first].append(other)
                links[other].append(first)

    found: dict[Expr, int] = {}
    for mark in marks:
        assert isinstance(mark.value, Call)
        ends = mark.value.args[0], mark.defines[0]
        pending = list(zip(ends, marked_devices(mark.value), strict=False))
        while pending:
            value, device = pending.pop()
            if value in links and value not in found:
                found[value] = device
                pending += [(other, device) for other in links[value]]
            elif found.get(value, device) != device:
                raise UnsupportedError(
                    "connected operators are marked for both devices; put a device_copy between "
                    f"them\n  at {mark.value.span or 'a mark'}"
                )
    return found
