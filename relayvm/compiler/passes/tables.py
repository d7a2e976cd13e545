"""Turning a quantised activation, however many steps spell it, into a table of its 256 answers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from relayvm.compiler.analysis.access import access_of
from relayvm.compiler.passes.cleanup import swept
from relayvm.compiler.passes.uses import where_used
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ir.folding import evaluate
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ops.elementwise import add, clip, maximum, minimum, multiply, relu, subtract
from relayvm.ops.qnn.conversions import dequantize, quantize
from relayvm.ops.qnn.products import BYTES
from relayvm.ops.vm.tables import look_up

_CHEAP = (add, subtract, multiply, clip, relu, maximum, minimum, quantize, dequantize)
_MIN_COST = 6  # In cheap steps. Any other step is worth a table by itself.


@compiler_pass("TabulateActivations", opt_level=2)
def tabulate(module: IRModule) -> IRModule:
    """Look up what is quantised from elementwise steps on one tensor of bytes."""
    return swept(where_used(module, [quantize], lambda _: _Tabulator()), module)


class _Function(NamedTuple):
    source: Expr
    table: Constant
    cost: int


class _Tabulator(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._functions: dict[Expr, _Function] = {}

    def rewrite(self, value: Expr) -> Expr:
        if not isinstance(value, Call) or (function := self._function(value)) is None:
            return value
        is_worth_it = value.op is quantize and value.dtype in BYTES and function.cost >= _MIN_COST
        atom = self.block.emit(look_up(function.source, function.table) if is_worth_it else value)
        self._functions[atom] = function._replace(cost=_MIN_COST) if is_worth_it else function
        return atom

    def _function(self, call: Call) -> _Function | None:
        if call.op is dequantize and call.args[0] not in self._functions:
            source = call.args[0]
            if source.dtype in BYTES and not isinstance(source, Constant):
                codes = Constant(np.arange(256).astype(source.dtype))
                self._functions[source] = _Function(source, codes, 0)
        known = [self._functions[x] for x in call.args if x in self._functions]
        if len({each.source for each in known}) != 1:
            return None
        if call.op in (quantize, dequantize):  # A scale that varies is read by axis and by block.
            is_elementwise = all(isinstance(x, Constant) for x in call.args[1:])
        else:
            is_elementwise = access_of(call).is_elementwise
        if not is_elementwise or call.shape != known[0].source.shape:
            return None
        operands = []
        for x in call.args:
            if x in self._functions:
                operands.append(self._functions[x].table)
            elif isinstance(x, Constant) and x.data.size == 1:
                operands.append(Constant(x.data.reshape(())))
            else:
                return None
        table = evaluate(call.with_children(operands))
        if not isinstance(table, Constant) or table.shape != (256,):
            return None
        cost = max(each.cost for each in known) + (1 if call.op in _CHEAP else _MIN_COST)
        return _Function(known[0].source, table, cost)
