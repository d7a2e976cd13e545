"""Random draws, which are new each time a node runs. PyTorch's seed has no effect on them."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes import random
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.random import entropy, fractions
from relayvm.ops.sorting import topk
from relayvm.sizes import Size


def _shape(given: Expr | Sequence[Size]) -> Sequence[Size]:
    return given.shape if isinstance(given, Expr) else given


@converts("rand", "rand_like")
def uniform(node: Node, /, like: Expr | Sequence[Size], *, dtype: str | None) -> Expr:
    return fractions(entropy(), _shape(like), node.dtype)


@converts("randn", "randn_like")
def normal(node: Node, /, like: Expr | Sequence[Size], *, dtype: str | None) -> Expr:
    return random.normal(entropy(), _shape(like), node.dtype)


@converts("randint.low")
def integers(
    block: Builder, /, low: Size, high: Size, shape: Sequence[Size], *, dtype: str | None
) -> Expr:
    start = block.checked(as_tensor(low, "int64"), sizes.less(low, high), "low must be below high")
    return random.integers(entropy(), shape, start, as_tensor(high, "int64"))


@converts("randint")
def integers_below(
    block: Builder, /, high: Size, shape: Sequence[Size], *, dtype: str | None
) -> Expr:
    return integers(block, 0, high, shape, dtype=dtype)


@converts("randperm")
def permutation(length: Size, *, dtype: str | None) -> Expr:
    return random.permutation(entropy(), length)


@converts("bernoulli", "bernoulli.p")
def bernoulli(x: Expr, chance: float | None = None) -> Expr:
    chances = as_tensor(x if chance is None else chance, "float64")
    return fractions(entropy(), x.shape, "float64") < chances


@converts("multinomial")
def multinomial(weights: Expr, count: Size, replacement: bool) -> Expr:
    *batch, classes = weights.shape
    rows = in_shape(in_dtype(weights, "float64"), [sizes.product(batch), classes])
    if replacement:
        drawn = random.categorical(entropy(), ops.log(rows), count)
    else:
        # A race: each class arrives after an exponential wait, whose rate is its weight.
        waits = -ops.log(fractions(entropy(), rows.shape, "float64")) / rows
        drawn = topk(waits, count, -1, "indices", is_ascend=True, dtype="int64", allowzero=True)
    return in_shape(drawn, [*batch, count])
