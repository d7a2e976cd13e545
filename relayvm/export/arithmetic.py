"""The kernel language's operations on whole tensors, with Relay's meanings where ONNX's differ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from relayvm import dtypes
from relayvm.export.graph import Graph, Value

# ONNX defines few operators for these dtypes, and runtimes implement fewer.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32"),
    "uint32": "int64",
    "bfloat16": "float32",
}

_TOP_BIT = -(2**63)

_SAME_NAME = "abs sqrt floor ceil exp log erf pow sin cos tan asin acos atan sinh cosh tanh"
_ON_NUMBERS = {
    **{name: name.title() for name in f"{_SAME_NAME} asinh acosh atanh".split()},
    **{name: f"Bitwise{name.title()}" for name in ("and", "or", "xor", "not")},
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "minimum": "Min",
    "maximum": "Max",
    "round_even": "Round",
}
_ON_BOOLS = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_COMPARISONS = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
_REDUCTIONS = {
    "add": "ReduceSum",
    "multiply": "ReduceProd",
    "minimum": "ReduceMin",
    "maximum": "ReduceMax",
    "and": "ReduceMin",
    "or": "ReduceMax",
}


def widened(graph: Graph, value: Value) -> Value:
    return graph.cast(value, _WIDER.get(value.dtype, value.dtype))


def wrapping(graph: Graph, value: Value) -> Value:
    """`value` in a dtype that runtimes all have, and whose sums and products cast back the same."""
    return graph.cast(value, "int64") if value.dtype == "uint64" else widened(graph, value)


def ordered(graph: Graph, value: Value) -> Value:
    """Keys in a dtype that runtimes all have, which compare as the elements of `value` do."""
    keys = wrapping(graph, value)
    return apply(graph, "xor", keys, _TOP_BIT) if value.dtype == "uint64" else keys


def apply(graph: Graph, operation: str, *operands: Value | float) -> Value:
    """One of the kernel language's `OPERATIONS`. A number takes the dtype of the other operand."""
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    args = [x if isinstance(x, Value) else graph.constant(x, dtype) for x in operands]
    if dtype == "bool" and operation in _ON_BOOLS:
        return graph.op(_ON_BOOLS[operation], *args)
    if operation in ("shift_left", "shift_right"):
        return _shift(graph, operation, *args)
    if dtype == "uint64" and operation in ("negative", "equal"):
        signed = apply(graph, operation, *(graph.cast(x, "int64") for x in args))
        return signed if operation == "equal" else graph.cast(signed, dtype)

    args = [widened(graph, x) for x in args]
    if operation in _COMPARISONS:
        return graph.op(_COMPARISONS[operation], *args, dtype="bool")
    if operation == "remainder":
        return graph.cast(_remainder(graph, *args), dtype)
    if operation == "divide" and dtype in dtypes.INTEGERS:
        return graph.cast(_whole_quotient(graph, *args), dtype)
    return graph.cast(graph.op(_ON_NUMBERS[operation], *args), dtype)


def _whole_quotient(graph: Graph, a: Value, b: Value) -> Value:
    """The least integer over -1 would kill the runtime's process, so that sign moves to `a`."""
    if b.dtype in dtypes.SIGNED and (b.data is None or (b.data == -1).any()):
        sign = select(graph, apply(graph, "equal", b, -1), b, graph.constant(1, b.dtype))
        a, b = graph.op("Mul", a, sign), graph.op("Mul", b, sign)
    return graph.op("Div", a, nonzero(graph, b))


def nonzero(graph: Graph, divisor: Value) -> Value:
    """1 in place of 0. Both arms of a guard are computed here, and neither may trap."""
    if divisor.data is not None and divisor.data.all():
        return divisor
    is_zero = graph.cast(apply(graph, "equal", divisor, 0), divisor.dtype)
    return graph.op("Add", divisor, is_zero)


def _remainder(graph: Graph, a: Value, b: Value) -> Value:
    if a.dtype in dtypes.FLOATS:
        return graph.op("Mod", a, b, fmod=1)
    # With `fmod`, ONNX Runtime takes integers through float64, which rounds the large ones.
    return graph.op("Sub", a, graph.op("Mul", apply(graph, "divide", a, b), b))


def _shift(graph: Graph, operation: str, value: Value, count: Value) -> Value:
    """ONNX shifts only unsigned integers, and only by less than their width."""
    bits, count = graph.cast(value, "int64"), graph.cast(count, "int64")
    # Shifting in ones is shifting zeros into the complement.
    fill = graph.constant(0)
    if operation == "shift_right" and value.dtype in dtypes.SIGNED:
        fill = apply(graph, "negative", graph.cast(apply(graph, "less", bits, 0), "int64"))
    within = apply(graph, "and", count, 63)
    unsigned = [graph.cast(x, "uint64") for x in (apply(graph, "xor", bits, fill), within)]
    moved = graph.op("BitShift", *unsigned, direction=operation.removeprefix("shift_").upper())
    shifted = apply(graph, "xor", graph.cast(moved, "int64"), fill)
    is_short = apply(graph, "equal", within, count)
    return graph.cast(select(graph, is_short, shifted, fill), value.dtype)


