"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes.reductions import (
    Axes,
    Rule,
    log_sum_exp,
    lp_norm,
    over,
    running,
    through_floats,
    total,
)
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import as_tensor, at_least_1d, axis_of
from relayvm.ir.expr import Expr
from relayvm.ops import cumulative, reduction
from relayvm.ops import elementwise as ops
from relayvm.ops.core import normalize_axis
from relayvm.ops.creation import iota
from relayvm.ops.helpers import in_dtype, in_shape, widened
from relayvm.ops.indexing import argwhere, gather, take
from relayvm.ops.shape import expand_dims

_Dims: TypeAlias = int | Sequence[int] | None

_mean, _max, _min = over(reduction.mean), over(reduction.max_), over(reduction.min_)


def _axes(x: Expr, dim: _Dims) -> Axes:
    """Naming no axis means all of them. At rank 0, PyTorch lets one be named all the same."""
    named = [dim] if isinstance(dim, int) else dim
    if not named or not x.rank:
        return tuple(range(x.rank))
    return tuple(sorted(normalize_axis(axis, x.rank) for axis in named))


def _reduction(names: str, rule: Rule) -> None:
    @converts(*names.split())
    def convert(
        node: Node,
        /,
        x: Expr,
        dim: _Dims = None,
        keepdim: bool = False,
        *,
        dtype: str | None = None,
    ) -> Expr:
        return rule(as_tensor(x, node.dtype), _axes(x, dim), keepdim)


_reduction("amax max", _max)
_reduction("amin min", _min)
_reduction("logsumexp", through_floats(log_sum_exp))
_reduction("mean mean.dim", _mean)
_reduction("prod prod.dim_int", over(reduction.prod))
_reduction("sum sum.dim_IntList", total)


def _logical(name: str, rule: Rule) -> None:
    @converts(name, f"{name}.dim", f"{name}.dims")
    def convert(x: Expr, dim: _Dims = None, keepdim: bool = False) -> Expr:
        """Only here does an empty list mean no axes."""
        axes = () if isinstance(dim, Sequence) and not dim else _axes(x, dim)
        return rule(in_dtype(x, "bool"), axes, keepdim)


_logical("all", over(reduction.all_))
_logical("any", over(reduction.any_))
converts("_is_all_true")(lambda x: reduction.all_(x))
converts("_is_any_true")(lambda x: reduction.any_(x))


def _extreme(name: str, value: Rule, find: Callable[..., Expr]) -> None:
    @converts(f"arg{name}")
    def position(x: Expr, dim: int | None, keepdim: bool) -> Expr:
        return find(x, _axes(x, dim), keepdim, dtype="int64")

    @converts(f"{name}.dim")
    def value_and_position(x: Expr, dim: int, keepdim: bool) -> list[Expr]:
        return [value(x, _axes(x, dim), keepdim), position(x, dim, keepdim)]


_extreme("max", _max, reduction.argmax)
_extreme("min", _min, reduction.argmin)


def _spread(name: str, finish: Callable[[Expr], Expr], *, with_mean: bool) -> None:
    @converts(f"{name}.correction")
    def convert(
        x: Expr, dim: _Dims, *, correction: float | None, keepdim: bool
    ) -> Expr | list[Expr]:
        x, axes = widened(x), _axes(x, dim)
        center = _mean(x, axes, True)
        gaps = x - center
        count = as_tensor(sizes.product(x.shape[axis] for axis in axes), x.dtype)
        freedom = ops.relu(count - as_tensor(1 if correction is None else correction, x.dtype))
        result = finish(total(gaps * gaps, axes, keepdim) / freedom)
        return [result, in_shape(center, result.shape)] if with_mean else result

    @converts(f"{name}.dim")
    def along(x: Expr, dim: _Dims, unbiased: bool, keepdim: bool) -> Expr | list[Expr]:
        return convert(x, dim, correction=int(unbiased), keepdim=keepdim)


_spread("var", lambda variance: variance, with_mean=False)
_spread("var_mean", lambda variance: variance, with_mean=True)
_spread("std", ops.sqrt, with_mean=False)
_spread("std_mean", ops.sqrt, with_mean=True)


@converts("linalg_vector_norm")
def norm(x: Expr, order: float, dim: _Dims, keepdim: bool, *, dtype: str | None = None) -> Expr:
    x, axes = widened(in_dtype(x, dtype or x.dtype)), _axes(x, dim)
    if order == 0:
        return total(ops.not_equal(x, 0).astype(x.dtype), axes, keepdim)
    if math.isinf(order):
        return (_max if order > 0 else _min)(ops.abs_(x), axes, keepdim)
    return lp_norm(x, order, lambda terms: total(terms, axes, keepdim))


@converts("cdist", "_cdist_forward")
def distances_between(a: Expr, b: Expr, order: float, compute_mode: int | None) -> Expr:
    """`compute_mode` chooses among ways to the same result."""
    return norm(expand_dims(a, a.rank - 1) - expand_dims(b, b.rank - 2), order, -1, False)


@converts("pdist", "_pdist_forward")
def distances_within(block: Builder, /, x: Expr, order: float) -> Expr:
    count = x.shape[0]
    pairs = block.emit(argwhere(expand_dims(iota(count), 1) < iota(count), "int64"))
    pairs = block.expect(pairs, [sizes.maximum(count * (count - 1) // 2, 0), 2])
    first, second = (take(x, take_one(pairs, side, 1), axis=0) for side in (0, 1))
    return norm(first - second, order, -1, False)


def _running(name: str, operator: Callable[..., Expr]) -> None:
    @converts(name)
    def convert(node: Node, /, x: Expr, dim: int, *, dtype: str | None = None) -> Expr:
        return running(operator, as_tensor(x, node.dtype), dim) if x.rank else x


_running("cumprod", cumulative.cumprod)
_running("cumsum", cumulative.cumsum)
_running("logcumsumexp", cumulative.logcumsumexp)


def _running_extreme(name: str, operator: Callable[..., Expr]) -> None:
    @converts(name)
    def convert(x: Expr, dim: int) -> list[Expr]:
        """The position is that of the last among equals, or of the last NaN."""
        axis, data = axis_of(x, dim), at_least_1d(x)
        numbers = in_dtype(data, "uint8") if x.dtype == "bool" else data
        is_extreme = ops.logical_or(ops.equal(numbers, operator(numbers, axis)), ops.isnan(numbers))
        steps = expand_dims(iota(data.shape[axis]), 1, data.rank - axis - 1)
        places = cumulative.running_max(ops.where(is_extreme, steps, 0), axis)
        return [in_shape(part, x.shape) for part in (gather(data, places, axis=axis), places)]


_running_extreme("cummax", cumulative.running_max)
_running_extreme("cummin", cumulative.running_min)
