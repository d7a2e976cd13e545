"""Operators that make tensors from sizes and scalars, or draw them at random.

What PyTorch leaves unset is 0 here. Draws are new each time a node runs, whatever PyTorch's seed.
"""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes, sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar
from relayvm.frontend.recipes import random, slicing
from relayvm.frontend.recipes.ranges import all_below, require_reachable
from relayvm.frontend.recipes.reshaping import common_shape
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import creation
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.random import entropy, fractions
from relayvm.ops.sorting import topk
from relayvm.sizes import Size, Symbolic


@converts("full")
def full(node: Node, /, shape: Sequence[Size], value: Number, *, dtype: str | None = None) -> Expr:
    return creation.full(as_scalar(as_tensor(value, node.dtype)), shape)


@converts("full_like", "fill.Scalar", "fill.Tensor")
def full_like(node: Node, /, x: Expr, value: Number, *, dtype: str | None = None) -> Expr:
    return full(node, x.shape, value)


@converts("new_full")
def new_full(
    node: Node, /, x: Expr, shape: Sequence[Size], value: Number, *, dtype: str | None
) -> Expr:
    return full(node, shape, value)


@converts("scalar_tensor")
def scalar_tensor(node: Node, /, value: Number, *, dtype: str | None) -> Expr:
    return as_tensor(value, node.dtype)


def _filled(value: int, plain: Sequence[str], like: Sequence[str], new: Sequence[str]) -> None:
    @converts(*plain)
    def of_shape(node: Node, /, shape: Sequence[Size], *strides: object, dtype: str | None) -> Expr:
        return full(node, shape, value)

    @converts(*like)
    def of_tensor(node: Node, /, x: Expr, *, dtype: str | None = None) -> Expr:
        return full(node, x.shape, value)

    @converts(*new)
    def of_both(
        node: Node, /, x: Expr, shape: Sequence[Size], *strides: object, dtype: str | None
    ) -> Expr:
        return full(node, shape, value)


_filled(1, ["ones"], ["ones_like"], ["new_ones"])
_filled(
    0,
    ["zeros", "empty.memory_format", "empty_strided", "empty_permuted"],
    ["zeros_like", "empty_like"],
    ["new_zeros", "new_empty", "new_empty_strided"],
)


@converts("arange")
def arange_to(block: Builder, node: Node, /, end: Number, *, dtype: str | None) -> Expr:
    return arange(block, node, 0, end, dtype=dtype)


@converts("arange.start", "arange.start_step")
def arange(
    block: Builder,
    node: Node,
    /,
    start: Number,
    end: Number,
    step: Number = 1,
    *,
    dtype: str | None,
) -> Expr:
    is_whole = all(isinstance(bound, int | Symbolic) for bound in (start, end, step))
    # Only for int64 does PyTorch drop the bounds' fractions before it counts the steps.
    wide = "int64" if is_whole or node.dtype == "int64" else "float64"
    first, last, stride = (block.emit(as_tensor(bound, wide)) for bound in (start, end, step))
    require_reachable(block, first, last, stride)
    if isinstance(start, int | Symbolic) and isinstance(end, int | Symbolic) and step == 1:
        count = end - start  # The check above spares it a maximum with 0.
    else:
        count = creation.arange.define(block, first, last, stride, dtype=wide).shape[0]
    if node.dtype not in dtypes.FLOATS:
        wide, first, stride = "int64", as_tensor(first, "int64"), as_tensor(stride, "int64")
    places = creation.iota(count, wide)
    return places if (start, step) == (0, 1) else first + places * stride


@converts("linspace")
def linspace(node: Node, /, start: Number, end: Number, steps: Size, *, dtype: str | None) -> Expr:
    """Each half counts from its own end, so that both ends are exact."""
    first, last = (as_tensor(as_tensor(x, node.dtype), "float64") for x in (start, end))
    gaps = as_tensor(sizes.maximum(steps - 1, 1), "float64")
    places, stride = creation.iota(steps, "float64"), (last - first) / gaps
    is_early = places < as_tensor(sizes.maximum(steps // 2, 1), "float64")
    return ops.where(is_early, first + places * stride, last - (gaps - places) * stride)


@converts("eye", "eye.m")
def eye(rows: Size, columns: Size | None = None, *, dtype: str | None) -> Expr:
    return slicing.eye(rows, rows if columns is None else columns)


@converts("one_hot")
def one_hot(block: Builder, /, indices: Expr, classes: Size) -> Expr:
    """PyTorch cannot export this unless the number of classes is given."""
    fits = all_below(indices, classes)
    block.require(fits, "a class is negative, or not below the number of classes")
    return creation.one_hot(indices, as_tensor(1, "int64"), as_tensor(0, "int64"), classes)


def _shape(given: Expr | Sequence[Size]) -> Sequence[Size]:
    return given.shape if isinstance(given, Expr) else given


@converts("rand", "rand_like")
def uniform(node: Node, /, like: Expr | Sequence[Size], *, dtype: str | None) -> Expr:
    return fractions(entropy(), _shape(like), node.dtype)


@converts("randn", "randn_like")
def normal(node: Node, /, like: Expr | Sequence[Size], *, dtype: str | None) -> Expr:
    return random.normal(entropy(), _shape(like), node.dtype)


@converts("uniform")
def uniform_between(x: Expr, low: float, high: float) -> Expr:
    return low + (high - low) * fractions(entropy(), x.shape, x.dtype)


@converts("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor")
def normal_around(node: Node, /, mean: Number, deviation: Number) -> Expr:
    mean, deviation = as_tensor(mean, node.dtype), as_tensor(deviation, node.dtype)
    return mean + deviation * normal(node, common_shape(mean.shape, deviation.shape), dtype=None)


@converts("normal_functional")
def normal_like(x: Expr, mean: float, deviation: float) -> Expr:
    return random.normal(entropy(), x.shape, x.dtype, mean, deviation)


@converts("exponential")
def exponential(x: Expr, rate: float) -> Expr:
    return -ops.log1p(-fractions(entropy(), x.shape, "float64")) / rate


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


@converts("randint_like", "randint_like.low_dtype")
def integers_like(block: Builder, /, x: Expr, *bounds: Size, dtype: str | None) -> Expr:
    low, high = (0, *bounds)[-2:]
    return integers(block, low, high, x.shape, dtype=dtype)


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
