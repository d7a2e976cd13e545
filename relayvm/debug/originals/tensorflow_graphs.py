"""A SavedModel, a Keras model, a function or a frozen graph in TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from relayvm.debug.originals.base import Exposed, Feed, NodeValue, running
from relayvm.frontend.inputs import Shapes
from relayvm.frontend.tensorflow import sources
from relayvm.frontend.tensorflow.frames import make_structured
from relayvm.frontend.tensorflow.graph import Graph, Node, Output, in_order, reachable
from relayvm.frontend.tensorflow.model import convert, open_model
from relayvm.frontend.tensorflow.resources import WRITES_TABLE

# Constants are not worth comparing, and the others have a value only inside a loop or a branch.
_PASSED_OVER = ("Const", "Placeholder", "PlaceholderWithDefault", "Enter", "Switch", "_SwitchN")


class TensorFlowModel:
    framework = "TensorFlow"

    def __init__(
        self,
        source: Any,
        shapes: Shapes | None,
        signature: str | None,
        outputs: Sequence[str] | None,
    ) -> None:
        self._source, self._signature = open_model(source, shapes), signature
        self.module = convert(self._source, shapes, signature, outputs)
        self._outputs = self.module["main"].attrs["output_names"]

    def run(self, inputs: Feed) -> list[Any]:
        if isinstance(self._runnable, tf.compat.v1.GraphDef):
            return _fetch(_graph_of(self._runnable), self._outputs, inputs)
        given = iter(inputs.values())
        args, kwargs = tf.nest.map_structure(
            lambda x: tf.constant(_for(x, next(given))) if isinstance(x, tf.TensorSpec) else x,
            self._runnable.structured_input_signature,
        )
        with running():
            result = self._runnable(*args, **kwargs)
        return [_as_array(x) for x in tf.nest.flatten(result) if x is not None]

    def expose(self, inputs: Feed) -> Exposed:
        """Only a graph without calls has a name for each value, so functions are inlined."""
        graph_def, outputs, names = self._runnable, self._outputs, list(inputs)
        if not isinstance(graph_def, tf.compat.v1.GraphDef):
            with running():
                frozen = convert_variables_to_constants_v2(graph_def, False, True)
            graph_def, outputs = frozen.graph.as_graph_def(), [x.name for x in frozen.outputs]
            names = [x.op.name for x in frozen.inputs]
        feed = dict(zip(names, inputs.values(), strict=False))
        graph = _graph_of(graph_def)
        tensors = _comparable(graph, sources.from_graph_def(graph_def, outputs, names))
        wanted = [tensor.name for tensor in tensors]
        values = [
            NodeValue(tensor.op.name, tensor.op.type, value)
            for tensor, value in zip(tensors, _fetch(graph, wanted, feed), strict=True)
        ]
        ends = [output for _, output in sources.from_graph_def(graph_def, wanted, names).outputs]
        read = {x.node.name for node in reachable(Graph((), ends)) for x in node.inputs}
        shapes = {
            name: param.shape[:-1] if _tensor(graph, name).dtype.is_complex else param.shape
            for name, param in zip(names, self.module["main"].params, strict=False)
            if name in read
        }
        return Exposed(convert(graph_def, shapes, None, wanted), feed, values)

    @cached_property
    def _runnable(self) -> Any:
        """A `GraphDef` or a concrete function."""
        model = self._source
        if isinstance(model, Path):
            with running():
                self._owner = tf.saved_model.load(str(model.parent))  # Of the variables.
            return sources.choose_signature(self._owner.signatures, self._signature)
        return model.get_concrete_function() if hasattr(model, "get_concrete_function") else model


def _graph_of(graph_def: Any) -> Any:
    with running(), tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return graph


def _tensor(graph: Any, name: str) -> Any:
    return graph.get_tensor_by_name(name if ":" in name else f"{name}:0")


def _fetch(graph: Any, names: Sequence[str], inputs: Feed) -> list[Any]:
    with running(), tf.compat.v1.Session(graph=graph) as session:
        session.run([each for each in graph.get_operations() if each.type in WRITES_TABLE])
        feed = {(place := _tensor(graph, name)): _for(place, x) for name, x in inputs.items()}
        return list(map(_as_array, session.run([_tensor(graph, name) for name in names], feed)))


def _for(place: Any, array: Any) -> Any:
    """relayvm holds complex numbers as pairs, in one more axis."""
    return array.view(place.dtype.as_numpy_dtype)[..., 0] if place.dtype.is_complex else array


def _as_array(tensor: Any) -> Any:
    array = np.asarray(tensor)
    return np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array


def _comparable(graph: Any, source: sources.Source) -> list[Any]:
    """In order, the numeric tensors that are read outside loops and branches, or leave one."""
    ends = Graph((), [output for _, output in source.outputs])
    make_structured(reachable(ends))
    nodes = list(in_order(ends.ends, Node.sources))
    read = {*ends.outputs, *(output for node in nodes for output in node.inputs)}
    operations = {each.name: each for each in graph.get_operations()}
    found = {
        tensor.name: tensor
        for node in nodes
        if (operation := operations.get(node.name)) and operation.type not in _PASSED_OVER
        for port, tensor in enumerate(operation.outputs)
        if Output(node, port) in read or (node.graphs and operation.type == node.op)
    }
    return [x for x in found.values() if x.dtype.is_numeric or x.dtype.is_bool]
