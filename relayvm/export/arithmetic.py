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


class Arithmetic:
    """Adds the nodes for each operation to a graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.op, self.constant, self.cast = graph.op, graph.constant, graph.cast

    def widened(self, value: Value) -> Value:
        return self.cast(value, _WIDER.get(value.dtype, value.dtype))

    def wrapping(self, value: Value) -> Value:
        """`value` in a dtype that all runtimes have, whose sums and products cast back the same."""
        return self.cast(value, "int64") if value.dtype == "uint64" else self.widened(value)

    def ordered(self, value: Value) -> Value:
        """Keys in a dtype that runtimes all have, which compare as the elements of `value` do."""
        keys = self.wrapping(value)
        return self.apply("xor", keys, _TOP_BIT) if value.dtype == "uint64" else keys

    def apply(self, operation: str, *operands: Value | float) -> Value:
        """One of the kernel language's `OPERATIONS`. A number takes the other operand's dtype."""
        dtype = next(x.dtype for x in operands if isinstance(x, Value))
        args = [x if isinstance(x, Value) else self.constant(x, dtype) for x in operands]
        if dtype == "bool" and operation in _ON_BOOLS:
            return self.op(_ON_BOOLS[operation], *args)
        if operation in ("shift_left", "shift_right"):
            return self._shift(operation, *args)
        if dtype == "uint64" and operation in ("negative", "equal"):
            signed = self.apply(operation, *(self.cast(x, "int64") for x in args))
            return signed if operation == "equal" else self.cast(signed, dtype)

        args = [self.widened(x) for x in args]
        if operation in _COMPARISONS:
            return self.op(_COMPARISONS[operation], *args, dtype="bool")
        if operation == "remainder":
            return self.cast(self._remainder(*args), dtype)
        if operation == "divide" and dtype in dtypes.INTEGERS:
            return self.cast(self._whole_quotient(*args), dtype)
        return self.cast(self.op(_ON_NUMBERS[operation], *args), dtype)

    def _whole_quotient(self, a: Value, b: Value) -> Value:
        """The least integer over -1 would kill the runtime's process, so that sign moves to `a`."""
        if b.dtype in dtypes.SIGNED and (b.data is None or (b.data == -1).any()):
            sign = self.select(self.apply("equal", b, -1), b, self.constant(1, b.dtype))
            a, b = self.op("Mul", a, sign), self.op("Mul", b, sign)
        return self.op("Div", a, self.nonzero(b))

    def nonzero(self, divisor: Value) -> Value:
        """1 in place of 0. Both arms of a guard are computed here, and neither may trap."""
        if divisor.data is not None and divisor.data.all():
            return divisor
        is_zero = self.cast(self.apply("equal", divisor, 0), divisor.dtype)
        return self.op("Add", divisor, is_zero)

    def _remainder(self, a: Value, b: Value) -> Value:
        if a.dtype in dtypes.FLOATS:
            return self.op("Mod", a, b, fmod=1)
        # With `fmod`, ONNX Runtime takes integers through float64, which rounds the large ones.
        return self.op("Sub", a, self.op("Mul", self.apply("divide", a, b), b))

    def _shift(self, operation: str, value: Value, count: Value) -> Value:
        """ONNX shifts only unsigned integers, and only by less than their width."""
        bits, count = self.cast(value, "int64"), self.cast(count, "int64")
        # Shifting in ones is shifting zeros into the complement.
        fill = self.constant(0)
        if operation == "shift_right" and value.dtype in dtypes.SIGNED:
            fill = self.apply("negative", self.cast(self.apply("less", bits, 0), "int64"))
        within = self.apply("and", count, 63)
        unsigned = [self.cast(x, "uint64") for x in (self.apply("xor", bits, fill), within)]
        moved = self.op("BitShift", *unsigned, direction=operation.removeprefix("shift_").upper())
        shifted = self.apply("xor", self.cast(moved, "int64"), fill)
        is_short = self.apply("equal", within, count)
        return self.cast(self.select(is_short, shifted, fill), value.dtype)

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        a, b = self.wrapping(then), self.wrapping(otherwise)
        return self.cast(self.op("Where", condition, a, b, dtype=a.dtype), then.dtype)

    def convert(self, value: Value, dtype: str) -> Value:
        """Relay's cast: a float saturates as an integer, and NaN becomes 0."""
        if value.dtype not in dtypes.FLOATS or dtype not in dtypes.INTEGERS:
            return self.cast(value, dtype)
        real = self.cast(value, "float32") if value.dtype in dtypes.HALVES else value
        low, high = dtypes.limits(dtype)
        result = self.cast(real, dtype)
        for condition, limit in [
            (self.apply("less", real, low), low),
            (self.apply("less_equal", float(high + 1), real), high),
            (self.is_nan(real), 0),
        ]:
            result = self.select(condition, self.constant(limit, dtype), result)
        return result

    def is_nan(self, value: Value) -> Value:
        return self.op("IsNaN", self.widened(value), dtype="bool")

    def with_nan(self, condition: Value, value: Value) -> Value:
        """NaN where the condition holds. ONNX lets a maximum or a minimum lose it."""
        return self.select(condition, self.constant(math.nan, value.dtype), value)

    def reduce(
        self, operation: str, value: Value, axes: Sequence[int], *, keepdims: bool = False
    ) -> Value:
        if not axes:
            return value
        if operation == "add" and value.dtype in dtypes.INTEGERS:
            return self._exact_sum(value, axes, keepdims)
        if operation == "multiply" and value.dtype in dtypes.INTEGERS:
            return self._exact_product(value, axes, keepdims)
        op_type = _REDUCTIONS[operation]
        compares = op_type in ("ReduceMin", "ReduceMax")
        terms = self.ordered(value) if compares else self.wrapping(value)
        result = self.op(op_type, terms, self.constant(axes), keepdims=int(keepdims))
        low, high = dtypes.limits(value.dtype)
        if compares and value.dtype in dtypes.FLOATS:
            result = self.with_nan(
                self.reduce("or", self.is_nan(terms), axes, keepdims=keepdims), result
            )
        if compares and value.dtype == "uint64":
            result = self.apply("xor", result, _TOP_BIT)
        elif compares and terms.dtype != value.dtype and high < math.inf:
            # Reducing nothing gives a limit of the wider dtype.
            result = self.apply("minimum", self.apply("maximum", result, low), high)
        return self.cast(result, value.dtype)

    def _exact_sum(self, value: Value, axes: Sequence[int], keepdims: bool) -> Value:
        """ONNX Runtime's ReduceSum rounds integers as float64, so take the last running total."""
        totals = self.wrapping(value)
        for axis in axes:
            from_zero = self.op("Pad", totals, self.constant([1, 0]), None, self.constant([axis]))
            running = self.op("CumSum", from_zero, self.constant(axis))
            totals = self.op("Gather", running, self.constant([-1]), axis=axis)
        result = totals if keepdims else self.op("Squeeze", totals, self.constant(axes))
        return self.cast(result, value.dtype)

    def _exact_product(self, value: Value, axes: Sequence[int], keepdims: bool) -> Value:
        """ONNX Runtime's ReduceProd rounds and saturates integers, so multiply slices in a Loop."""
        factors = self.wrapping(value)
        for axis in axes:
            fill, place = self.constant(1, factors.dtype), self.constant([axis])
            from_one = self.op("Pad", factors, self.constant([1, 0]), fill, place)
            ones = self.op("Gather", from_one, self.constant([0]), axis=axis)
            count = self.op("Gather", self.op("Shape", factors, dtype="int64"), self.constant(axis))
            # A subgraph must state a rank, which is not known here, so the product is carried flat.
            body, flat = Graph(self.graph), self.constant([-1])
            counter, proceed, product = Value("int64"), Value("bool"), Value(ones.dtype, (1,))
            body.inputs = counter, proceed, product
            row = body.op("Reshape", body.op("Gather", factors, counter, axis=axis), flat)
            body.outputs = proceed, replace(body.op("Mul", product, row), shape=(1,))
            inputs = count, self.constant(True, "bool"), self.op("Reshape", ones, flat)
            (last,) = self.graph.add("Loop", inputs, [Value(ones.dtype)], body=body)
            factors = self.op("Reshape", last, self.op("Shape", ones, dtype="int64"), allowzero=1)
        result = factors if keepdims else self.op("Squeeze", factors, self.constant(axes))
        return self.cast(result, value.dtype)
