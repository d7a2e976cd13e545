"""Rules for elementwise operators, reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from relayvm import dtypes, sizes
from relayvm.export.graph import Value, element_type_of
from relayvm.export.rules.table import exports
from relayvm.export.scope import Scope
from relayvm.ir.types import TensorType, Type
from relayvm.ops.reduction import Axes, reduced_axes


def _on_floats(op_type: str, scope: Scope, _: Type, data: Value, **attrs: float) -> Value | None:
    if data.dtype not in ("float16", "float32"):
        return None
    floats: dict[str, Any] = {name: float(value) for name, value in attrs.items()}
    return scope.op(op_type, data, **floats)


exports("nn.relu")(partial(_on_floats, "Relu"))
exports("nn.leaky_relu")(partial(_on_floats, "LeakyRelu"))
exports("sigmoid")(partial(_on_floats, "Sigmoid"))


@exports("clip")
def clip(scope: Scope, _: Type, data: Value, *, a_min: float, a_max: float) -> Value | None:
    if data.dtype != "float32" or not a_min <= a_max:
        return None
    return scope.op("Clip", data, *(scope.constant(x, data.dtype) for x in (a_min, a_max)))


@exports("reinterpret")
def reinterpret(scope: Scope, _: Type, data: Value, *, dtype: str) -> Value | None:
    """Arithmetic would lose the bits of a NaN."""
    if dtype == data.dtype or not {dtype, data.dtype} & set(dtypes.FLOATS):
        return None
    return scope.op("BitCast", data, dtype=dtype, to=element_type_of(dtype))


def _reduction(
    operation: str, scope: Scope, _: Type, data: Value, *, axis: Axes, keepdims: bool, exclude: bool
) -> Value:
    axes = reduced_axes(axis, exclude, data.rank)
    return scope.reduce(operation, data, axes, keepdims=keepdims)


exports("sum")(partial(_reduction, "add"))
exports("prod")(partial(_reduction, "multiply"))
exports("max")(partial(_reduction, "maximum"))
exports("min")(partial(_reduction, "minimum"))
exports("all")(partial(_reduction, "and"))
exports("any")(partial(_reduction, "or"))


def mean_over(scope: Scope, data: Value, axes: Sequence[int], *, keepdims: bool = True) -> Value:
    """The mean in at least float32."""
    count = sizes.product(data.shape[axis] for axis in axes)
    wide = scope.cast(data, "float32") if data.dtype in dtypes.HALVES else data
    if axes and sizes.prove(count > 0):
        return scope.op("ReduceMean", wide, scope.constant(axes), keepdims=int(keepdims))
    # ONNX leaves the mean of nothing undefined.
    total = scope.reduce("add", wide, axes, keepdims=keepdims)
    return scope.op("Div", total, scope.cast(scope.size(count), total.dtype))


@exports("mean")
def mean(
    scope: Scope, _: Type, data: Value, *, axis: Axes, keepdims: bool, exclude: bool
) -> Value | None:
    if data.dtype not in dtypes.FLOATS:
        return None
    return mean_over(scope, data, reduced_axes(axis, exclude, data.rank), keepdims=keepdims)


def _position_of(
    op_type: str,
    scope: Scope,
    _: Type,
    data: Value,
    *,
    axis: Axes,
    keepdims: bool,
    exclude: bool,
    select_last_index: bool,
    dtype: str,
) -> Value | None:
    axes = reduced_axes(axis, exclude, data.rank)
    if len(axes) != 1:
        return None
    flags: dict[str, Any] = {"keepdims": int(keepdims), "select_last_index": int(select_last_index)}
    find: Callable[..., Value] = partial(scope.op, dtype="int64", axis=axes[0], **flags)
    found = find(op_type, scope.ordered(data))
    if data.dtype not in dtypes.FLOATS:
        return found
    # NaN is both the greatest and the least, which ONNX leaves open.
    is_nan = scope.is_nan(data)
    has_nan = scope.reduce("or", is_nan, axes, keepdims=keepdims)
    return scope.select(has_nan, find("ArgMax", scope.widened(is_nan)), found)


exports("argmax")(partial(_position_of, "ArgMax"))
exports("argmin")(partial(_position_of, "ArgMin"))


@exports("cumsum")
def cumsum(
    scope: Scope, result: TensorType, data: Value, *, axis: int | None, exclusive: Any, **_: Any
) -> Value:
    terms = scope.wrapping(scope.convert(data, result.dtype))
    terms = scope.flat(terms) if axis is None else terms
    return scope.op("CumSum", terms, scope.constant(axis or 0), exclusive=int(bool(exclusive)))
