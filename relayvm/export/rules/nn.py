"""Rules for matrix products, convolution, pooling and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from relayvm import dtypes, sizes
from relayvm.export.graph import Value
from relayvm.export.rules.numeric import mean_over
from relayvm.export.rules.table import exports
from relayvm.export.scope import Scope
from relayvm.ir.types import TensorType, Type
from relayvm.ops.core.requirements import collect_requirements
from relayvm.ops.core.shapes import normalize_axes
from relayvm.ops.nn.pooling import pool_windows
from relayvm.ops.nn.windows import Window, layout_order, make_windows, spatial_letters
from relayvm.sizes import Size


@exports("nn.matmul", "nn.batch_matmul", "nn.broadcast_matmul")
def matmul(
    scope: Scope,
    result: TensorType,
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    **_: Any,
) -> Value:
    def flipped(x: Value, flip: bool) -> Value:
        return scope.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if flip else x

    operands = flipped(a, transpose_a), flipped(b, transpose_b)
    return scope.op("MatMul", *(_factor(scope, x, result.dtype) for x in operands))


exports("nn.dense")(partial(matmul, transpose_b=True))


def _factor(scope: Scope, value: Value, dtype: str) -> Value:
    return scope.wrapping(scope.convert(value, dtype))


def _relayout(scope: Scope, data: Value, source: str, target: str) -> Value:
    order = layout_order(source, target)
    shape = tuple(data.shape[axis] for axis in order) if data.shape else ()
    return replace(scope.transpose(data, order), shape=shape)


def _steps(windows: Sequence[Window]) -> dict[str, Any] | None:
    """The strides and dilations as attributes, if they are numbers."""
    steps = {"strides": [w.stride for w in windows], "dilations": [w.dilation for w in windows]}
    return None if sizes.symbols(*steps["strides"], *steps["dilations"]) else steps


def _pads(windows: Sequence[Window]) -> list[Size]:
    return [w.before for w in windows] + [w.after for w in windows]


def _padded(scope: Scope, data: Value, windows: Sequence[Window], fill: float) -> Value:
    widths = [0, 0, *(w.before for w in windows), 0, 0, *(w.after for w in windows)]
    return scope.op("Pad", data, scope.vector(widths), scope.constant(fill, data.dtype))


@exports("nn.conv1d", "nn.conv2d", "nn.conv3d")
def convolution(
    scope: Scope, result: TensorType, data: Value, weight: Value, **attrs: Any
) -> Value | None:
    letters, layout = spatial_letters(data.rank - 2), attrs["data_layout"]
    data = _relayout(scope, data, layout, f"NC{letters}")
    weight = _relayout(scope, weight, attrs["kernel_layout"], f"OI{letters}")
    windows = make_windows(weight.shape[2:], attrs["strides"], attrs["dilation"], attrs["padding"])
    if (steps := _steps(windows)) is None:
        return None

    if result.dtype in (*dtypes.HALVES, "float32"):
        op_type = "Conv"
        data, weight = (_factor(scope, x, result.dtype) for x in (data, weight))
        dtype = data.dtype
    elif {data.dtype, weight.dtype} <= {"int8", "uint8"} and dtypes.itemsize(result.dtype) <= 4:
        op_type, dtype = "ConvInteger", "int32"
    else:
        return None
    pads = _pads(windows)
    if sizes.symbols(*pads):
        data, pads = _padded(scope, data, windows, 0), [0] * len(pads)
    found = scope.op(op_type, data, weight, dtype=dtype, group=attrs["groups"], pads=pads, **steps)
    return _relayout(scope, found, f"NC{letters}", attrs["out_layout"] or layout)


def _pooling(
    op_type: str, scope: Scope, result: TensorType, data: Value, **attrs: Any
) -> Value | None:
    first, layout = f"NC{spatial_letters(data.rank - 2)}", attrs["layout"]
    windows = pool_windows(data.rank - 2, attrs)
    shape, steps = [w.size for w in windows], _steps(windows)
    if steps is None or sizes.symbols(*shape) or data.dtype not in ("float16", "float32"):
        return None
    data = _relayout(scope, data, layout, first)
    pool: Callable[..., Value] = partial(scope.op, op_type, kernel_shape=shape, **steps)
    if op_type == "MaxPool":
        pool = partial(_exact_max_pool, scope, pool)
    counts_padding = bool(attrs.get("count_include_pad"))

    # What ONNX means by `ceil_mode` has changed over time, so it is spelled out as padding.
    whole = windows
    if attrs["ceil_mode"]:
        whole = list(map(_with_overhang, windows, data.shape[2:]))
    if whole == windows and all(map(_has_short_pads, windows)):
        flags = {"count_include_pad": 1} if counts_padding else {}
        found = pool(data, pads=_pads(windows), **flags)
    elif op_type == "MaxPool":
        found = pool(_padded(scope, data, whole, -math.inf))
    else:
        counted = scope.expand(scope.constant(1, data.dtype), (1, 1, *data.shape[2:]))
        overhangs = [
            replace(a, before=0, after=a.after - b.after)
            for a, b in zip(whole, windows, strict=True)
        ]
        counted = _padded(scope, _padded(scope, counted, windows, counts_padding), overhangs, 0)
        found = scope.op("Div", pool(_padded(scope, data, whole, 0)), pool(counted))
    found = _relayout(scope, found, first, attrs["out_layout"] or layout)
    if all(
        w.stride == 1 or sizes.prove(w.places(n) > 0)
        for w, n in zip(windows, data.shape[2:], strict=True)
    ):
        return found
    # On an axis that is shorter than the window, ONNX may give one place where Relay gives none.
    return scope.op("Slice", found, scope.constant([0] * result.rank), scope.vector(result.sizes))


def _exact_max_pool(scope: Scope, pool: Callable[..., Value], data: Value, **attrs: Any) -> Value:
    """Runtimes lose NaN and minus infinity, so a second pool ranks those against the rest."""
    is_number = scope.cast(scope.apply("less", -math.inf, data), data.dtype)
    ranks = scope.select(scope.is_nan(data), scope.constant(2, data.dtype), is_number)
    found, rank = pool(data, **attrs), pool(ranks, **attrs)
    found = scope.select(scope.apply("less", rank, 1), scope.constant(-math.inf, data.dtype), found)
    return scope.with_nan(scope.apply("less", 1, rank), found)


def _with_overhang(window: Window, length: Size) -> Window:
    with collect_requirements():
        last = window.position(window.count(length, ceil_mode=True) - 1, window.size - 1)
    return replace(window, after=last + 1 - length)


def _has_short_pads(window: Window) -> bool:
    """Runtimes take only pads that are shorter than the window."""
    pads = window.before, window.after
    return all(isinstance(pad, int) and sizes.prove(pad < window.size) for pad in pads)


exports("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")(partial(_pooling, "MaxPool"))
exports("nn.avg_pool1d", "nn.avg_pool2d", "nn.avg_pool3d")(partial(_pooling, "AveragePool"))


@exports("nn.global_avg_pool2d")
def global_avg_pool(
    scope: Scope, _: Type, data: Value, *, layout: str, out_layout: str
) -> Value | None:
    if data.dtype not in dtypes.FLOATS:
        return None
    found = mean_over(scope, data, [layout.index("H"), layout.index("W")])
    return _relayout(scope, found, layout, out_layout or layout)


@exports("nn.global_max_pool2d")
def global_max_pool(scope: Scope, _: Type, data: Value, *, layout: str, out_layout: str) -> Value:
    axes = [layout.index("H"), layout.index("W")]
    found = scope.reduce("maximum", data, axes, keepdims=True)
    return _relayout(scope, found, layout, out_layout or layout)


@exports("nn.softmax")
def softmax(scope: Scope, _: Type, data: Value, *, axis: int) -> Value:
    return scope.op("Softmax", scope.widened(data), axis=axis)


@exports("nn.log_softmax")
def log_softmax(scope: Scope, _: Type, data: Value, *, axis: int) -> Value:
    return scope.op("LogSoftmax", scope.widened(data), axis=axis)


@exports("nn.standardize")
def standardize(
    scope: Scope, _: Type, data: Value, *, axes: Sequence[int], epsilon: float
) -> Value:
    return _standardized(scope, data, normalize_axes(axes, data.rank), epsilon)


def _standardized(scope: Scope, data: Value, axes: Sequence[int], epsilon: float) -> Value:
    mean = mean_over(scope, data, axes)
    centered = scope.op("Sub", scope.cast(data, mean.dtype), mean)
    squares = replace(scope.op("Mul", centered, centered), shape=data.shape)
    variance = scope.apply("add", mean_over(scope, squares, axes), epsilon)
    return scope.cast(scope.op("Div", centered, scope.op("Sqrt", variance)), data.dtype)


@exports("nn.layer_norm")
def layer_norm(
    scope: Scope,
    _: Type,
    data: Value,
    gamma: Value,
    beta: Value,
    *,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
) -> Value:
    later = range(1, data.rank - axis % data.rank)
    if scale and not later and data.dtype in ("float16", "float32"):
        weights = gamma, beta if center else None
        return scope.op("LayerNormalization", data, *weights, epsilon=float(epsilon))
    result = _standardized(scope, data, [axis % data.rank], epsilon)
    if scale:
        result = scope.apply("multiply", result, scope.unsqueeze(gamma, *later))
    return scope.apply("add", result, scope.unsqueeze(beta, *later)) if center else result
