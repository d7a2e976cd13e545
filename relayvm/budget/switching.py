"""Giving every function a last input, which says what format each layer is to run in."""

from __future__ import annotations

from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Var
from relayvm.ir.module import IRModule
from relayvm.ir.traversal import transform
from relayvm.ir.types import TensorType


def with_switch(module: IRModule) -> IRModule:
    def change(function: Function) -> Function:
        switch = Var("formats of the layers", TensorType((None,), "int32"))
        closures: dict[Expr, GlobalVar] = {}

        def passed_on(node: Expr) -> Expr:
            if isinstance(node, GlobalVar):
                # Where it is only a value, its type must stay as it was.
                callee, renewed = module[node.name_hint], GlobalVar(node.name_hint)
                params = [
                    Var(param.name_hint, None if callee.type_params else param.checked_type)
                    for param in callee.params
                ]
                closures[closure := Function(params, Call(renewed, [*params, switch]))] = renewed
                return closure
            if isinstance(node, Call) and node.op in closures:
                args = [*node.args, switch]
                return Call(closures[node.op], args, node.attrs, node.type_args, node.span)
            return node

        params, body = [*function.params, switch], transform(function.body, passed_on)
        return Function(params, body, function.ret_type, function.type_params, function.attrs)

    return module.map_functions(change)
