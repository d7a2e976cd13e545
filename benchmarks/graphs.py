"""Writes ONNX graphs as Python: `graph.Relu(graph.MatMul(x, weights))`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17


class Graph:
    """A value is its name. An operand that is not a name becomes a weight."""

    def __init__(self, name: str, outer: Graph | None = None) -> None:
        self._proto = onnx.GraphProto(name=name)
        self._root: Graph = outer._root if outer else self
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._node, operator)

    def input(self, name: str, dtype: str, *shape: int | str | None) -> str:
        self._proto.input.append(_declare(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: str, *shape: int | str | None) -> None:
        self._proto.node.append(helper.make_node("Identity", [value], [name]))
        self._proto.output.append(_declare(name, dtype, shape))

    def weight(self, value: Any) -> str:
        name = f"weight_{next(self._numbers)}"
        self._root._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def loop_body(self) -> tuple[Graph, str, str]:
        """A new graph, with its first two inputs: the trip's number and the condition."""
        body = Graph("body", self)
        return body, body.input("trip", "int64"), body.input("going", "bool")

    def loop(self, body: Graph, trips: str, *initial: Any) -> Any:
        results = len(body._proto.output) - 1
        return self._node("Loop", trips, True, *initial, body=body._proto, results=results)

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(self._proto, opset_imports=opsets, ir_version=8)
        onnx.checker.check_model(model, full_check=True)
        return model

    def _node(self, operator: str, *operands: Any, results: int = 1, **attributes: Any) -> Any:
        inputs = [item if isinstance(item, str) else self.weight(item) for item in operands]
        outputs = [f"{operator.lower()}_{next(self._numbers)}" for _ in range(results)]
        self._proto.node.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0] if results == 1 else outputs


def _declare(name: str, dtype: str, shape: tuple[int | str | None, ...]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)
