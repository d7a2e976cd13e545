"""`import_generator`, which chooses how to read its source, and `import_embedder`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from relayvm._floats import default_floats
from relayvm._lazy import needing
from relayvm.errors import InputError
from relayvm.frontend import locating
from relayvm.frontend.generation.program import generation_program
from relayvm.ir.collector import collector_paused
from relayvm.ir.module import IRModule


@collector_paused()
@default_floats()
def import_generator(source: Any) -> IRModule:
    """A model that generates tokens, with its loop, as a module for `Generator` to run.

    `source` is a name on the Hugging Face hub, a folder, a Transformers model, or an ONNX decoder
    from Optimum or the onnxruntime-genai builder. No code from a model's repository is run.
    """
    with needing("transformers"):
        if (path := _onnx_file(source)) is not None:
            from relayvm.frontend.generation.onnx_decoders import read_decoder

            return generation_program(*read_decoder(path))
        from relayvm.frontend.generation.transformers_models import read_model

        return generation_program(*read_model(source))


@collector_paused()
@default_floats()
def import_embedder(source: str | os.PathLike[str]) -> IRModule:
    """A text encoder with its own pooling and tokenizer, as a module for `Embedder` to run.

    `source` is a name on the Hugging Face hub, or a folder. None of its code is run.
    """
    if not locating.is_hub_name(source, needs_owner=False) and not Path(source).is_dir():
        raise InputError(f"{source} is neither a name on the Hugging Face hub nor a folder")
    with needing("transformers"):
        from relayvm.frontend.generation.embedding import read_embedder

        return read_embedder(os.fspath(source))


def _onnx_file(source: Any) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if path.is_dir():
        return None if locating.has_weights(path) else locating.only_onnx_file(path)
    if locating.is_hub_name(os.fspath(source), needs_owner=False):
        return None
    return locating.locate(source)
