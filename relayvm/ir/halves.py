"""The one rule for half precision, which the compiler, the interpreter and folding all follow.

float16 and bfloat16 are types of storage. An operator on them computes in float32, and its result
stays float32 until the program can see its type: at a cast, at a test for infinity, and where it
is returned, passed to a function, or put in a data value or a reference. So no answer depends on
which operators share a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from relayvm import dtypes
from relayvm.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem, Var
from relayvm.ir.op import Op, get_op
from relayvm.ir.types import TensorType, TupleType, Type

_Apply: TypeAlias = Callable[[Expr, list[Any]], Any]

# These see the type, so their operands are rounded to it.
_ROUNDING = {"cast", "cast_like", "reinterpret", "full", "full_like", "isinf", "isfinite"}
_ROUNDING |= {"random.fractions", "vm.append", "vm.extend"}
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
# These widen each element as they read it, so their weights are never held as float32.
_PRODUCTS = {"nn.matmul", "nn.dense", "nn.batch_matmul", "nn.broadcast_matmul"}
_PRODUCTS |= {"nn.conv1d", "nn.conv2d", "nn.conv3d", "vm.packed_matmul", "vm.packed_conv"}
_PRODUCTS |= {"qnn.dequantize"}


def widened_type(type_: Type) -> Type:
    """float32 for half precision, in a tensor or a tuple. Anything else holds stored values."""
    if isinstance(type_, TupleType):
        return TupleType(list(map(widened_type, type_.fields)))
    is_half = isinstance(type_, TensorType) and type_.dtype in dtypes.HALVES
    return TensorType(type_.shape, "float32") if is_half else type_  # type: ignore[attr-defined]


def dtypes_in(type_: Type) -> list[str]:
    if isinstance(type_, TupleType):
        return [dtype for field in type_.fields for dtype in dtypes_in(field)]
    return [type_.dtype] if isinstance(type_, TensorType) else []


def converted(value: Expr, type_: Type) -> Expr:
    """`value`, with the dtypes of `type_`."""
    if dtypes_in(value.checked_type) == dtypes_in(type_):
        return value
    if isinstance(type_, TensorType):
        return value.astype(type_.dtype)
    parts = type_.parts()
    if not isinstance(value, Tuple):
        value = Tuple([TupleGetItem(value, index) for index in range(len(parts))])
    return Tuple(list(map(converted, value.children(), parts)))


def involves_halves(call: Call) -> bool:
    return any(d in dtypes.HALVES for x in (call, *call.args) for d in dtypes_in(x.checked_type))


def in_float32(call: Call, args: Sequence[Expr]) -> Expr:
    """What an operator's call means, in calls that do no arithmetic in half precision.

    `args` stand for the call's own, and are float32 where those have not been rounded. So may the
    result be.
    """
    op, attrs = call.op, dict(call.attrs)
    assert isinstance(op, Op)
    stated = [arg.checked_type for arg in call.args]
    is_stored = [
        dtypes_in(a.checked_type) == dtypes_in(t) for a, t in zip(args, stated, strict=True)
    ]
    if op.name == "implicit_cast":
        return converted(args[0], widened_type(call.checked_type))
    if op.name in _ROUNDING or (all(is_stored) and op.only_moves(call)):
        return call.with_children(list(map(converted, args, stated)))

    wide = [converted(arg, widened_type(type_)) for arg, type_ in zip(args, stated, strict=True)]
    named = [key for key in ("dtype", "out_dtype") if attrs.get(key) in dtypes.HALVES]
    attrs |= dict.fromkeys(named, "float32")
    if op.name in _PRODUCTS and wide != list(args):
        wide, attrs["out_dtype"] = list(args), attrs["out_dtype"] or "float32"
    elif op.name in _COMPARISONS:
        wide = [
            wide[n] if is_stored[n] else _compared(wide[n], args[1 - n], call.args[n].dtype)
            for n in (0, 1)
        ]
    result = Call(op, wide, attrs, span=call.span)
    return converted(result, call.checked_type) if named else result


def _compared(value: Expr, other: Expr, half: str) -> Expr:
    """`value`, rounded where `other` is infinite: there the comparison is a test for infinity."""
    if isinstance(other, Constant) and not np.isinf(other.data).any():
        return value
    return get_op("where")(get_op("isinf")(other), value.astype(half).astype("float32"), value)


def apply_node(node: Expr, parts: list[Any]) -> Any:
    """The value of a node that `in_float32` makes, from those of its children."""
    if isinstance(node, Call) and isinstance(node.op, Op):
        return node.op.evaluate(parts, node.attrs)
    return parts[0][node.index] if isinstance(node, TupleGetItem) else tuple(parts)


def rounded(value: Any, type_: Type, apply: _Apply = apply_node) -> Any:
    """The interpreter's `value` as it is stored, where that is in half precision."""
    if isinstance(type_, TupleType):
        return tuple(rounded(*pair, apply) for pair in zip(value, type_.fields, strict=True))
    if not (isinstance(type_, TensorType) and type_.dtype in dtypes.HALVES and value.itemsize > 2):
        return value
    return apply(Var("", TensorType(value.shape, "float32")).astype(type_.dtype), [value])


def evaluate(call: Call, operands: Sequence[Any], apply: _Apply = apply_node) -> Any:
    """An operator's call on arrays, by the rule."""
    values: dict[Expr, Any] = {}

    def stand_in(type_: Type, value: Any) -> Expr:
        if isinstance(type_, TupleType):
            return Tuple(list(map(stand_in, type_.fields, value)))
        assert isinstance(type_, TensorType)
        var = Var("", type_ if value.dtype.name == type_.dtype else widened_type(type_))
        values[var] = value
        return var

    def value_of(node: Expr) -> Any:
        if node not in values:
            values[node] = apply(node, list(map(value_of, node.children())))
        return values[node]

    args = [stand_in(arg.checked_type, x) for arg, x in zip(call.args, operands, strict=True)]
    return value_of(in_float32(call, args))
