"""Class labels that are strings. Relay has none, so a model gives each label's position instead."""

from __future__ import annotations

from collections.abc import Sequence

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


def number_labels(graph: Graph) -> dict[Value | None, Sequence[bytes]]:
    """Edit a graph, in which such labels may only pass on to the outputs.

    Gives the labels of each value that now holds positions.
    """
    labels: dict[Value | None, Sequence[bytes]] = {}
    for node in graph.nodes:
        if found := next((labels[value] for value in node.reads if value in labels), ()):
            with blaming(node.name, node.operator):
                _pass_on(node)
        elif not (found := _numbered(node)):
            continue
        labels.update(dict.fromkeys(node.outputs[:1], found))
    return labels


def _numbered(node: Node) -> Sequence[bytes]:
    """The strings that the node chose among, if any. It now chooses among their positions."""
    if (name := _INTEGERS.get(node.operator)) and _STRINGS in node.attributes:
        if strings := node.attributes.pop(_STRINGS).strings:
            node.attributes[name] = helper.make_attribute(name, range(len(strings)))
        return list(strings)
    # A model that is made of plain operators looks its labels up in a table.
    match node.operator, node.inputs:
        case "ai.onnx.ml.ArrayFeatureExtractor", [Weight(tensor=TensorProto() as table), _]:
            if table.data_type == TensorProto.STRING and len(table.dims) == 1:
                positions = numpy_helper.from_array(np.arange(len(table.string_data)))
                node.inputs[0] = Weight(table.name, positions, node.files)
                return list(table.string_data)
    return ()


def _pass_on(node: Node) -> None:
    to = node.attributes.get("to")
    if node.operator == "Cast" and to and to.i == TensorProto.STRING:
        node.op_type, node.attributes = "Identity", {}
    if node.operator not in _ONLY_MOVING:
        raise UnsupportedError("class labels that are strings can only be returned")
