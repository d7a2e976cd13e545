"""`import_generator`, which chooses how to read its source."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from relayvm._floats import default_floats
from relayvm.errors import InputError
from relayvm.frontend.formats import needing
from relayvm.frontend.generation.program import generation_program
from relayvm.ir.collector import collector_paused
from relayvm.ir.module import IRModule

_WEIGHTS = "*.safetensors", "*.bin"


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


def _onnx_file(source: Any) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if not path.is_dir():
        return path if path.is_file() or path.suffix.lower() == ".onnx" else None
    found = sorted(path.glob("*.onnx"))
    if not found or any(file for pattern in _WEIGHTS for file in path.glob(pattern)):
        return None
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise InputError(f"{path} has several models ({names}); give the path of one")
    return found[0]
