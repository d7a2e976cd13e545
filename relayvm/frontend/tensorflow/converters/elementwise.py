"""Arithmetic on corresponding elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes.activations import UNARY, gelu
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ops import elementwise as ops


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
