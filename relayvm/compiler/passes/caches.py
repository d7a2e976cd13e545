"""Keeping a cache of keys and values in float16, where `precision` allows that."""

from __future__ import annotations

from relayvm.compiler.passes.cleanup import swept
from relayvm.compiler.passes.simplify import producer
from relayvm.ir.adt import (
    Clause,
    Constructor,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    TypeData,
)
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Constant, Expr, Tuple, Var
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType, Type
from relayvm.ops.elementwise import cast
from relayvm.ops.indexing import take
from relayvm.ops.nn.padding import pad
from relayvm.ops.shape import concatenate
from relayvm.ops.vm.sequences import extend
from relayvm.ops.vm.stores import CACHE


@compiler_pass("HalveCaches", opt_level=0)
def halve_caches(module: IRModule) -> IRModule:
    """The float32 fields of the data type `Cache` become float16, and readers widen them."""
    if (data := module.data_types.get(CACHE)) is None:
        return module
    halved: dict[Expr, Constructor] = {
        c: Constructor(c.name_hint, list(map(_halved, c.inputs)), c.belong_to)
        for c in data.constructors
    }
    nodes = (node for function in module.definitions.values() for node in post_order(function))
    operands = (x.args if isinstance(x, Call) else x.children() for x in nodes)
    if any(operand in halved for each in operands for operand in each):
        return module  # A constructor that is passed as a function must keep its type.
    module = module.with_functions(module.definitions)
    module.data_types[CACHE] = TypeData(data.header, data.type_vars, list(halved.values()))
    result = module.map_functions(lambda function: _Halver(halved).function(function))
    return swept(result, module)


def _halved(type_: Type) -> Type:
    is_wide = isinstance(type_, TensorType) and type_.dtype == "float32" and type_.rank
    return TensorType(type_.shape, "float16") if is_wide else type_  # type: ignore[attr-defined]


def _moves_rows(call: Call) -> bool:
    """Whether it only rearranges its first operand, as when sequences join a batch."""
    if call.op is pad:
        return isinstance(fill := call.args[1], Constant) and not fill.data.any()
    return call.op in (take, concatenate)


class _Halver(Rewriter):
    def __init__(self, halved: dict[Expr, Constructor]) -> None:
        super().__init__()
        self._halved = halved
        self._fields: dict[Expr, Expr] = {}  # For each pattern's variable, its float16 self.

    def _clause(self, clause: Clause) -> Clause:
        return super()._clause(Clause(self._pattern(clause.lhs), clause.rhs))

    def _pattern(self, pattern: Pattern) -> Pattern:
        if isinstance(pattern, PatternTuple):
            return PatternTuple(list(map(self._pattern, pattern.patterns)))
        if not isinstance(pattern, PatternConstructor):
            return pattern
        constructor = self._halved.get(pattern.constructor, pattern.constructor)
        parts = list(map(self._pattern, pattern.patterns))
        for at, (part, was) in enumerate(zip(parts, pattern.constructor.inputs, strict=True)):
            if isinstance(part, PatternVar) and was != constructor.inputs[at]:
                self._fields[part.var] = half = Var(
                    part.var.name_hint, _halved(part.var.checked_type)
                )
                parts[at] = PatternVar(half)
        return PatternConstructor(constructor, parts)

    def operand(self, operand: Expr) -> Expr:
        if operand in self._fields:
            return self.block.emit(cast(super().operand(self._fields[operand]), "float32"))
        return super().operand(operand)

    def _on_new_operands(self, value: Expr) -> Expr:
        if not (isinstance(value, Call) and (constructor := self._halved.get(value.op))):
            return super()._on_new_operands(value)
        args = [
            self._rounded(arg) if was != now else arg
            for arg, was, now in zip(
                map(self.operand, value.args),
                value.op.checked_type.parts(),
                constructor.inputs,
                strict=False,
            )
        ]
        return Call(constructor, args, None, list(map(self._type, value.type_args)), value.span)

    def rewrite(self, value: Expr) -> Expr:
        if isinstance(value, Call) and value.op is extend and (stack := self._half(value.args[0])):
            return cast(value.with_children([stack, self._rounded(value.args[1])]), value.dtype)
        if isinstance(value, Call) and _moves_rows(value):
            moved, *others = value.args
            halves = [half for x in flatten([moved]) if (half := self._half(x))]
            if len(halves) == len(flatten([moved])):
                narrow = Tuple(halves) if isinstance(moved, Tuple) else halves[0]
                return cast(value.with_children([narrow, *others]), value.dtype)
        return value

    def _half(self, atom: Expr) -> Expr | None:
        """The float16 tensor that `atom` only widens."""
        widened = producer(self.block, atom, cast)
        is_half = widened and (widened.args[0].dtype, atom.dtype) == ("float16", "float32")
        return widened.args[0] if widened and is_half else None

    def _rounded(self, atom: Expr) -> Expr:
        return self._half(atom) or self.block.emit(cast(atom, "float16"))
