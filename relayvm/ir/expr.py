"""Relay's expressions.

A node is immutable, and is its own identity: one node used twice is one computation. A node whose
parts are typed is typed as it is built, so a mistake is reported where it is made.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm._floats import default_floats
from relayvm.errors import TypeCheckError
from relayvm.ir import relations
from relayvm.ir.attrs import Attrs
from relayvm.ir.display import Displayed
from relayvm.ir.types import (
    MAX_VALUES,
    UNIT,
    FuncType,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeVar,
    exact_key,
    scalar_type,
    walk_type,
    without_values,
)
from relayvm.sizes import Size


@dataclass(frozen=True)
class Span:
    """Where a node came from: a node of a foreign graph, or a place in a file."""

    source_name: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        if self.line:
            return f"{self.source_name}:{self.line}:{self.column}"
        return f'node "{self.source_name}"'


class Expr(Displayed):
    """The base of all expressions."""

    span: Span | None = None
    known_type: Type | None = None  # None until inference has found what is not annotated.
    noted_type: Type | None = None  # From `InferTypeLocal`, which leaves the parts untyped.

    __array_ufunc__ = None  # Makes NumPy's numbers defer to the operators below.

    def children(self) -> tuple[Expr, ...]:
        """The subexpressions in the order they run, without the variables that this node binds."""
        return ()

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return self

    def _infer(self, *children: Type) -> Type | None:
        """This node's type, given its children's."""
        return None

    def _finish(self, span: Span | None) -> None:
        self.span = span
        children = self.children()
        for child in children:
            if not isinstance(child, Expr):
                raise TypeCheckError(f"expected a Relay expression, but got {type(child).__name__}")
        types = [child.known_type for child in children if child.known_type is not None]
        try:
            self.known_type = self._infer(*types) if len(types) == len(children) else None
        except TypeCheckError as error:
            raise TypeCheckError(f"{error}\n  at {span}" if span else str(error)) from None

    @property
    def checked_type(self) -> Type:
        if (type_ := self.known_type or self.noted_type) is None:
            raise TypeCheckError("this expression has no type yet; annotate it or run InferType")
        return type_

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(self.checked_type, TensorType):
            raise TypeCheckError(f"expected a tensor, but got {self.checked_type}")
        return self.checked_type

    @property
    def shape(self) -> tuple[Size, ...]:
        """The sizes of a tensor whose every `?` has been given a symbol."""
        return self.tensor_type.sizes

    @property
    def dtype(self) -> str:
        return self.tensor_type.dtype

    @property
    def rank(self) -> int:
        return self.tensor_type.rank

    def __call__(self, /, *args: Any, **attrs: Any) -> Expr:
        return Call(self, args, attrs)

    def astype(self, dtype: str) -> Expr:
        return _operator("cast")(self, dtype=dtype)

    def __neg__(self) -> Expr:
        return _operator("negative")(self)

    def __add__(self, other: Expr | float) -> Expr:
        return _operator("add")(self, other)

    def __radd__(self, other: float) -> Expr:
        return _operator("add")(other, self)

    def __sub__(self, other: Expr | float) -> Expr:
        return _operator("subtract")(self, other)

    def __rsub__(self, other: float) -> Expr:
        return _operator("subtract")(other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return _operator("multiply")(self, other)

    def __rmul__(self, other: float) -> Expr:
        return _operator("multiply")(other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return _operator("divide")(self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return _operator("divide")(other, self)

    def __lt__(self, other: Expr | float) -> Expr:
        return _operator("less")(self, other)

    def __le__(self, other: Expr | float) -> Expr:
        return _operator("less_equal")(self, other)

    def __gt__(self, other: Expr | float) -> Expr:
        return _operator("greater")(self, other)

    def __ge__(self, other: Expr | float) -> Expr:
        return _operator("greater_equal")(self, other)

    def same_as(self, other: object) -> bool:
        return self is other

    def astext(self, show_meta_data: bool = True) -> str:
        """Relay text that `parse_expr` reads back, with the weights unless told otherwise."""
        from relayvm.ir.text.printer import HEADER, format_expr

        return f"{HEADER}\n{format_expr(self, metadata=show_meta_data)}"

    def __str__(self) -> str:
        from relayvm.ir.text.printer import format_expr

        return format_expr(self)


def _operator(name: str) -> Expr:
    from relayvm.ir.op import get_op

    return get_op(name)


def _complete(annotation: Type | None) -> Type | None:
    if annotation is None or any(isinstance(t, IncompleteType) for t in walk_type(annotation)):
        return None
    return annotation


class Var(Expr):
    """A local variable. The object is the variable, and its name is only a hint."""

    def __init__(
        self, name_hint: str, type_annotation: Type | None = None, span: Span | None = None
    ) -> None:
        self.name_hint, self.type_annotation, self.span = name_hint, type_annotation, span
        self.known_type = _complete(type_annotation)


class GlobalVar(Expr):
    """A reference, by name, to a function of the module."""

    def __init__(self, name_hint: str, type_annotation: Type | None = None) -> None:
        self.name_hint, self.known_type = name_hint, _complete(type_annotation)


class _Elements(np.ndarray[Any, Any]):
    """A constant's array, which can also be read as an `NDArray` is."""

    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self)

    asnumpy = numpy

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is a plain array or number."""
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class Constant(Expr):
    """A tensor whose value is in the program. `const` makes one from Python values."""

    def __init__(self, data: np.ndarray[Any, Any], span: Span | None = None) -> None:
        self.data: np.ndarray[Any, Any] = np.asarray(data).view(_Elements)
        self.span = span
        self.data.flags.writeable = False
        dtype = self.data.dtype.name
        has_values = dtype in ("bool", *dtypes.INTEGERS) and self.data.size <= MAX_VALUES
        values = map(int, self.data.flat) if has_values else None
        self.known_type = TensorType(self.data.shape, dtype, values)

    @property
    def size(self) -> int:
        return math.prod(self.tensor_type.concrete_shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.data, dtype, copy=copy)


class DeferredConstant(Constant):
    """A constant that is computed when it is first read, and then lets go of its sources.

    So weights can be rearranged one by one, after the module that held them all is gone.
    """

    def __init__(
        self, type_: TensorType, compute: Callable[[], Any], span: Span | None = None
    ) -> None:
        self.known_type, self._compute, self.span = type_, compute, span

    @cached_property
    def data(self) -> np.ndarray[Any, Any]:  # type: ignore[override]
        with default_floats():  # The reader is no longer inside the compiler.
            data = Constant(self._compute()).data
        del self._compute
        return data

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.data, self.span)


class Number(Constant):
    """A Python number beside an operand of unknown dtype, which inference will give it."""

    def __init__(self, value: float) -> None:
        is_large = isinstance(value, int) and abs(value) >= 2**31
        super().__init__(np.array(value) if is_large else const(value).data)
        self.value = value


def const(value: Any, dtype: str | None = None, span: Span | None = None) -> Constant:
    """A constant. As in TVM, int64 and float64 narrow to 32 bits unless `dtype` asks for them."""
    data = np.array(value, None if dtype is None else dtypes.to_numpy(dtype))
    if dtype is None and not hasattr(value, "numpy"):
        narrowed = data.astype(
            {"int64": "int32", "float64": "float32"}.get(data.dtype.name, data.dtype)
        )
        if data.dtype.kind == "i" and not np.array_equal(data, narrowed):
            raise TypeCheckError('this constant does not fit int32; pass dtype="int64"')
        data = narrowed
    return Constant(data, span)


class Tuple(Expr):
    """A fixed number of values, which may have different types."""

    def __init__(self, fields: Sequence[Expr], span: Span | None = None) -> None:
        self.fields = tuple(fields)
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return self.fields

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Tuple(children, self.span)

    def _infer(self, *children: Type) -> Type:
        return TupleType(children)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)

    def __bool__(self) -> bool:
        return True


class TupleGetItem(Expr):
    """One field of a tuple."""

    def __init__(self, tuple_value: Expr, index: int, span: Span | None = None) -> None:
        self.tuple_value, self.index = tuple_value, index
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return (self.tuple_value,)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return TupleGetItem(children[0], self.index, self.span)

    def _infer(self, *children: Type) -> Type:
        (whole,) = children
        if not isinstance(whole, TupleType) or not 0 <= self.index < len(whole.fields):
            raise TypeCheckError(f"{whole} has no field {self.index}")
        return whole.fields[self.index]


class Function(Expr):
    """A function value, which captures the variables and sizes in scope."""

    def __init__(
        self,
        params: Sequence[Var],
        body: Expr,
        ret_type: Type | None = None,
        type_params: Sequence[TypeVar] | None = None,
        attrs: Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        self.params, self.body, self.ret_type = tuple(params), body, ret_type
        self.type_params, self.attrs = tuple(type_params or ()), Attrs(attrs)
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return (self.body,)

    def with_children(self, children: Sequence[Expr]) -> Function:
        return Function(
            self.params, children[0], self.ret_type, self.type_params, self.attrs, self.span
        )

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Function:
        attrs = {**self.attrs, **({key: value} if isinstance(key, str) else key)}
        return Function(self.params, self.body, self.ret_type, self.type_params, attrs, self.span)

    def _infer(self, *children: Type) -> Type | None:
        params = [param.known_type for param in self.params if param.known_type is not None]
        if len(params) < len(self.params):
            return None
        if declared := _complete(self.ret_type):
            if _is_generic(children[0]) and not _is_generic(declared):
                return None  # Inference picks the one type at which it is returned.
            relations.require_fit(declared, children[0], "the function's result")
        return FuncType(params, declared or children[0], self.type_params)

    def __getstate__(self) -> tuple[list[Expr], dict[str, Any]]:
        """With its nodes listed from the leaves up, pickling never recurses far."""
        from relayvm.ir.traversal import post_order

        return list(post_order(self.body)), vars(self)

    def __setstate__(self, state: tuple[list[Expr], dict[str, Any]]) -> None:
        vars(self).update(state[1])


def _is_generic(type_: Type) -> bool:
    return isinstance(type_, FuncType) and bool(type_.type_params)


class Callee(Expr):
    """What can be called but has no function type of its own: an operator."""

    def complete(self, attrs: Mapping[str, Any]) -> Attrs:
        """`attrs`, checked and with the defaults filled in."""
        raise NotImplementedError

    def result_type(self, args: Sequence[Type], attrs: Attrs) -> Type:
        raise NotImplementedError


class Call(Expr):
    """A call of an operator, a constructor, or any expression of function type."""

    def __init__(
        self,
        op: Expr,
        args: Sequence[Expr],
        attrs: Mapping[str, Any] | None = None,
        type_args: Sequence[Type] | None = None,
        span: Span | None = None,
    ) -> None:
        self.op, self.args, self.type_args = op, tuple(args), tuple(type_args or ())
        self.attrs = op.complete(attrs or {}) if isinstance(op, Callee) else Attrs(attrs)
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return self.args if isinstance(self.op, Callee) else (self.op, *self.args)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        op, *args = (self.op, *children) if isinstance(self.op, Callee) else children
        return Call(op, args, self.attrs, self.type_args, self.span)

    def _infer(self, *children: Type) -> Type | None:
        if isinstance(self.op, Callee):
            return _operator_result(self.op, self.attrs, children, *map(exact_key, children))
        callee, *args = children
        if not isinstance(callee, FuncType):
            raise TypeCheckError(f"a value of type {callee} cannot be called")
        return relations.call_result(callee, args, self.type_args)


@lru_cache(maxsize=1 << 12)
def _operator_result(op: Callee, attrs: Attrs, args: tuple[Type, ...], *_keys: object) -> Type:
    """An operator's result type, cached since a model makes a few kinds of call many times."""
    return op.result_type(args, attrs)


