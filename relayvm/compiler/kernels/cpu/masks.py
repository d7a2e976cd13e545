"""Finding the keys that a mask hides from a block of queries, so that attention can skip them.

A softmax gives exactly no weight to a key whose bias is hugely negative, provided that its score is
moderate and another key's bias is. Each run checks all that, so skipping changes no answer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Attention
from relayvm.compiler.analysis.space import reductions_in
from relayvm.compiler.kernels.evaluate import Evaluator
from relayvm.kernel import traversal
from relayvm.kernel.scalar import (
    Apply,
    Buffer,
    Lane,
    Literal,
    Load,
    Reduce,
    Scalar,
    as_scalar,
    extent_of,
    guard,
    maximum,
    minimum,
    select,
)
from relayvm.sizes import Size, Symbol

# With operands and factors up to `_MODERATE`, a score is far less than the gap between the others.
_MODERATE, _VISIBLE, _HIDDEN = 2.0**20, -(2.0**90), -(2.0**100)
_STEP = 32


class Window(NamedTuple):
    """The keys from `first` on, as many as `key` counts."""

    first: Size
    key: Symbol


def find_bias(found: Attention) -> Scalar | None:
    """What a softmax adds to the scores, if that varies with both the query and the key."""
    key, score = found.scores.column, found.scores.total
    match found.weights:
        case Apply("multiply", (Apply("decay", (Apply("subtract", (x, peak)),)) as share, _)):
            passes = [r for r in reductions_in(found.weights) if r is not score]
            bodies = [(r.operation, r.body) for r in passes]
            if passes[0] is not peak or bodies != [("maximum", x), ("add", share)]:
                return None
            if score.dtype == x.dtype == "float32" and _gain(x, score) <= _MODERATE:
                bias = traversal.replace(x, {score: as_scalar(0, "float32")})
                return bias if key in bias.symbols and bias.symbols & {*found.rows} else None
    return None


def _gain(node: Scalar, score: Scalar, *, is_biased: bool = True) -> float:
    """At most how far `node` moves for each unit that the score is away from 0."""
    if node is score:
        return 1
    if not isinstance(node, Apply):
        return math.inf
    moving = [arg for arg in node.args if score in traversal.walk(arg)]
    if len(moving) != 1:
        return math.inf
    (inner,), others = moving, [arg for arg in node.args if arg is not moving[0]]
    match node.operation, others:
        case "add" | "maximum", _ if is_biased:
            return _gain(inner, score)
        case "select", _ if is_biased and inner is not node.args[0]:
            return _gain(inner, score)
        case "multiply", [Literal() as factor]:
            return abs(float(factor.value)) * _gain(inner, score, is_biased=False)
        case "divide", [Literal() as factor] if inner is node.args[0] and factor.value:
            return _gain(inner, score, is_biased=False) / abs(float(factor.value))
        case "tanh", _:
            return _gain(inner, score, is_biased=False)
    return math.inf


def is_moderate(evaluator: Evaluator, value: Scalar | Buffer, axis: Symbol | None = None) -> Scalar:
    """Whether all of a buffer, or of a value along an axis, is small enough. NaN is not."""
    if isinstance(value, Buffer):
        value = Load(value, axis := Symbol("i", extent=value.size))
    assert axis is not None
    (peak,) = evaluator.evaluate([Reduce("maximum", (axis,), abs(value), value.dtype)])
    return peak <= _MODERATE


def find_window(
    evaluator: Evaluator,
    key: Symbol,
    rows: Size,
    bias_of: Callable[[Size], Scalar],
    may_skip: Callable[[Size], Scalar],
    multiple: int,
) -> Window:
    """The keys that any of so many rows can see. The first is at a `multiple`."""
    nest, count, lane = evaluator.nest, extent_of(key), Lane(_STEP)
    steps = sizes.ceil_divide(count, _STEP)
    before, after = (nest.variable(steps) for _ in range(2))  # The steps that all rows can skip.
    with nest.loop(rows) as row, nest.if_(before + after > 0):
        is_allowed, bias = nest.let(may_skip(row)), bias_of(row)
        for skipped in (before, after):
            done, best = nest.variable(0), nest.variable(-math.inf, "float32")
            with nest.while_((done < steps) & (best <= _HIDDEN)):
                step = nest.define(nest.index(done if skipped is before else steps - 1 - done))
                value = traversal.substitute(bias, {key: step * _STEP + lane})
                biases = nest.let(guard(step * _STEP + lane < count, value, -math.inf))
                nest.assign(best, Reduce("maximum", (lane,), biases, "float32"))
                nest.assign(done, done + 1)
            nest.assign(
                skipped, select(is_allowed & (best >= _VISIBLE), minimum(skipped, done - 1), 0)
            )
    first = nest.define(nest.index(before) * _STEP // multiple * multiple)
    end = minimum((steps - after) * _STEP, as_scalar(count, "int64"))
    return Window(first, Symbol("key", extent=nest.define(nest.index(maximum(end - first, 0)))))


def within(value: Scalar, key: Symbol, window: Window) -> Scalar:
    """`value`, with its passes along the row, over only the window's keys."""
    at = {key: window.first + window.key}

    def narrowed(node: Scalar) -> Scalar:
        if not (isinstance(node, Reduce) and node.axes == (key,)):
            return node
        return Reduce(
            node.operation, (window.key,), traversal.substitute(node.body, at), node.dtype
        )

    return traversal.substitute(traversal.transform(value, narrowed), at)
