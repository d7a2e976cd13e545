"""Writing out the rule for half precision, so that later passes see only float32 and casts."""

from __future__ import annotations

from relayvm.compiler.analysis.groups import is_one_kernel
from relayvm.ir import halves
from relayvm.ir.adt import Clause, Match, Pattern, PatternTuple, PatternVar
from relayvm.ir.blocks import BlockBuilder, is_atom, is_primitive, split_block, tail_step
from relayvm.ir.expr import Call, Expr, Function, If, Tuple, TupleGetItem, Var
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.passes import compiler_pass
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType, TupleType, Type


@compiler_pass("WidenHalves", opt_level=0)
def widen_halves(module: IRModule) -> IRModule:
    """Compute in float32, and round to half precision only where the program can see the type."""

    def change(function: Function) -> Function:
        is_needed = any(map(_is_call_on_halves, post_order(function)))
        return _Widener().function(function) if is_needed else function

    return module.map_functions(change)


class _Widener:
    def __init__(self) -> None:
        self._wide: dict[Expr, Var] = {}  # For each variable whose value has not been rounded.

    def function(self, function: Function) -> Function:
        block, result = self._steps(function.body, is_returned=True)
        body = block.finish(halves.converted(result, function.body.checked_type))
        return function.with_children([body])

    def _steps(self, body: Expr, is_returned: bool) -> tuple[BlockBuilder, Expr]:
        """A block's steps, to which more may be added, and its result."""
        bindings, result = split_block(body)
        block, tail = BlockBuilder(), tail_step(bindings, result) if is_returned else None
        for var, value in bindings:
            block.span = value.span
            new = block.emit_operands(self._step(value, tail is not None and var is tail.var))
            block.bind(self._holder(var, new.checked_type), new)
        return block, self._operand(result)

    def _holder(self, var: Var, type_: Type) -> Var:
        """The variable for a value of `var`'s that now has the dtypes of `type_`."""
        if halves.dtypes_in(type_) == halves.dtypes_in(var.checked_type):
            return var
        self._wide[var] = Var(var.name_hint, _with_dtypes(var.checked_type, type_), var.span)
        return self._wide[var]

    def _operand(self, operand: Expr) -> Expr:
        if isinstance(operand, Tuple):
            return operand.with_children(list(map(self._operand, operand.fields)))
        return self._wide.get(operand, operand)

    def _step(self, value: Expr, is_tail: bool) -> Expr:
        if is_atom(value):
            return self._operand(value)
        if isinstance(value, Function):
            return self.function(value)
        if isinstance(value, If | Match):
            return self._branch(value, is_tail)
        operands = list(map(self._operand, value.children()))
        if isinstance(value, Call) and isinstance(value.op, Op):
            return halves.in_float32(value, operands) if halves.involves_halves(value) else value
        if isinstance(value, Call) and isinstance(value.op, Function) and is_primitive(value.op):
            return Call(self._group(value.op, operands[1:]), operands[1:], span=value.span)
        if not isinstance(value, Tuple | TupleGetItem):
            stated = [child.checked_type for child in value.children()]
            operands = list(map(halves.converted, operands, stated))
        return value.with_children(operands)

    def _branch(self, value: If | Match, is_tail: bool) -> Expr:
        """In tail position each arm rounds for itself, so that a loop's call stays a tail call."""
        subject, *bodies = value.children()
        subject, type_ = self._operand(subject), value.checked_type
        clauses = value.clauses if isinstance(value, Match) else ()
        patterns = [self._pattern(clause.lhs, subject.checked_type) for clause in clauses]
        arms = [self._steps(body, is_returned=is_tail) for body in bodies]
        found = [halves.dtypes_in(result.checked_type) for _, result in arms]
        if not is_tail and any(each != halves.dtypes_in(type_) for each in found):
            type_ = halves.widened_type(type_)
        bodies = [block.finish(halves.converted(result, type_)) for block, result in arms]
        if isinstance(value, If):
            return value.with_children([subject, *bodies])
        return Match(subject, list(map(Clause, patterns, bodies)), value.complete, value.span)

    def _pattern(self, pattern: Pattern, type_: Type) -> Pattern:
        """A tensor or a tuple may be matched unrounded. A data value's fields are stored."""
        if isinstance(pattern, PatternVar):
            return PatternVar(self._holder(pattern.var, type_))
        if isinstance(pattern, PatternTuple):
            return PatternTuple(list(map(self._pattern, pattern.patterns, type_.parts())))
        return pattern

    def _group(self, group: Function, args: list[Expr]) -> Function:
        """Operators that were fused already round no more than they would apart."""
        params = [self._holder(p, x.checked_type) for p, x in zip(group.params, args, strict=True)]
        block, result = self._steps(group.body, is_returned=False)
        body = block.finish(result)
        wide = Function(params, body, attrs=group.attrs, span=group.span)
        return wide if is_one_kernel(wide) else Function(params, body, span=group.span)


def _is_call_on_halves(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.op, Op) and halves.involves_halves(node)


def _with_dtypes(type_: Type, like: Type) -> Type:
    if isinstance(type_, TupleType):
        return TupleType(list(map(_with_dtypes, type_.fields, like.parts())))
    is_changed = halves.dtypes_in(type_) != halves.dtypes_in(like)
    return TensorType(type_.shape, like.dtype) if is_changed else type_  # type: ignore[attr-defined]