class Let(Expr):
    """Evaluates `value`, then `body`. A function literal can see its own variable."""

    def __init__(self, variable: Var, value: Expr, body: Expr, span: Span | None = None) -> None:
        self.var, self.value, self.body = variable, value, body
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return (self.value, self.body)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Let(self.var, children[0], children[1], self.span)

    def _infer(self, *children: Type) -> Type | None:
        value, body = children
        if self.var.known_type is None:
            return None
        if self.var.known_type is value:
            return body
        relations.require_fit(self.var.known_type, value, f"%{self.var.name_hint}")
        return relations.leave_scope(body, self.var.known_type, value)


class If(Expr):
    """Evaluates only the branch that the scalar `cond` chooses."""

    def __init__(
        self, cond: Expr, true_branch: Expr, false_branch: Expr, span: Span | None = None
    ) -> None:
        self.cond, self.true_branch, self.false_branch = cond, true_branch, false_branch
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return (self.cond, self.true_branch, self.false_branch)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return If(children[0], children[1], children[2], self.span)

    def _infer(self, *children: Type) -> Type:
        relations.require_fit(scalar_type("bool"), children[0], "the condition")
        return relations.join(children[1], children[2])


class Fatal(Expr):
    """Fails the run with `message`. It stands in for a value of the given type."""

    def __init__(self, message: str, type_: Type, span: Span | None = None) -> None:
        self.message, self.known_type, self.span = message, type_, span


class RefCreate(Expr):
    """Makes a reference: a mutable cell that holds `value`."""

    def __init__(self, value: Expr, span: Span | None = None) -> None:
        self.value = value
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return RefCreate(children[0], self.span)

    def _infer(self, *children: Type) -> Type:
        return RefType(without_values(children[0]))


class RefRead(Expr):
    """The value that a reference holds."""

    def __init__(self, ref: Expr, span: Span | None = None) -> None:
        self.ref = ref
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return (self.ref,)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return RefRead(children[0], self.span)

    def _infer(self, *children: Type) -> Type:
        return _held_by(children[0])


class RefWrite(Expr):
    """Stores `value` in a reference, and gives the empty tuple."""

    def __init__(self, ref: Expr, value: Expr, span: Span | None = None) -> None:
        self.ref, self.value = ref, value
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return (self.ref, self.value)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return RefWrite(children[0], children[1], self.span)

    def _infer(self, *children: Type) -> Type:
        relations.require_fit(_held_by(children[0]), children[1], "the value written")
        return UNIT


def _held_by(reference: Type) -> Type:
    if not isinstance(reference, RefType):
        raise TypeCheckError(f"expected a reference, but got {reference}")
    return reference.value
