"""The tables that all of a program's functions index into."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from relayvm.compiler.kernels.lowering import LoweredGroups
from relayvm.compiler.kernels.native_loops import NativeLoop
from relayvm.ir.expr import Constant, Span
from relayvm.ir.module import IRModule
from relayvm.serialize.program import Fault


class Tables:
    def __init__(
        self,
        module: IRModule,
        groups: LoweredGroups,
        loops: Mapping[str, NativeLoop],
        kernels: Mapping[Hashable, int],
        constants: dict[Constant, int],
    ) -> None:
        """Constants are added to `constants`, which all of a file's variants share."""
        self.groups, self.loops, self.kernels, self._constants = groups, loops, kernels, constants
        self.functions = {name: number for number, name in enumerate(module.definitions)}
        declared = (c for data in module.data_types.values() for c in data.constructors)
        self.constructors = {(c.belong_to, c.tag): number for number, c in enumerate(declared)}
        self.faults: dict[Fault, int] = {}

    def constant(self, constant: Constant) -> int:
        return self._constants.setdefault(constant, len(self._constants))

    def fault(self, span: Span | str | None, message: str) -> int:
        return self.faults.setdefault(Fault(str(span or ""), message), len(self.faults))
