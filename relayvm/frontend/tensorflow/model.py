"""A whole TensorFlow model as a module."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend import library
from relayvm.frontend.builder import Builder
from relayvm.frontend.inputs import Shapes, given_shapes
from relayvm.frontend.tensorflow import sources
from relayvm.frontend.tensorflow.converters.random import replace_seeds
from relayvm.frontend.tensorflow.frames import make_structured
from relayvm.frontend.tensorflow.graph import Graph, reachable
from relayvm.frontend.tensorflow.resources import drop_seed_updates
from relayvm.frontend.tensorflow.sources import Input, Source
from relayvm.frontend.tensorflow.values import PART_TYPES, supported
from relayvm.frontend.tensorflow.walk import Walk, require_supported
from relayvm.ir.blocks import with_symbols
from relayvm.ir.expr import Var
from relayvm.ir.module import IRModule
from relayvm.ir.types import Dim, TensorType


def convert(
    model: Any, shapes: Shapes | None, signature: str | None, outputs: Sequence[str] | None
) -> IRModule:
    source = _source(open_model(model, shapes), shapes, signature, outputs)
    if not source.outputs:
        raise InputError("the model has no outputs")
    names, results = zip(*source.outputs, strict=True)
    inputs = source.inputs
    graph = Graph([each.place for each in inputs], results, source.effects)
    drop_seed_updates(graph)
    nodes = reachable(graph)
    require_supported(nodes)
    if source.inputs_are_guessed:
        read = {*results, *(output for node in nodes for output in node.inputs)}
        inputs = [each for each in inputs if each.place in read]
        graph.inputs = [each.place for each in inputs]
    make_structured(nodes)

    given = given_shapes(shapes, [each.name for each in inputs])
    params = [_parameter(each, given.get(each.name)) for each in inputs]
    block = Builder()
    block.declare(params)
    replace_seeds(block, nodes)
    values = list(map(block.emit, Walk.start(block).run(graph, params)))
    for name, value in zip(names, values, strict=True):
        if not isinstance(value.checked_type, TensorType):
            raise UnsupportedError(f'the output "{name}" is a list; stack it into a tensor')
    return library.link(block, params, names, values)


def open_model(model: Any, shapes: Shapes | None) -> Any:
    """The model as the path of a SavedModel, as a `GraphDef` or as a function."""
    if isinstance(model, Path) and model.suffix.lower() != ".keras":
        return model if model.stem == "saved_model" else sources.read_graph_def(model)
    if isinstance(model, tf.compat.v1.Graph):
        return model.as_graph_def()
    if isinstance(model, tf.compat.v1.GraphDef | tf.types.experimental.Callable):
        return model
    if not isinstance(model, Path) and not hasattr(model, "layers"):
        raise InputError(
            f"cannot import a {type(model).__name__}; pass a concrete function, such as one of "
            "its signatures, or the folder that it was saved to"
        )

    from relayvm.frontend.tensorflow import keras_models

    return keras_models.trace(
        keras_models.load(model) if isinstance(model, Path) else model, shapes
    )


def _source(
    model: Any, shapes: Shapes | None, signature: str | None, outputs: Sequence[str] | None
) -> Source:
    if signature is not None and not isinstance(model, Path):
        raise InputError("signature= applies only to a SavedModel folder")
    if isinstance(model, tf.compat.v1.GraphDef):
        return sources.from_graph_def(model, outputs, list(shapes or ()))
    if outputs is not None:
        raise InputError("outputs= applies only to a GraphDef, as other models name their own")
    if isinstance(model, Path):
        return sources.from_saved_model(model, signature)
    return sources.from_function(model)


def _parameter(declared: Input, shape: Sequence[Dim] | None) -> Var:
    try:
        if shape is None and (shape := declared.shape) is None:
            raise UnsupportedError("its rank is not declared; give its sizes with shape=")
        dtype = declared.dtype
        if dtype in PART_TYPES:
            shape, dtype = [*shape, 2], PART_TYPES[dtype]
        return Var(declared.name, with_symbols(TensorType(shape, supported(dtype))))
    except UnsupportedError as error:
        raise UnsupportedError(f'cannot import the input "{declared.name}": {error}') from None
