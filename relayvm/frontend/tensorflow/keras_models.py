"""Keras 3 models, traced for inference by Keras's own TensorFlow back end."""

from __future__ import annotations

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from relayvm.errors import InputError, ParseError, UnsupportedError
from relayvm.frontend.inputs import Shapes, given_shapes

# Through these a file chooses functions to call, or other files to load.
_RUNS_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")


def load(path: Path) -> Any:
    _require_tensorflow()
    try:
        with zipfile.ZipFile(path) as archive:
            json.loads(archive.read("config.json"), object_hook=_refuse_code)
        return keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ParseError(f"cannot read {path} as a Keras model: {error}") from error


def _refuse_code(entry: dict[str, Any]) -> dict[str, Any]:
    if (kind := entry.get("class_name")) in _RUNS_CODE:
        raise UnsupportedError(
            f"the file holds a {kind.strip('_')}, and importing never runs a file's code; "
            "if you trust it, load it with Keras and import the model object"
        )
    return entry


def _require_tensorflow() -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise UnsupportedError(f"Keras runs on {backend} here; set KERAS_BACKEND=tensorflow")


def trace(model: Any, shapes: Shapes | None) -> Any:
    """A concrete function. Keras decides some things while tracing, so it gets `shapes` too."""
    _require_tensorflow()
    structure = _inputs_of(model, shapes)
    tensors = tf.nest.flatten(structure)
    names = sorted(structure) if _is_flat_dict(structure) else [x.name for x in tensors]
    given = given_shapes(shapes, names)
    specs = [
        tf.TensorSpec(
            [dim if isinstance(dim, int) else None for dim in given.get(name, x.shape)],
            x.dtype,
            name,
        )
        for name, x in zip(names, tensors, strict=True)
    ]

    if any(None in spec.shape[1:] for spec in specs):
        _refuse_distribution_over_unknown_time(model)

    def infer(*inputs: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, inputs), training=False)

    try:
        function = tf.function(infer, autograph=False).get_concrete_function(*specs)
    except (TypeError, ValueError) as error:
        raise InputError(f"Keras cannot trace the model on these inputs: {error}") from error
    function.keras_model = model  # A function refers only weakly to its variables.
    return function


def _inputs_of(model: Any, shapes: Shapes | None) -> Any:
    """The model's symbolic inputs, nested as it takes them."""
    with suppress(AttributeError, ValueError):
        return model.input
    inputs = getattr(model, "inputs", None) or [
        keras.Input(batch_shape=[None] * len(sizes), dtype=model.input_dtype, name=name)
        for name, sizes in given_shapes(shapes, list(shapes or ())).items()
    ]
    if not inputs:
        raise InputError(
            "this Keras model does not state its inputs; give them with shape=, start it with "
            "keras.Input, or pass tf.function(model).get_concrete_function(...)"
        )
    return inputs[0] if len(inputs) == 1 else inputs


def _refuse_distribution_over_unknown_time(model: Any) -> None:
    """Keras traces this layer as a loop over the batch's size in place of the length."""
    for layer in model._flatten_layers():
        if not isinstance(layer, keras.layers.TimeDistributed):
            continue
        if not hasattr(layer, "input") or layer.input.shape[1] is None:
            raise UnsupportedError(
                f'Keras cannot trace the TimeDistributed layer "{layer.name}" for any length; '
                "fix the length with shape="
            )


def _is_flat_dict(structure: Any) -> bool:
    return isinstance(structure, dict) and not any(map(tf.nest.is_nested, structure.values()))
