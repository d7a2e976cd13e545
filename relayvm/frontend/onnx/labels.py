"""Class labels that are strings. Relay has none, so a model gives each label's position instead."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from relayvm.errors import UnsupportedError
from relayvm.frontend.converting import blaming
from relayvm.frontend.onnx.graph import Graph, Node, Value, Weight

_STRINGS = "classlabels_strings"
_INTEGERS = {
    "ai.onnx.ml.LinearClassifier": "classlabels_ints",
    "ai.onnx.ml.SVMClassifier": "classlabels_ints",
    "ai.onnx.ml.TreeEnsembleClassifier": "classlabels_int64s",
}
_ONLY_MOVING = {"Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}


def number_labels(graph: Graph) -> None:
    """Edit a graph, in which such labels may only pass on to the outputs."""
    labels: set[Value | None] = set()
    for node in graph.nodes:
        if not labels.isdisjoint(node.reads):
            with blaming(node.name, node.operator):
                _pass_on(node)
        elif not _numbered(node):
            continue
        labels.update(node.outputs[:1])


def _numbered(node: Node) -> bool:
    """Whether the node chose among strings, and now chooses among their positions."""
    if (name := _INTEGERS.get(node.operator)) and _STRINGS in node.attributes:
        count = len(node.attributes.pop(_STRINGS).strings)
        if count:
            node.attributes[name] = helper.make_attribute(name, range(count))
        return count > 0
    # A model that is made of plain operators looks its labels up in a table.
    match node.operator, node.inputs:
        case "ai.onnx.ml.ArrayFeatureExtractor", [Weight(tensor=TensorProto() as table), _]:
            if table.data_type == TensorProto.STRING and len(table.dims) == 1:
                positions = numpy_helper.from_array(np.arange(len(table.string_data)))
                node.inputs[0] = Weight(table.name, positions, node.files)
                return True
    return False


def _pass_on(node: Node) -> None:
    to = node.attributes.get("to")
    if node.operator == "Cast" and to and to.i == TensorProto.STRING:
        node.op_type, node.attributes = "Identity", {}
    if node.operator not in _ONLY_MOVING:
        raise UnsupportedError("class labels that are strings can only be returned")
