"""The passes that bring any typed module to the form that the others expect."""

from __future__ import annotations

from typing import TypeGuard, cast

from relayvm.compiler.analysis.groups import is_one_kernel
from relayvm.ir.blocks import is_primitive
from relayvm.ir.expr import Call, Expr, Function
from relayvm.ir.module import IRModule
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.passes import compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order, transform
from relayvm.ops.core.operator import Composite


@compiler_pass("ToANormalForm", opt_level=1, is_mandatory=True)
def to_a_normal_form(module: IRModule) -> IRModule:
    """Name every operation with a `let`, and every unknown size with a symbol."""
    return module.map_functions(
        lambda function: Rewriter().function(to_normal_form(_without_false_groups(function)))
    )


def _without_false_groups(function: Function) -> Function:
    """Text can mark any function `Primitive`. Only a kernel that is called in place stays so."""
    nodes = list(post_order(function))
    if not any(map(is_primitive, nodes)):
        return function
    values = {function}.union(*(n.args if isinstance(n, Call) else n.children() for n in nodes))

    def is_false(node: Expr) -> TypeGuard[Function]:
        if not (isinstance(node, Function) and is_primitive(node)):
            return False
        return node in values or not is_one_kernel(node)

    def change(node: Expr) -> Expr:
        if not is_false(node):
            return node
        attrs = {key: value for key, value in node.attrs.items() if key != "Primitive"}
        return Function(node.params, node.body, node.ret_type, node.type_params, attrs, node.span)

    return cast(Function, transform(function, change))


@compiler_pass("ExpandComposites", opt_level=0)
def expand_composites(module: IRModule) -> IRModule:
    """Replace each operator that is defined by others with those others."""
    return module.map_functions(lambda function: _Expander().function(function))


class _Expander(Rewriter):
    def simplify(self, value: Expr) -> Expr:
        if isinstance(value, Call) and isinstance(value.op, Composite):
            return value.op.expand(self.block, value.args, value.attrs)
        return value
