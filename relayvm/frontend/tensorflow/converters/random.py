"""Random draws, which are new each time a node runs.

In TensorFlow a seed fixes a sequence of runs. A compiled program keeps nothing from one run to the
next, so it ignores seeds.
"""

from __future__ import annotations

from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes import random
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops.indexing import take
from relayvm.ops.nn.composing import in_dtype
from relayvm.ops.random import entropy, fractions


@converts("RandomUniform")
def uniform(block: Builder, /, shape: Expr, *, dtype: str, seed: int, seed2: int) -> Expr:
    return fractions(entropy(), block.read_sizes(shape, signed=False), dtype)


@converts("RandomStandardNormal")
def normal(block: Builder, /, shape: Expr, *, dtype: str, seed: int, seed2: int) -> Expr:
    return random.normal(entropy(), block.read_sizes(shape, signed=False), dtype)


@converts("RandomUniformInt")
def integers(
    block: Builder, /, shape: Expr, low: Expr, high: Expr, *, seed: int, seed2: int
) -> Expr:
    low = block.checked(low, low < high, "minval must be less than maxval")
    return random.integers(entropy(), block.read_sizes(shape, signed=False), low, high)


@converts("RandomShuffle")
def shuffle(x: Expr, *, seed: int, seed2: int) -> Expr:
    return take(x, random.permutation(entropy(), x.shape[0]), axis=0) if x.rank else x


@converts("Multinomial")
def multinomial(
    block: Builder, /, logits: Expr, count: Expr, *, output_dtype: str, seed: int, seed2: int
) -> Expr:
    drawn = random.categorical(entropy(), logits, block.read_size(count, signed=False))
    return in_dtype(drawn, output_dtype)
