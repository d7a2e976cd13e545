"""Python's arithmetic on symbolic numbers, and the assertions that PyTorch makes about them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from relayvm import dtypes, sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype
from relayvm.sizes import Size, Symbolic


@converts("python::getitem")
def getitem(outputs: Sequence[Any], position: int) -> Any:
    if position >= len(outputs) or outputs[position] is None:
        raise UnsupportedError(f"output {position} of the operator before it is not supported")
    return outputs[position]


@converts("sym_size.int")
def size(x: Expr, dim: int) -> Size:
    return x.shape[dim]


@converts("sym_numel")
def numel(x: Expr) -> Size:
    return sizes.product(x.shape)


@converts("_local_scalar_dense", "item")
def item(block: Builder, /, x: Expr) -> Number:
    if x.dtype in dtypes.FLOATS:
        return in_dtype(as_scalar(x), "float64")
    return block.read_size(in_dtype(as_scalar(x), "int64"), "item")


def _power(base: Size, exponent: Size) -> Size:
    if not isinstance(exponent, int) or not 0 <= exponent < 64:
        raise UnsupportedError("a size can be raised only to a small fixed power")
    return sizes.product([base] * exponent)


def _arithmetic(
    name: str, on_sizes: Callable[..., Size] | None, on_floats: Callable[..., Expr]
) -> None:
    @converts(f"python::{name}")
    def convert(block: Builder, /, *operands: Number) -> Number:
        if on_sizes and all(isinstance(x, int | Symbolic) for x in operands):
            return on_sizes(*operands)
        result = on_floats(*(as_tensor(x, "float64") for x in operands))
        return block.read_size(result) if result.dtype == "bool" else result


_ARITHMETIC: dict[str, tuple[Callable[..., Size] | None, Callable[..., Expr]]] = {
    "add": (operator.add, ops.add),
    "sub": (operator.sub, ops.subtract),
    "mul": (operator.mul, ops.multiply),
    "neg": (operator.neg, ops.negative),
    "abs": (lambda a: sizes.maximum(a, -a), ops.abs_),
    "floordiv": (sizes.floor_divide, ops.floor_divide),
    "mod": (operator.mod, ops.floor_mod),
    "pow": (_power, ops.power),
    "truediv": (None, ops.divide),
    "sym_float": (None, lambda a: a),
    "_sym_sqrt": (None, ops.sqrt),
    "sym_min": (sizes.minimum, ops.minimum),
    "sym_max": (sizes.maximum, ops.maximum),
    "eq": (sizes.equal, ops.equal),
    "ne": (lambda a, b: 1 - sizes.equal(a, b), ops.not_equal),
    "lt": (sizes.less, ops.less),
    "gt": (lambda a, b: sizes.less(b, a), ops.greater),
    "le": (lambda a, b: 1 - sizes.less(b, a), ops.less_equal),
    "ge": (lambda a, b: 1 - sizes.less(a, b), ops.greater_equal),
}
for _name, _forms in _ARITHMETIC.items():
    _arithmetic(_name, *_forms)


def _rounding(names: Sequence[str], to_whole: Callable[[Expr], Expr]) -> None:
    @converts(*(f"python::{name}" for name in names))
    def convert(block: Builder, /, value: Number, digits: int | None = None) -> Size:
        if digits:
            raise UnsupportedError("a symbolic number can be rounded only to a whole one")
        if isinstance(value, int | Symbolic):
            return value
        return block.read_size(to_whole(as_tensor(value, "float64")).astype("int64"))


_rounding([math.floor.__name__], ops.floor)
_rounding([math.ceil.__name__], ops.ceil)
_rounding([math.trunc.__name__, "sym_int"], ops.trunc)
_rounding([round.__name__], ops.round_even)


@converts("python::sym_sum")
def sum_(*terms: Any) -> Size:
    """The terms come as one list, or one by one."""
    return reduce(operator.add, terms[0] if isinstance(terms[0], Sequence) else terms, 0)


@converts("python::and_")
def and_(a: Size, b: Size) -> Size:
    return sizes.minimum(*_truths(a, b))


@converts("python::or_")
def or_(a: Size, b: Size) -> Size:
    return sizes.maximum(*_truths(a, b))


def _truths(*values: Size) -> tuple[Size, ...]:
    if any(sizes.bounds(value)[1] > 1 for value in values):
        raise UnsupportedError("sizes have no bitwise arithmetic")
    return values


@converts("python::sym_not", "python::not_")
def not_(a: Size) -> Size:
    return sizes.equal(a, 0)


@converts("python::sym_ite")
def choose(condition: Size, then: Size, otherwise: Size) -> Size:
    return sizes.select(condition, then, otherwise)


@converts("_assert_scalar")
def assert_scalar(block: Builder, /, holds: Size, message: str) -> None:
    block.require(holds, message)


@converts("_assert_async", "_assert_async.msg")
def assert_tensor(block: Builder, /, holds: Expr, message: str = "an assertion failed") -> None:
    block.require(in_dtype(as_scalar(holds), "bool"), message)


@converts("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(block: Builder, /, value: Size, *, min: int | None, max: int | None) -> None:
    if min is not None:
        assert_scalar(block, 1 - sizes.less(value, min), f"a size must be at least {min}")
    if max is not None:
        assert_scalar(block, 1 - sizes.less(max, value), f"a size must be at most {max}")


@converts("_assert_tensor_metadata")
def assert_metadata(x: Expr, size: Any, stride: Any, dtype: str | None) -> None:
    """Dtypes are static, and strides are not ours to keep."""
