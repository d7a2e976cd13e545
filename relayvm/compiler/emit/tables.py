"""The tables that all of a program's functions index into."""

from __future__ import annotations

from relayvm.compiler.kernels import KernelLibrary
from relayvm.ir.expr import Constant, GlobalVar, Span
from relayvm.ir.module import IRModule
from relayvm.ir.traversal import post_order
from relayvm.serialize.program import Fault


class Tables:
    def __init__(self, module: IRModule, kernels: KernelLibrary) -> None:
        self.kernels = kernels
        self.functions = {name: number for number, name in enumerate(module.definitions)}
        declared = (c for data in module.data_types.values() for c in data.constructors)
        self.constructors = {(c.belong_to, c.tag): number for number, c in enumerate(declared)}
        self.constants: dict[Constant, int] = {}
        self.faults: dict[Fault, int] = {}
        nodes = (node for function in module.definitions.values() for node in post_order(function))
        self.called = {node.name_hint for node in nodes if isinstance(node, GlobalVar)}

    def constant(self, constant: Constant) -> int:
        return self.constants.setdefault(constant, len(self.constants))

    def fault(self, span: Span | str | None, message: str) -> int:
        return self.faults.setdefault(Fault(str(span or ""), message), len(self.faults))
