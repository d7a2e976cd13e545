"""The passes that bring any typed module to the form that the others expect."""

from __future__ import annotations

from relayvm.ir.expr import Call, Expr
from relayvm.ir.module import IRModule
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.passes import compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ops.core.operator import Composite


@compiler_pass("ToANormalForm", opt_level=0)
def to_a_normal_form(module: IRModule) -> IRModule:
    """Name every operation with a `let`, and every unknown size with a symbol."""
    return module.map_functions(lambda function: Rewriter().function(to_normal_form(function)))


@compiler_pass("ExpandComposites", opt_level=0)
def expand_composites(module: IRModule) -> IRModule:
    """Replace each operator that is defined by others with those others."""
    return module.map_functions(lambda function: _Expander().function(function))


class _Expander(Rewriter):
    def simplify(self, value: Expr) -> Expr:
        if isinstance(value, Call) and isinstance(value.op, Composite):
            return value.op.expand(self.block, value.args, value.attrs)
        return value
