"""Which device runs each kernel, when the target has a GPU.

Where a value is, on the other hand, is known only at run time: `device_copy` moves it if it has to.
So calls, data types and closures need no devices in their types.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from relayvm import sizes
from relayvm.compiler.analysis.canonical import CanonicalGroup, compose
from relayvm.compiler.plan.data import Block, Item, Launch, Operation, Plan, Region, Step, View
from relayvm.errors import UnsupportedError
from relayvm.ir.expr import Call, Expr
from relayvm.kernel.nest import Filled
from relayvm.ops.core.patterns import Scatter
from relayvm.ops.devices import DEVICES, MARKS
from relayvm.serialize.program import GPU, HOST

_MAX_HOST_ELEMENTS = 16
_MAX_GPU_ARGUMENTS = 200  # Inputs and sizes. With a kernel's outputs, they must fit in 4 KB.


def place_kernels(plan: Plan) -> Plan:
    """Put each kernel on the GPU, unless it is better off, or marked, on the host."""
    best_device = cache(_best_device)

    def change(block: Block) -> Block:
        marked = _marked(list(block.steps()))

        def placed(launch: Launch) -> Launch:
            is_too_wide = len(launch.inputs) + len(launch.instance.sizes) > _MAX_GPU_ARGUMENTS
            is_on_host = is_too_wide or HOST in map(marked.get, launch.outputs)
            is_on_gpu = any(x.rank and marked.get(x) == GPU for x in launch.outputs)
            device = HOST if is_on_host else best_device(launch.instance.group, is_on_gpu)
            tensors = tuple(x for x in dict.fromkeys(launch.inputs) if x.rank)
            return replace(launch, device=device, copies=tensors)

        def with_devices(item: Item) -> Item:
            if isinstance(item, Region):
                steps = (placed(step) if isinstance(step, Launch) else step for step in item.steps)
                return replace(item, steps=tuple(steps))
            if isinstance(item, Operation) and (devices := _named_devices(item)):
                return replace(item, device=devices[-1])
            return item

        return replace(block, items=tuple(map(with_devices, block.items)))

    return plan.map_blocks(change)


def _best_device(group: CanonicalGroup, is_marked: bool) -> int:
    """The GPU, but for unmarked work on a few scalars, and for nests that only the CPU can run."""
    inputs, results = compose(group)
    is_tiny = all(sizes.prove(result.size <= _MAX_HOST_ELEMENTS) for result in results)
    is_scalar_work = is_tiny and not is_marked and not any(buffer.shape for buffer in inputs)
    is_serial = any(isinstance(result, Filled) and _is_serial(result) for result in results)
    return HOST if is_scalar_work or is_serial else GPU


def _is_serial(result: Filled) -> bool:
    """A scatter into a single value has no tensor to start as."""
    return result.pattern is None or (isinstance(result.pattern, Scatter) and result.base is None)


def _named_devices(step: Step) -> list[int]:
    """For a mark, the device of its operand, and then that of its result if it names one."""
    if not (isinstance(mark := step.value, Call) and mark.op in MARKS):
        return []
    names = ("virtual_device", "src_virtual_device", "dst_virtual_device")
    return [DEVICES.index(mark.attrs[name]) for name in names if name in mark.attrs]


def _marked(steps: Sequence[Step]) -> dict[Expr, int]:
    """As in TVM, a mark holds for all operators that are connected without a mark between them."""
    marks = list(filter(_named_devices, steps))
    if not marks:
        return {}
    links: dict[Expr, list[Expr]] = {m.outputs[0]: [] for m in marks if _named_devices(m)[1:]}
    for step in steps:
        if isinstance(step, Launch | View) and step.outputs:
            first, *others = step.outputs
            links |= {var: [] for var in step.outputs}
            for other in (*others, *(x for x in step.inputs if x in links and x.rank)):
                links[first].append(other)
                links[other].append(first)

    found: dict[Expr, int] = {}
    for mark in marks:
        ends = mark.value.children()[0], mark.outputs[0]
        pending = list(zip(ends, _named_devices(mark), strict=False))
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
