"""Reductions over a set of axes that may be empty, running totals, and statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from relayvm.frontend.operands import flip, in_floats
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.elementwise import rsqrt
from relayvm.ops.helpers import in_dtype, in_shape, widened

Axes: TypeAlias = tuple[int, ...]
Rule: TypeAlias = Callable[[Expr, Axes, bool], Expr]


def over(operator: Callable[..., Expr]) -> Rule:
    """Relay reads no axes as all of them, and this rule as none."""
    return lambda data, axes, keepdims: operator(data, axes, keepdims) if axes else data


def through_floats(rule: Rule) -> Rule:
    """`rule` in float32 or float64, as half precision or integers would spoil its several steps."""
    return lambda data, axes, keepdims: in_floats(lambda x: rule(x, axes, keepdims), data)


total = over(reduction.sum_)


def lp_norm(x: Expr, p: float, add_up: Callable[[Expr], Expr]) -> Expr:
    """The p-norm over whatever `add_up` sums."""
    wide = widened(x)
    if p == 1:
        norm = add_up(elementwise.abs_(wide))
    elif p == 2:
        norm = elementwise.sqrt(add_up(wide * wide))
    else:
        powers = elementwise.power(elementwise.abs_(wide), p)
        norm = elementwise.power(add_up(powers), 1 / p if p else math.inf)
    return in_dtype(norm, x.dtype)


def euclidean_norm(data: Expr, axes: Axes, keepdims: bool) -> Expr:
    return lp_norm(data, 2, lambda terms: total(terms, axes, keepdims))


def log_sum_exp(data: Expr, axes: Axes, keepdims: bool) -> Expr:
    if not axes:
        return data
    peak = reduction.max_(data, axes, True)
    shift = elementwise.where(elementwise.isfinite(peak), peak, elementwise.zeros_like(peak))
    summed = reduction.sum_(elementwise.exp(data - shift), axes, keepdims)
    return elementwise.log(summed) + in_shape(shift, summed.shape)


def running(
    operator: Callable[..., Expr],
    data: Expr,
    axis: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Expr:
    """A cumulative operator, from either end of an axis."""

    def oriented(x: Expr) -> Expr:
        return flip(x, axis) if reverse else x

    return oriented(operator(oriented(data), axis, exclusive=exclusive))


def moments(x: Expr, axes: Sequence[int], *, keepdims: bool = True) -> tuple[Expr, Expr]:
    """The mean and the variance."""
    centered = x - reduction.mean(x, axes, keepdims=True)
    return (
        reduction.mean(x, axes, keepdims=keepdims),
        reduction.mean(centered * centered, axes, keepdims=keepdims),
    )


def inverse_rms(x: Expr, axes: Sequence[int], epsilon: float) -> Expr:
    """One over the root of the mean square, with its axes kept."""
    return rsqrt(reduction.mean(x * x, axes, keepdims=True) + epsilon)
