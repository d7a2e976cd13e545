"""The plan: the program between fusion and bytecode, as immutable data.

It says which kernels run where, what shares memory, and when each value is released. Its passes
decide all of that, so that the emitter only spells it in opcodes, and the debugger only reads it.
"""

from __future__ import annotations

from relayvm.compiler.plan.arenas import assign_arenas
from relayvm.compiler.plan.build import build_plan
from relayvm.compiler.plan.data import Plan
from relayvm.compiler.plan.native import mark_native_loops
from relayvm.compiler.plan.ownership import assign_owners
from relayvm.compiler.plan.placement import place_kernels
from relayvm.compiler.target import Target
from relayvm.ir.module import IRModule


def make_plan(module: IRModule, target: Target, opt_level: int = 3) -> Plan:
    """`module` has been through the pipeline: it is fused, and has no inner functions."""
    plan = build_plan(module)
    plan = assign_arenas(assign_owners(place_kernels(plan) if target.gpu else plan))
    return plan if target.gpu or opt_level < 2 else mark_native_loops(plan)
