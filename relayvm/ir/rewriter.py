"""Rewriting a function in A-normal form, one step at a time."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.adt import Clause, Match
from relayvm.ir.blocks import BlockBuilder, is_atom, is_primitive, split_block, with_symbols
from relayvm.ir.expr import Call, Expr, Fatal, Function, If, Tuple, TupleGetItem, Var
from relayvm.ir.op import Op
from relayvm.ir.relations import binds, size_pairs
from relayvm.ir.types import TensorType, Type, substitute_sizes, without_sizes
from relayvm.sizes import Size, Symbol


class Rewriter:
    """Copies a function through `rewrite`, with new variables and with types inferred afresh.

    A rewrite may replace a step by anything of the same value. If that makes a size known which
    had a symbol of its own, later steps are given the size instead.
    """

    def __init__(self) -> None:
        self.block: BlockBuilder = _Builder(self)
        self._atoms: dict[Expr, Expr] = {}
        self._sizes: dict[Symbol, Size] = {}  # What each symbol in scope in the original is now.

    def rewrite(self, value: Expr) -> Expr:
        """The replacement for a step of the original, on new atoms. It may be a nest of calls."""
        return value

    def simplify(self, value: Expr) -> Expr:
        """Like `rewrite`, but applied to replacements too, until it returns what it was given."""
        return value

    def step(self, value: Expr, name: str) -> Expr:
        """Add a step to the block, and return the atom for its value."""
        if isinstance(value, TupleGetItem):
            whole = self.block.definition(value.tuple_value)
            if isinstance(whole, Tuple):
                return whole.fields[value.index]
        simpler = self.simplify(value)
        if simpler is not value:
            return self.block.emit(simpler, name)
        return BlockBuilder.step(self.block, value, name)

    def known_condition(self, condition: Expr) -> bool | None:
        """Which arm of an `if` to keep, if only one is needed."""
        return None

    def local_function(self, var: Var, function: Function) -> Function:
        return self.function(function)

    def function_type(self, var: Var) -> Type:
        """That of what `local_function` will give."""
        return self._type(var.checked_type)

    def function(self, function: Function) -> Function:
        with self.scope():
            params = [self.declare(param) for param in function.params]
            ret_type = function.ret_type and self._type(function.ret_type)
            body = self._arm(function.body)
        return Function(params, body, ret_type, function.type_params, function.attrs, function.span)

    def inline(self, function: Function, args: Sequence[Expr]) -> Expr:
        """Add the steps of a call to the block, and return the atom for its result."""
        for param, arg in zip(function.params, args, strict=True):
            unknown = Var("", without_sizes(param.checked_type))
            self._atoms[param] = self._as_stated(param, unknown, self.block.emit(arg))
        return self.steps(function.body)

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self.block, self._sizes
        self.block, self._sizes = _Builder(self, self.block), dict(self._sizes)
        try:
            yield
        finally:
            self.block, self._sizes = outer

    def _arm(self, block: Expr) -> Expr:
        with self.scope():
            try:
                return self.block.finish(self.steps(block))
            except TypeCheckError as error:
                # Sizes that have become known show that this block fails, but it may never run.
                return BlockBuilder().finish(Fatal(str(error), self._type(block.checked_type)))

    def steps(self, block: Expr) -> Expr:
        bindings, result = split_block(block)
        for var, value in bindings:
            self.block.span = value.span or var.span
            if isinstance(value, Function):
                self._atoms[var] = new = Var(var.name_hint, self.function_type(var), var.span)
                self.block.bind(new, self.local_function(var, value))
            elif _follows_from_operands(value):
                self._atoms[var] = self._as_stated(
                    var, value, self._rewritten(value, var.name_hint)
                )
            else:
                new_value = self._on_new_operands(value)
                self.block.bind(self.declare(var), new_value)
        return self.operand(result)

    def _rewritten(self, value: Expr, name: str) -> Expr:
        if (
            isinstance(value, If)
            and (holds := self.known_condition(self.operand(value.cond))) is not None
        ):
            outer, self._sizes = self._sizes, dict(self._sizes)
            result = self.steps(value.true_branch if holds else value.false_branch)
            self._sizes = outer
            return result
        new = self.block.emit_operands(self._on_new_operands(value))
        return self.block.emit(new if is_atom(new) else self.rewrite(new), name)

    def _on_new_operands(self, value: Expr) -> Expr:
        match value:
            case If():
                arms = self._arm(value.true_branch), self._arm(value.false_branch)
                return If(self.operand(value.cond), *arms, value.span)
            case Match():
                clauses = list(map(self._clause, value.clauses))
                return Match(self.operand(value.data), clauses, value.complete, value.span)
            case Call():
                args = list(map(self.operand, value.args))
                if isinstance(value.op, Op):
                    attrs = value.op.attrs_at(value, self._sizes, args)
                else:
                    attrs = value.attrs.substitute(self._sizes)
                type_args = list(map(self._type, value.type_args))
                return Call(self.operand(value.op), args, attrs, type_args, value.span)
            case Fatal():
                return Fatal(value.message, self._type(value.checked_type), value.span)
        if is_atom(value):
            return self.operand(value)
        return value.with_children(list(map(self.operand, value.children())))

    def _clause(self, clause: Clause) -> Clause:
        with self.scope():
            return Clause(clause.lhs.map_variables(self.declare), self._arm(clause.rhs))

    def operand(self, operand: Expr) -> Expr:
        """What an operand of the original has become."""
        if isinstance(operand, Function) and is_primitive(operand):
            copier = Rewriter()
            copier._sizes = self._sizes
            return copier.function(operand)
        if isinstance(operand, Tuple):
            return Tuple(list(map(self.operand, operand.fields)), operand.span)
        return self._atoms.get(operand, operand)

    def _type(self, type_: Type) -> Type:
        return substitute_sizes(type_, self._sizes)

    def declare(self, var: Var) -> Var:
        """A new variable of the same type, which binds what the old one did and each `?`."""
        for symbol in binds(var.checked_type):
            if symbol not in self._sizes:
                is_taken = symbol in self.block.symbols
                self._sizes[symbol] = (
                    Symbol(symbol.name, signed=symbol.signed) if is_taken else symbol
                )
        new = Var(var.name_hint, with_symbols(self._type(var.checked_type)), var.span)
        self.block.symbols.update(binds(new.checked_type))
        self._atoms[var] = new
        return new

    def _as_stated(self, var: Var, value: Expr, result: Expr) -> Expr:
        """`result`, with a step that binds or checks whatever more `var` says than is known."""
        stated, is_known = var.checked_type, True
        values = (isinstance(stated, TensorType) and stated.values) or ()
        before, now = (
            size_pairs(stated, value.checked_type),
            size_pairs(stated, result.checked_type),
        )
        for (size, inferred), (_, found) in zip(before, now, strict=True):
            if size is None or size == inferred:
                continue
            if not isinstance(size, Symbol) or size in self._sizes:
                is_known &= sizes.substitute(size, self._sizes) == found
            elif found is None or (
                not size.signed and size in values and not sizes.prove(found >= 0)
            ):
                is_known = False
            else:
                self._sizes[size] = found
        return result if is_known else self.block.bind(self.declare(var), result)


class _Builder(BlockBuilder):
    def __init__(self, rewriter: Rewriter, outer: BlockBuilder | None = None) -> None:
        super().__init__(outer)
        # A cycle would keep each pass's weights until the paused collector ran.
        self._rewriter: Rewriter = weakref.proxy(rewriter)

    def step(self, value: Expr, name: str) -> Expr:
        return self._rewriter.step(value, name)


def _follows_from_operands(value: Expr) -> bool:
    """Whether the type is inferred again. Others stay, as narrowing a reference changes it."""
    if isinstance(value, Call):
        return isinstance(value.op, Op) or is_primitive(value.op)
    return is_atom(value) or isinstance(value, Tuple | TupleGetItem | If)
