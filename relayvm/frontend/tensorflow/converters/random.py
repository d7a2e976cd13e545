"""Random draws, which are new each time a node runs.

In TensorFlow a seed fixes a sequence of runs. A compiled program keeps nothing from one run to the
next, so each run draws anew. Within a run, nodes with equal seeds draw alike, as programs that
shuffle or crop two tensors in step rely on.
"""

from __future__ import annotations

from collections.abc import Iterable

from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes import random
from relayvm.frontend.tensorflow.graph import Node
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import in_dtype
from relayvm.ops.indexing import take
from relayvm.ops.random import entropy, fractions


def replace_seeds(block: Builder, nodes: Iterable[Node]) -> None:
    """Draw a key for each pair of seeds as the run starts, and give it to the nodes as `key`."""
    keys: dict[tuple[int, int], Expr] = {}
    for node in nodes:
        seeds = node.attrs.pop("seed", 0), node.attrs.pop("seed2", 0)
        if any(seeds):
            if seeds not in keys:
                keys[seeds] = block.emit(entropy())
            node.attrs["key"] = keys[seeds]


def _key(shared: Expr | None) -> Expr:
    return entropy() if shared is None else random.key_of_iteration(shared)


@converts("RandomUniform")
def uniform(block: Builder, /, shape: Expr, *, dtype: str, key: Expr | None = None) -> Expr:
    return fractions(_key(key), block.read_sizes(shape, signed=False), dtype)


@converts("RandomStandardNormal")
def normal(block: Builder, /, shape: Expr, *, dtype: str, key: Expr | None = None) -> Expr:
    return random.normal(_key(key), block.read_sizes(shape, signed=False), dtype)


@converts("RandomUniformInt")
def integers(
    block: Builder, /, shape: Expr, low: Expr, high: Expr, *, key: Expr | None = None
) -> Expr:
    low = block.checked(low, low < high, "minval must be less than maxval")
    return random.integers(_key(key), block.read_sizes(shape, signed=False), low, high)


@converts("RandomShuffle")
def shuffle(x: Expr, *, key: Expr | None = None) -> Expr:
    return take(x, random.permutation(_key(key), x.shape[0]), axis=0) if x.rank else x


@converts("Multinomial")
def multinomial(
    block: Builder, /, logits: Expr, count: Expr, *, output_dtype: str, key: Expr | None = None
) -> Expr:
    drawn = random.categorical(_key(key), logits, block.read_size(count, signed=False))
    return in_dtype(drawn, output_dtype)
