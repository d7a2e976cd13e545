"""Every form in which TensorFlow holds a model, as one graph with its variables frozen.

A file is only ever read. In particular a SavedModel is not loaded, which would run its restoring
and initialising functions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import saved_model_pb2

from relayvm.errors import InputError, ParseError, UnsupportedError
from relayvm.frontend.tensorflow.graph import Graph, Node, Output, reachable
from relayvm.frontend.tensorflow.reader import Reader, dtype_of, shape_of
from relayvm.frontend.tensorflow.resources import (
    WRITES_TABLE,
    assigned_variables,
    freeze,
    freeze_live_tables,
    freeze_saved,
)
from relayvm.frontend.tensorflow.walk import CHANGES_STATE
from relayvm.ir.outputs import unnamed_output

_DEFAULT_SIGNATURE = "serving_default"
_INITIALISER = "__saved_model_init_op"


class Input(NamedTuple):
    name: str
    place: Output
    shape: Sequence[int | None] | None
    dtype: str


@dataclass(frozen=True)
class Source:
    inputs: Sequence[Input]
    outputs: Sequence[tuple[str, Output]]
    effects: Sequence[Node] = ()
    inputs_are_guessed: bool = False  # If so, those that no output needs are dropped.


def from_function(function: Any) -> Source:
    """A concrete function, or a `tf.function` that has an input signature."""
    if hasattr(function, "get_concrete_function"):
        if function.input_signature is None:
            raise InputError(
                "this tf.function has no input_signature; pass function.get_concrete_function(...)"
            )
        function = function.get_concrete_function()
    graph = function.graph
    reader = Reader(graph.as_graph_def())
    variables = {id(variable.handle): variable for variable in function.variables}
    given = len(graph.inputs) - len(function.captured_inputs)
    handles = {}
    for inner, outer in zip(graph.inputs[given:], function.captured_inputs, strict=True):
        node = reader.nodes[inner.op.name]
        if id(outer) in variables or outer.dtype not in (tf.resource, tf.variant):
            freeze(node, np.array(variables.get(id(outer), outer).numpy()))
        else:
            handles[node] = outer

    specs = [x for x in tf.nest.flatten(function.structured_input_signature) if _is_spec(x)]
    if len(specs) != given or not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise UnsupportedError("the inputs must be dense tensors, not ragged or sparse ones")
    names = _distinct([spec.name for spec in specs], [x.op.name for x in graph.inputs[:given]])
    inputs = [
        Input(name, reader.output(x.name), shape_of(x.shape.as_proto()), x.dtype.name)
        for name, x in zip(names, graph.inputs, strict=False)
    ]
    paths = [path for path, x in _with_paths(graph.structured_outputs) if x is not None]
    if len(paths) != len(graph.outputs):
        raise UnsupportedError("the outputs must be dense tensors, not ragged or sparse ones")
    outputs = [
        (_output_name(path), reader.output(tensor.name))
        for path, tensor in zip(paths, graph.outputs, strict=True)
    ]
    effects = [reader.nodes[op.name] for op in graph.control_outputs]
    freeze_live_tables([*effects, *(output.node for _, output in outputs)], handles)
    return Source(inputs, outputs, effects)


def _is_spec(value: Any) -> bool:
    return isinstance(value, tf.TypeSpec)


def _distinct(wanted: Sequence[str | None], unique: Sequence[str]) -> list[str]:
    pairs = zip(wanted, unique, strict=True)
    return [name if name and wanted.count(name) == 1 else other for name, other in pairs]


def _with_paths(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    paths = tf.__internal__.nest.yield_flat_paths(structure)
    return list(zip(paths, tf.nest.flatten(structure), strict=True))


def _output_name(path: Sequence[Any]) -> str:
    """As a SavedModel names them: by key, or else `output_0` and so on."""
    text = ".".join(map(str, path or [0]))
    return text if path and isinstance(path[0], str) else unnamed_output(text)


def from_graph_def(graph_def: Any, outputs: Sequence[str] | None, fed: Sequence[str]) -> Source:
    """`fed` names tensors that are inputs even if they have a default."""
    reader = Reader(graph_def)
    nodes = list(reader.nodes.values())
    inputs = [
        Input(node.name, Output(node), node.attrs.get("shape"), node.attrs["dtype"])
        for node in nodes
        if node.op == "Placeholder" or (node.op == "PlaceholderWithDefault" and node.name in fed)
    ]
    if outputs is None:
        read = {source for node in nodes for source in node.sources()}
        outputs = [node.name for node in nodes if node not in read and _may_be_a_result(node)]
        if not outputs:
            raise ParseError("the graph has no outputs; name them with outputs=")
    freeze_saved([node for node in nodes if node.op in WRITES_TABLE])
    return Source(inputs, [(name, reader.output(name)) for name in outputs], (), True)


def _may_be_a_result(node: Node) -> bool:
    """Loops and branches leave unread nodes behind, which hang on their switches."""
    while node.op == "Identity" and node.inputs:
        if (source := node.inputs[0].node).op in ("Switch", "_SwitchN"):
            return False
        if source.op in ("Exit", "Const", "Placeholder"):
            return True
        node = source
    leftovers = ("Const", "Placeholder", "NoOp", "Assert", "Exit", "Switch", "Enter")
    return node.op not in {*leftovers, *CHANGES_STATE, *WRITES_TABLE}


def read_graph_def(path: Path) -> Any:
    return _parsed(path, tf.compat.v1.GraphDef(), "a frozen GraphDef")


def _parsed(path: Path, proto: Any, what: str) -> Any:
    try:
        if path.suffix.lower() == ".pbtxt":
            return text_format.Parse(path.read_text("utf-8-sig"), proto)
        proto.ParseFromString(path.read_bytes())
        return proto
    except (message.DecodeError, text_format.ParseError, UnicodeError) as error:
        raise ParseError(f"{path} is damaged, or is not {what}: {error}") from error


def from_saved_model(path: Path, signature: str | None) -> Source:
    """`path` is the `saved_model.pb` in the model's folder."""
    model = _parsed(path, saved_model_pb2.SavedModel(), "a SavedModel")
    served = [meta for meta in model.meta_graphs if "serve" in meta.meta_info_def.tags]
    if not model.meta_graphs:
        raise ParseError(f"{path} holds no graph")
    meta = (served or model.meta_graphs)[0]
    chosen = choose_signature(meta.signature_def, signature)
    if any(info.WhichOneof("encoding") != "name" for info in _ports(chosen)):
        raise UnsupportedError("the inputs and outputs must be dense tensors")
    reader = Reader(meta.graph_def)
    outputs = [(name, reader.output(info.name)) for name, info in sorted(chosen.outputs.items())]
    initialisers = [reader.output(name).node for name in _initialisers(meta)]
    if reset := assigned_variables(initialisers):
        for node in reachable(Graph((), [output for _, output in outputs])):
            if node in reset:
                raise UnsupportedError(
                    f'the SavedModel sets the variable "{node.name}" as it loads, and importing '
                    "never runs a file's code; save it again with that value in place"
                )
    restore = [meta.saver_def.restore_op_name] * meta.HasField("saver_def")
    loading = [*(reader.output(name).node for name in restore), *initialisers]
    freeze_saved(loading, path.parent / "variables" / "variables")
    inputs = [
        Input(name, reader.output(info.name), shape_of(info.tensor_shape), dtype_of(info.dtype))
        for name, info in sorted(chosen.inputs.items())
    ]
    return Source(inputs, outputs)


def _initialisers(meta: Any) -> list[str]:
    """The nodes that TensorFlow runs after it has restored the variables."""
    if _INITIALISER in meta.signature_def:
        return [info.name for info in meta.signature_def[_INITIALISER].outputs.values()]
    older = [key for key in ("saved_model_main_op", "legacy_init_op") if key in meta.collection_def]
    return [name for key in older for name in meta.collection_def[key].node_list.value]


def _ports(signature: Any) -> list[Any]:
    return [*signature.inputs.values(), *signature.outputs.values()]


def choose_signature(signatures: Mapping[str, Any], wanted: str | None) -> Any:
    names = sorted(name for name in signatures if not name.startswith("__"))
    name = wanted or (names[0] if len(names) == 1 else _DEFAULT_SIGNATURE)
    if name not in names:
        if not names:
            raise InputError("the SavedModel has no signatures; save it with signatures=")
        known = ", ".join(f'"{known}"' for known in names)
        raise InputError(
            f'the SavedModel has no signature "{name}"; pass signature= one of {known}'
        )
    return signatures[name]
