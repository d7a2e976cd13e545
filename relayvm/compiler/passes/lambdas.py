"""Lambda lifting: every inner function becomes a global that is passed what it captures.

A call of a known function, such as a loop, then needs no closure. Where a function is used as a
value, what remains is `fn (args, Closure=1) { @lifted(captures, args) }`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from relayvm.ir.adt import Constructor
from relayvm.ir.blocks import BlockBuilder, is_atom, is_primitive, operand_count, split_block
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Span, Var
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.relations import binds, choose_types
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import binders, free_vars, mentioned_symbols
from relayvm.ir.types import FuncType, TensorType, Type, TypeVar, type_symbols
from relayvm.ops.creation import from_sizes
from relayvm.sizes import Symbol


@compiler_pass("LambdaLift", opt_level=1, is_mandatory=True)
def lift_lambdas(module: IRModule) -> IRModule:
    """Lifted functions have the attribute `Lifted`, and are not entry points."""
    lifter = _Lifter(module)
    for name, function in module.definitions.items():
        lifter.functions[name] = lifter.function(function, set())
    # Captured variables are now bound in several functions, so give each its own.
    return module.with_functions({n: Rewriter().function(f) for n, f in lifter.functions.items()})


@dataclass(frozen=True)
class _Lifted:
    target: GlobalVar
    symbols: tuple[Symbol, ...]
    captures: tuple[Var, ...]
    outer_types: tuple[TypeVar, ...]  # The type parameters of the functions around it.

    def call(
        self, args: tuple[Expr, ...], type_args: Sequence[Type], span: Span | None = None
    ) -> Expr:
        given = [*(from_sizes([symbol]) for symbol in self.symbols), *self.captures, *args]
        return Call(self.target, given, None, [*self.outer_types, *type_args], span)


class _Lifter:
    def __init__(self, module: IRModule) -> None:
        self.functions = dict(module.definitions)
        self._lifted: dict[Expr, _Lifted] = {}
        self._type_params: tuple[TypeVar, ...] = ()

    def function(self, function: Function, symbols: set[Symbol]) -> Function:
        outer, self._type_params = self._type_params, function.type_params
        body = self._block(function.body, symbols, function.params)
        self._type_params = outer
        return function.with_children([body])

    def _block(self, block: Expr, symbols: set[Symbol], bound: tuple[Var, ...]) -> Expr:
        builder = BlockBuilder()
        builder.symbols = symbols | {symbol for var in bound for symbol in binds(var.checked_type)}
        bindings, result = split_block(block)
        for var, value in bindings:
            if isinstance(value, Function) and not (
                is_primitive(value) or value.attrs.get("Closure")
            ):
                self._lift(var, value, builder.symbols)
            else:
                builder.bind(var, builder.emit_operands(self._step(value, builder)))
        return builder.finish(self._value(result, builder))

    def _step(self, value: Expr, builder: BlockBuilder) -> Expr:
        if is_atom(value):
            return self._value(value, builder)
        if isinstance(value, Call) and value.op in value.children():
            args = tuple(self._value(arg, builder) for arg in value.args)
            lifted = self._lifted.get(value.op)
            return (
                lifted.call(args, _type_args(value), value.span)
                if lifted
                else value.with_children([value.op, *args])
            )
        children, count = value.children(), operand_count(value)
        clauses = getattr(value, "clauses", None)
        bound = [tuple(c.lhs.variables()) for c in clauses] if clauses else [binders(value)] * 2
        operands = [self._value(child, builder) for child in children[:count]]
        arms = [
            self._block(arm, builder.symbols, own)
            for arm, own in zip(children[count:], bound, strict=False)
        ]
        return value.with_children([*operands, *arms])

    def _lift(self, var: Var, function: Function, in_scope: set[Symbol]) -> None:
        symbols = mentioned_symbols(function) | type_symbols(function.checked_type)
        captures: dict[Var, None] = {}
        for free in free_vars(function):
            if known := self._lifted.get(free):
                symbols.update(known.symbols)
                captures.update(dict.fromkeys(known.captures))
            elif free is not var:
                captures[free] = None
        ordered = tuple(sorted(symbols & in_scope, key=lambda symbol: symbol.order))
        sized = [Var(symbol.name, TensorType((), "int64", [symbol])) for symbol in ordered]
        params = [*sized, *captures, *function.params]

        hint = var.name_hint or "lambda"
        name = next(n for i in itertools.count() if (n := f"{hint}{i or ''}") not in self.functions)
        type_ = function.checked_type
        assert isinstance(type_, FuncType)
        type_params = (*self._type_params, *type_.type_params)
        lifted_type = FuncType([p.checked_type for p in params], type_.ret_type, type_params)
        target = GlobalVar(name, lifted_type)
        self._lifted[var] = _Lifted(target, ordered, tuple(captures), self._type_params)
        self.functions[name] = function  # Holds the name while the body is lifted.
        whole = Function(
            params, function.body, type_.ret_type, type_params, {"Lifted": 1}, function.span
        )
        self.functions[name] = self.function(whole, set())

    def _value(self, atom: Expr, builder: BlockBuilder) -> Expr:
        """An operand, with a closure made for it if it is a lifted function or a constructor."""
        if atom not in self._lifted and not isinstance(atom, Constructor):
            return atom
        type_ = atom.checked_type
        assert isinstance(type_, FuncType)
        params = tuple(Var("", arg) for arg in type_.arg_types)
        if isinstance(atom, Constructor):
            body = BlockBuilder().finish(Call(atom, params, type_args=type_.type_params))
            var = Var(atom.name_hint, type_)
            self._lift(
                var, Function(params, body, type_.ret_type, type_.type_params), builder.symbols
            )
            return self._value(var, builder)
        call = self._lifted[atom].call(params, type_args=type_.type_params)
        body = BlockBuilder().finish(builder.emit_operands(call))
        return builder.emit(
            Function(params, body, type_.ret_type, type_.type_params, {"Closure": 1})
        )


def _type_args(call: Call) -> Sequence[Type]:
    callee = call.op.checked_type
    assert isinstance(callee, FuncType)
    if call.type_args:
        return call.type_args
    chosen = choose_types(callee, [arg.checked_type for arg in call.args])
    return [chosen[parameter] for parameter in callee.type_params]