def select(graph: Graph, condition: Value, then: Value, otherwise: Value) -> Value:
    a, b = wrapping(graph, then), wrapping(graph, otherwise)
    return graph.cast(graph.op("Where", condition, a, b, dtype=a.dtype), then.dtype)


def convert(graph: Graph, value: Value, dtype: str) -> Value:
    """Relay's cast: a float saturates as an integer, and NaN becomes 0."""
    if value.dtype not in dtypes.FLOATS or dtype not in dtypes.INTEGERS:
        return graph.cast(value, dtype)
    real = graph.cast(value, "float32") if value.dtype in dtypes.HALVES else value
    low, high = dtypes.limits(dtype)
    result = graph.cast(real, dtype)
    for condition, limit in [
        (apply(graph, "less", real, low), low),
        (apply(graph, "less_equal", float(high + 1), real), high),
        (is_nan(graph, real), 0),
    ]:
        result = select(graph, condition, graph.constant(limit, dtype), result)
    return result


def is_nan(graph: Graph, value: Value) -> Value:
    return graph.op("IsNaN", widened(graph, value), dtype="bool")


def with_nan(graph: Graph, condition: Value, value: Value) -> Value:
    """NaN where the condition holds. ONNX lets what picks a greatest or least element lose it."""
    return select(graph, condition, graph.constant(math.nan, value.dtype), value)


def reduce(
    graph: Graph, operation: str, value: Value, axes: Sequence[int], *, keepdims: bool = False
) -> Value:
    if not axes:
        return value
    if operation == "add" and value.dtype in dtypes.INTEGERS:
        return _exact_sum(graph, value, axes, keepdims)
    if operation == "multiply" and value.dtype in dtypes.INTEGERS:
        return _exact_product(graph, value, axes, keepdims)
    op_type = _REDUCTIONS[operation]
    compares = op_type in ("ReduceMin", "ReduceMax")
    terms = ordered(graph, value) if compares else wrapping(graph, value)
    result = graph.op(op_type, terms, graph.constant(axes), keepdims=int(keepdims))
    low, high = dtypes.limits(value.dtype)
    if compares and value.dtype in dtypes.FLOATS:
        result = with_nan(
            graph, reduce(graph, "or", is_nan(graph, terms), axes, keepdims=keepdims), result
        )
    if compares and value.dtype == "uint64":
        result = apply(graph, "xor", result, _TOP_BIT)
    elif compares and terms.dtype != value.dtype and high < math.inf:
        # Reducing nothing gives a limit of the wider dtype.
        result = apply(graph, "minimum", apply(graph, "maximum", result, low), high)
    return graph.cast(result, value.dtype)


def _exact_sum(graph: Graph, value: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """ONNX Runtime's ReduceSum rounds integers as float64, so take the last running total."""
    totals = wrapping(graph, value)
    for axis in axes:
        from_zero = graph.op("Pad", totals, graph.constant([1, 0]), None, graph.constant([axis]))
        running = graph.op("CumSum", from_zero, graph.constant(axis))
        totals = graph.op("Gather", running, graph.constant([-1]), axis=axis)
    result = totals if keepdims else graph.op("Squeeze", totals, graph.constant(axes))
    return graph.cast(result, value.dtype)


def _exact_product(graph: Graph, value: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """ONNX Runtime's ReduceProd rounds and saturates integers, so multiply slices in a Loop."""
    factors = wrapping(graph, value)
    for axis in axes:
        fill, place = graph.constant(1, factors.dtype), graph.constant([axis])
        from_one = graph.op("Pad", factors, graph.constant([1, 0]), fill, place)
        ones = graph.op("Gather", from_one, graph.constant([0]), axis=axis)
        count = graph.op("Gather", graph.op("Shape", factors, dtype="int64"), graph.constant(axis))
        # The rank is not known here, and a subgraph must state it, so the product is carried flat.
        body, flat = Graph(graph), graph.constant([-1])
        counter, proceed, product = body.inputs = (
            Value("int64"),
            Value("bool"),
            Value(ones.dtype, (1,)),
        )
        row = body.op("Reshape", body.op("Gather", factors, counter, axis=axis), flat)
        body.outputs = proceed, replace(body.op("Mul", product, row), shape=(1,))
        inputs = count, graph.constant(True, "bool"), graph.op("Reshape", ones, flat)
        (last,) = graph.add("Loop", inputs, [Value(ones.dtype)], body=body)
        factors = graph.op("Reshape", last, graph.op("Shape", ones, dtype="int64"), allowzero=1)
    result = factors if keepdims else graph.op("Squeeze", factors, graph.constant(axes))
    return graph.cast(result, value.dtype)
