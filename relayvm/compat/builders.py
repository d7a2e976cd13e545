"""Conveniences for writing Relay programs in Python."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from relayvm.errors import InputError, TypeCheckError
from relayvm.ir.expr import Expr, Function, If, Let, Span, Tuple, TupleGetItem, Var
from relayvm.ir.types import (
    Dim,
    IncompleteTensor,
    IncompleteType,
    TensorType,
    Type,
    scalar_type,
    walk_type,
)


def Any() -> Dim:
    """The size `?`, which is None in a shape."""
    return None


def is_dynamic(type_: Type) -> bool:
    """Whether `type_` has a size that is not known until run time."""
    tensors = [part for part in walk_type(type_) if isinstance(part, TensorType)]
    return not all(isinstance(dim, int) for tensor in tensors for dim in tensor.shape)


def pretty_print(obj: object) -> str:
    """A module, an expression or a type as Relay text, without the data of its constants."""
    return str(obj)


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: Iterable[Dim | str] | None = None,
    dtype: str | None = None,
    span: Span | None = None,
) -> Var:
    """A variable of the given type, or of the given shape and dtype, which is float32 by default.

    A dtype given as the type means a scalar. Inference finds whatever is left out.
    """
    if isinstance(type_annotation, str):
        type_annotation = scalar_type(type_annotation)
    if not isinstance(type_annotation, Type | None):
        raise TypeCheckError(f"{type_annotation!r} is not a type; pass a shape as shape=")
    if type_annotation is not None:
        if shape is not None or dtype not in (None, getattr(type_annotation, "dtype", None)):
            raise TypeCheckError(f"give %{name_hint} a type, or a shape and dtype, but not both")
    elif shape is not None:
        type_annotation = TensorType(shape, dtype or "float32")
    elif dtype is not None:
        type_annotation = IncompleteTensor(scalar_type(dtype).dtype)
    return Var(name_hint, type_annotation, span)


class TupleWrapper(Sequence[Expr]):
    """The results of an operator that has several. `astuple()` gives them as one expression."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        return self.tuple_value

    def astext(self) -> str:
        return self.tuple_value.astext()

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: typing.Any) -> typing.Any:
        chosen = range(self.size)[index]
        if isinstance(chosen, range):
            return [self[position] for position in chosen]
        return TupleGetItem(self.tuple_value, chosen)

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value}, {self.size})"


@dataclass
class _Block:
    bindings: list[tuple[Var, Expr]] = field(default_factory=list)
    result: Expr | None = None
    awaiting_else: tuple[Expr, Expr] | None = None  # A condition and its first branch.

    def finish(self) -> Expr:
        if self.result is None:
            missing = "else_scope()" if self.awaiting_else else "ret()"
            raise InputError(f"this scope has no value yet; it needs {missing}")
        result = self.result
        for variable, value in reversed(self.bindings):
            result = Let(variable, value, result)
        return result


class ScopeBuilder:
    """Builds nested `let` and `if` in the order in which they read."""

    def __init__(self) -> None:
        self._blocks = [_Block()]

    def let(self, var: Var | str | tuple[str, Type], value: Expr) -> Var:
        """Bind `value` to a variable, or to a new one with that name, or that name and type."""
        if isinstance(var, str):
            var = Var(var, value.known_type)
        elif not isinstance(var, Var):
            var = Var(*var)
        self._open_block().bindings.append((var, value))
        return var

    @contextmanager
    def if_scope(self, cond: Expr) -> Iterator[None]:
        outer = self._open_block()
        self._blocks.append(_Block())
        yield
        outer.awaiting_else = cond, self._blocks.pop().finish()

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        outer = self._blocks[-1]
        if outer.awaiting_else is None or outer.result is not None:
            raise InputError("else_scope() must follow if_scope()")
        self._blocks.append(_Block())
        yield
        outer.result = If(*outer.awaiting_else, self._blocks.pop().finish())

    def ret(self, value: Expr) -> None:
        self._open_block().result = value

    def type_of(self, expr: Expr) -> Type:
        """The type of `expr`, or one that stands for it until inference."""
        if expr.known_type is not None:
            return expr.known_type
        stand_in = IncompleteType()
        self.let(("unify", stand_in), expr)
        return stand_in

    def get(self) -> Expr:
        if len(self._blocks) > 1:
            raise InputError("get() must come after the `with` blocks of all branches")
        return self._blocks[0].finish()

    def _open_block(self) -> _Block:
        block = self._blocks[-1]
        if block.result is not None:
            raise InputError("this scope has its value already")
        if block.awaiting_else is not None:
            raise InputError("if_scope() must be followed by else_scope()")
        return block


def while_loop(
    cond: Callable[..., Expr],
    loop_vars: Sequence[Expr],
    loop_bodies: Callable[..., Sequence[Expr]],
) -> Expr:
    """A function from the initial values of `loop_vars` to a tuple of their final ones.

    While `cond(*values)` holds, the values become `loop_bodies(*values)`.
    """
    params = [
        Var(x.name_hint, x.type_annotation) if isinstance(x, Var) else Var(f"arg{position}")
        for position, x in enumerate(loop_vars)
    ]
    loop = Var("while_loop")
    body = If(cond(*params), loop(*loop_bodies(*params)), Tuple(params))
    return Let(loop, Function(params, body), loop)
