"""Blocks: chains of `let` in A-normal form, which is the form that importers and passes work in.

Each step of a block binds one variable to one operation on atoms. Every `?` in its type is given
a symbol there, so that later steps can name that size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeGuard, TypeVar, cast

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.adt import Constructor, Match
from relayvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Span,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.op import Op
from relayvm.ir.relations import binds
from relayvm.ir.types import TensorType, TupleType, Type
from relayvm.sizes import Size, Symbol

_Step = TypeVar("_Step", bound=Expr)

MAX_SIZES_READ = 1024  # From one tensor. Each becomes a symbol and a register.


class Binding(NamedTuple):
    var: Var
    value: Expr


def split_block(block: Expr) -> tuple[list[Binding], Expr]:
    bindings = []
    while isinstance(block, Let):
        bindings.append(Binding(block.var, block.value))
        block = block.body
    return bindings, block


def join_block(bindings: Sequence[Binding], result: Expr) -> Expr:
    for var, value in reversed(bindings):
        result = Let(var, value, result, value.span)
    return result


def tail_step(bindings: Sequence[Binding], result: Expr) -> Binding | None:
    """A block's last step, if its value is the block's."""
    return bindings[-1] if bindings and bindings[-1].var is result else None


def is_function_call(value: Expr) -> TypeGuard[Call]:
    """Whether it calls a global or a closure, and not an operator, a constructor or a group."""
    return isinstance(value, Call) and not isinstance(value.op, Op | Constructor | Function)


def is_atom(expr: Expr) -> bool:
    return isinstance(expr, Var | Constant | GlobalVar | Constructor | Op)


def is_primitive(expr: Expr) -> bool:
    """Whether `expr` is a group of operators that runs as one kernel."""
    return isinstance(expr, Function) and expr.attrs.get("Primitive") == 1


def operand_count(expr: Expr) -> int:
    """How many of a step's children are operands. The rest are blocks of their own."""
    if isinstance(expr, If | Match):
        return 1
    return 0 if isinstance(expr, Function) else len(expr.children())


def map_blocks(step: _Step, change: Callable[[Expr], Expr]) -> _Step:
    """A step, or a function, with each of its own blocks passed through `change`."""
    children, count = step.children(), operand_count(step)
    if count == len(children):
        return step
    return cast(_Step, step.with_children([*children[:count], *map(change, children[count:])]))


def flatten(operands: Iterable[Expr]) -> list[Expr]:
    """An operator's operands with its tuples opened, which stay written out in the call."""
    return [atom for x in operands for atom in (x.fields if isinstance(x, Tuple) else [x])]


def with_symbols(type_: Type) -> Type:
    """`type_` with a new symbol for each `?` that a variable of that type can bind."""
    if isinstance(type_, TensorType) and None in type_.shape:
        shape = [Symbol("n") if dim is None else dim for dim in type_.shape]
        return TensorType(shape, type_.dtype, type_.values)
    if isinstance(type_, TupleType):
        return TupleType([with_symbols(field) for field in type_.fields])
    return type_


class BlockBuilder:
    """Collects the steps of one block."""

    def __init__(self, outer: BlockBuilder | None = None) -> None:
        self.bindings: list[Binding] = []
        self.span: Span | None = outer.span if outer else None  # Given to calls that have none.
        self.symbols: set[Symbol] = set(outer.symbols) if outer else set()  # Those in scope.
        self._definitions: dict[Expr, Expr] = outer._definitions if outer else {}

    def definition(self, atom: Expr) -> Expr:
        """What a variable of this block or an outer one is bound to, or else the atom itself."""
        return self._definitions.get(atom, atom)

    def bind(self, var: Var, value: Expr) -> Var:
        """Add a step whose operands are atoms already."""
        self.bindings.append(Binding(var, value))
        self.symbols.update(binds(var.checked_type))
        self._definitions[var] = value
        return var

    def read_sizes(self, expr: Expr, name: str = "s", *, signed: bool = True) -> tuple[Size, ...]:
        """The elements of a short integer tensor as sizes, read at run time if need be.

        Without `signed`, a negative element fails the run.
        """
        atom = self.emit(expr)
        type_ = atom.tensor_type
        if type_.values is not None:
            return type_.values
        count = sizes.product(type_.sizes)
        if type_.dtype in dtypes.FLOATS or not isinstance(count, int):
            raise TypeCheckError(f"sizes must be integers of a known number, but got {type_}")
        if count > MAX_SIZES_READ:
            raise TypeCheckError(f"can take at most {MAX_SIZES_READ} sizes from {type_}")
        values = tuple(Symbol(name, signed=signed) for _ in range(count))
        self.bind(Var(name, TensorType(type_.shape, type_.dtype, values), self.span), atom)
        return values

    def emit(self, expr: Expr, name: str = "") -> Expr:
        """Add the steps of a small nest of operations, and return the atom for its value."""
        return self._emit(expr, name, {})

    def emit_operands(self, expr: Expr) -> Expr:
        """Add the steps for `expr`'s operands, and return `expr` on their atoms."""
        return self._with_atoms(expr, {})

    def _emit(self, expr: Expr, name: str, done: dict[Expr, Expr]) -> Expr:
        if not is_atom(expr) and expr not in done:
            done[expr] = self.step(self._with_atoms(expr, done), name)
        return done.get(expr, expr)

    def step(self, value: Expr, name: str) -> Expr:
        """Bind an operation on atoms to a new variable. Subclasses may simplify it instead."""
        return self.bind(Var(name, with_symbols(value.checked_type), value.span), value)

    def _with_atoms(self, expr: Expr, done: dict[Expr, Expr]) -> Expr:
        children, count = expr.children(), operand_count(expr)
        if isinstance(expr, Call) and isinstance(expr.op, Op):
            args = tuple(self._operator_operand(arg, done) for arg in expr.args)
            if args == expr.args and (expr.span or not self.span):
                return expr
            return Call(expr.op, args, expr.attrs, span=expr.span or self.span)
        atoms = tuple(x if is_primitive(x) else self._emit(x, "", done) for x in children[:count])
        return expr if atoms == children[:count] else expr.with_children(atoms + children[count:])

    def _operator_operand(self, operand: Expr, done: dict[Expr, Expr]) -> Expr:
        type_ = operand.checked_type
        if not isinstance(type_, TupleType):
            return self._emit(operand, "", done)
        if not isinstance(operand, Tuple):
            whole = self._emit(operand, "", done)
            operand = Tuple([TupleGetItem(whole, index) for index in range(len(type_.fields))])
        return self._with_atoms(operand, done)

    def finish(self, result: Expr) -> Expr:
        return join_block(self.bindings, self.emit(result))
