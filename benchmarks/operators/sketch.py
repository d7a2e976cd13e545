"""A graph that makes up its own inputs and weights, so that a case takes one line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from benchmarks.engines import Array, Feed
from benchmarks.graphs import Graph

OPSET = 21


class Sketch(Graph):
    """A size that is written as a float is left to the run, and is multiplied by `scale`."""

    def __init__(self, scale: float) -> None:
        super().__init__("case")
        self.feed: Feed = {}
        self._scale, self._random = scale, np.random.default_rng(0)

    def x(self, *shape: float, dtype: str = "float32", within: Sequence[float] = ()) -> str:
        """An input, of normal values unless they are uniform `within` two bounds."""
        name = f"x{len(self.feed)}"
        actual = [n if isinstance(n, int) else self.scaled(n) for n in shape]
        self.feed[name] = self.w(*actual, dtype=dtype, within=within)
        return self.input(name, dtype, *(n if isinstance(n, int) else f"n{n:.0f}" for n in shape))

    def indices(self, *shape: float, below: float) -> str:
        limit = below if isinstance(below, int) else self.scaled(below)
        return self.x(*shape, dtype="int64", within=(0, limit))

    def w(self, *shape: int, dtype: str = "float32", within: Sequence[float] = ()) -> Array:
        if dtype == "bool":
            return self._random.random(shape) < 0.5
        within = within or (() if dtype.startswith("float") else (0, 64))
        random = self._random
        values = (
            random.uniform(within[0], within[1], shape) if within else random.normal(size=shape)
        )
        return np.asarray(values).astype(dtype)

    def scaled(self, size: float) -> int:
        return max(round(size * self._scale), 1)

    def finish(self, results: Any) -> onnx.ModelProto:
        for name in [results] if isinstance(results, str) else results:
            self._proto.output.add(name=name)
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        return onnx.helper.make_model(self._proto, opset_imports=opsets, ir_version=10)
