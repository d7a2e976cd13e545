"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.frontend.operands import normalize_axis, with_dtype
from relayvm.frontend.recipes.reductions import Axes, Rule, over, running
from relayvm.frontend.torch.registry import Node, converts
from relayvm.ir.expr import Expr
from relayvm.ops import cumulative, reduction


def _axes(x: Expr, dim: int | Sequence[int] | None) -> Axes:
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
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        *,
        dtype: str | None = None,
    ) -> Expr:
        return rule(with_dtype(x, node.dtype), _axes(x, dim), keepdim)


_reduction("all all.dim", over(reduction.all_))
_reduction("amax max", over(reduction.max_))
_reduction("amin min", over(reduction.min_))
_reduction("any any.dim", over(reduction.any_))
_reduction("mean mean.dim", over(reduction.mean))
_reduction("sum sum.dim_IntList", over(reduction.sum_))


@converts("cumsum")
def cumsum(node: Node, /, x: Expr, dim: int, *, dtype: str | None) -> Expr:
    return running(cumulative.cumsum, with_dtype(x, node.dtype), dim) if x.rank else x
