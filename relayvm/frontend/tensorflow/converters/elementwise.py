"""Operators on corresponding elements: arithmetic, logic, casts, activations and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes import activations, special
from relayvm.frontend.recipes.activations import UNARY, gelu
from relayvm.frontend.recipes.bits import join_bits, same_bits, split_bits
from relayvm.frontend.recipes.indexing import from_start
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import supported
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import cast_to, in_shape
from relayvm.ops.indexing import take
from relayvm.ops.nn.normalization import log_softmax, softmax
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import expand_dims


def unary(names: str, operator: Callable[[Expr], Expr]) -> None:
    @converts(*names.split())
    def convert(x: Expr) -> Expr:
        return operator(x)


def binary(names: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(*names.split())
    def convert(x: Expr, y: Expr) -> Expr:
        return operator(x, y)


def _square(x: Expr) -> Expr:
    return x * x


def _unless_zero(factor: Expr, result: Expr) -> Expr:
    """0 where `factor` is, even if the result there is NaN."""
    return ops.where(ops.equal(factor, 0), 0, result)


for _name, _operator in UNARY.items():
    unary(_name, _operator)
unary("Erf", ops.erf)
unary("Erfc", ops.erfc)
unary("Erfinv", special.erfinv)
unary("Lgamma", ops.lgamma)
unary("Inv", UNARY["Reciprocal"])
unary("Rint", ops.round_even)
unary("Rsqrt", ops.rsqrt)
unary("Sign", ops.sign)
unary("Square", _square)

binary("Add AddV2", ops.add)
binary("Atan2", ops.atan2)
binary("Div RealDiv", ops.divide)
binary("DivNoNan", lambda x, y: _unless_zero(y, x / y))
binary("FloorDiv", ops.floor_divide)
binary("FloorMod", ops.floor_mod)
binary("Maximum", ops.maximum)
binary("Minimum", ops.minimum)
binary("Mod TruncateMod", ops.trunc_mod)
binary("MulNoNan", lambda x, y: _unless_zero(y, x * y))
binary("Pow", ops.power)
binary("SquaredDifference", lambda x, y: _square(x - y))
binary("Sub", ops.subtract)
binary("TruncateDiv", ops.trunc_divide)
binary("Xdivy", lambda x, y: _unless_zero(x, x / y))
binary("Xlog1py", lambda x, y: _unless_zero(x, x * ops.log1p(y)))
binary("Xlogy", lambda x, y: _unless_zero(x, x * ops.log(y)))


@converts("Mul")
def multiply(block: Builder, /, x: Expr, y: Expr) -> Expr:
    """TensorFlow spells GELU as `0.5 * x * erfc(-x * sqrt(0.5))`, and `erf` is far quicker."""
    halved = _scaled_by(block, x, 0.5)
    negated = _scaled_by(block, _operand_of(block, y, ops.erfc), math.sqrt(0.5))
    if halved is not None and halved is _operand_of(block, negated, ops.negative):
        return gelu(halved)
    return x * y


def _operand_of(block: Builder, value: Expr | None, operator: Expr) -> Expr | None:
    made = None if value is None else block.definition(value)
    return made.args[0] if isinstance(made, Call) and made.op is operator else None


def _scaled_by(block: Builder, value: Expr | None, factor: float) -> Expr | None:
    """What `value` is that multiple of, if it was made so."""
    made = None if value is None else block.definition(value)
    if not (isinstance(made, Call) and made.op is ops.multiply):
        return None
    wanted = constant(factor, made.dtype).data
    for kept, other in (made.args, made.args[::-1]):
        if isinstance(other, Constant) and np.array_equal(other.data, wanted):
            return kept
    return None


@converts("AddN", "AccumulateNV2")
def add_n(block: Builder, /, terms: Sequence[Expr], *, shape: Any = None) -> Expr:
    return reduce(lambda a, b: block.emit(a) + b, terms)


@converts("ClipByValue")
def clip_by_value(x: Expr, low: Expr, high: Expr) -> Expr:
    return ops.maximum(ops.minimum(x, high), low)


def _width(x: Expr) -> int:
    return 8 * dtypes.itemsize(x.dtype)


def _count_ones(x: Expr) -> Expr:
    bits = ops.right_shift(expand_dims(x, x.rank), Constant(np.arange(_width(x), dtype=x.dtype)))
    return sum_(ops.bitwise_and(bits, 1).astype("uint8"), -1)


unary("Invert", ops.bitwise_not)
unary("IsFinite", ops.isfinite)
unary("IsInf", ops.isinf)
unary("IsNan", ops.isnan)
unary("LogicalNot", ops.logical_not)
unary("PopulationCount", _count_ones)

binary("BitwiseAnd", ops.bitwise_and)
binary("BitwiseOr", ops.bitwise_or)
binary("BitwiseXor", ops.bitwise_xor)
binary("Greater", ops.greater)
binary("GreaterEqual", ops.greater_equal)
binary("Less", ops.less)
binary("LessEqual", ops.less_equal)
binary("LogicalAnd", ops.logical_and)
binary("LogicalOr", ops.logical_or)

# TensorFlow holds a shift within the width.
binary("LeftShift", lambda x, y: ops.left_shift(x, ops.clip(y, 0, _width(x) - 1)))
binary("RightShift", lambda x, y: ops.right_shift(x, ops.clip(y, 0, _width(x) - 1)))


def _equality(op: str, operator: Callable[[Expr, Expr], Expr], *, if_unlike: bool) -> None:
    @converts(op)
    def convert(x: Expr, y: Expr, *, incompatible_shape_error: bool) -> Expr:
        """Sizes that turn out not to broadcast only at run time fail, since ranks are static."""
        pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
        known = [{a, b} - {1} for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
        if not incompatible_shape_error and any(len(lengths) > 1 for lengths in known):
            return constant(if_unlike, "bool")
        return operator(x, y)


_equality("Equal", ops.equal, if_unlike=False)
_equality("NotEqual", ops.not_equal, if_unlike=True)


@converts("ApproximateEqual")
def approximate_equal(x: Expr, y: Expr, *, tolerance: float) -> Expr:
    return ops.abs_(x - y) <= tolerance


@converts("SelectV2")
def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return ops.where(condition, then, otherwise)


@converts("Select")
def select_rows(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """A vector of conditions chooses along the first axis."""
    if condition.rank == 1:
        condition = in_shape(condition, [*condition.shape, *[1] * (then.rank - 1)])
    return ops.where(condition, then, otherwise)


@converts("Cast")
def cast(x: Expr, *, DstT: str) -> Expr:
    return cast_to(x, supported(DstT))


@converts("Bitcast")
def bitcast(block: Builder, /, x: Expr, *, type: str) -> Expr:
    old, new = dtypes.itemsize(x.dtype), dtypes.itemsize(supported(type))
    if old < new:
        return join_bits(block.expect(x, [*x.shape[:-1], new // old]), type)
    return same_bits(x, type) if old == new else split_bits(x, type)


unary("Elu", activations.elu)
unary("LogSoftmax", log_softmax)
unary("Relu6", lambda x: ops.clip(x, 0, 6))
unary("Selu", activations.selu)
unary("Softmax", softmax)
unary("Softplus", activations.softplus)
unary("Softsign", activations.softsign)


@converts("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return activations.leaky_relu(x, alpha)


@converts("SoftmaxCrossEntropyWithLogits")
def cross_entropy(logits: Expr, labels: Expr) -> list[Expr]:
    """The loss and its gradient."""
    return [-sum_(labels * log_softmax(logits), -1), softmax(logits) - labels]


@converts("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(logits: Expr, labels: Expr) -> list[Expr]:
    """The loss alone, since its gradient is for training."""
    return [-take(log_softmax(logits), from_start(labels), axis=1, batch_dims=1, mode="raise")]
