"""The models that relayvm is measured on.

Each has a folder with `model.onnx` and three cases of different shapes. Case 0 is a typical size.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.cases import TOLERANCE, Case, load_tolerance
from benchmarks.corpus.narrow import NARROW
from benchmarks.engines import Feed, load_onnxruntime


class Model(NamedTuple):
    """`module` has a function of the model's name, which writes it and returns its inputs."""

    module: str
    tolerance: float = TOLERANCE
    exporter: str | None = None  # If the function can use either. It then ends the model's name.


MODELS = {
    "minilm": Model("published"),
    # It quantises as it runs, so a last-place difference can flip a rounding and then grow.
    "minilm_int8": Model("published", tolerance=0.25),
    "silero_vad": Model("published"),
    "silero_vad_v6": Model("published"),
    "ocr_rec": Model("published"),
    "bert_base": Model("exported"),
    "resnet50": Model("exported"),
    "mobilenet_v2": Model("exported"),
    "distilgpt2_step": Model("exported"),
    "whisper_tiny_encoder": Model("exported"),
    "lstm_loop": Model("loops"),
    "gru_small_loop": Model("loops"),
    "scalar_loop": Model("loops"),
    "greedy_decode": Model("decoder"),
    "tiny_mlp": Model("small"),
    "detect_post": Model("small"),
}


def _exported_twice(module: str, *names: str) -> dict[str, Model]:
    exporters = ("legacy", "dynamo")
    return {f"{name}_{e}": Model(module, exporter=e) for name in names for e in exporters}


# These widen the test of what imports and compiles, and are built only on request.
FAMILIES = {
    **_exported_twice("families", "dinov2", "detr", "t5", "smollm2"),
    **_exported_twice("families", "wav2vec2", "hifigan"),
    **_exported_twice("transducer", "transducer"),
    "deep_speech": Model("families"),
    "vits": Model("families"),
    "piper": Model("families"),
}
ALL_MODELS = MODELS | FAMILIES
NAMES = (*ALL_MODELS, *NARROW)


def folder_of(name: str) -> Path:
    root = Path(os.environ.get("RELAYVM_MODELS") or "~/.cache/relayvm-models").expanduser()
    return root / "narrow" / name if name in NARROW else root / name


def bytes_of(name: str) -> int:
    """With the weights that some exporters put in a second file."""
    return sum(file.stat().st_size for file in folder_of(name).glob("model.onnx*"))


def tolerance_of(name: str) -> float:
    return load_tolerance(folder_of(name)) if name in NARROW else ALL_MODELS[name].tolerance


def build(name: str) -> None:
    """Works in a scratch folder, so that a model's own folder is never half made."""
    folder = folder_of(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        draft = Path(scratch, name)
        draft.mkdir()
        (_write_narrow if name in NARROW else _write_original)(name, draft)
        draft.rename(folder)


def _write_original(name: str, folder: Path) -> None:
    feeds = _writer(name)(folder / "model.onnx")
    oracle = load_onnxruntime(folder / "model.onnx", 1, optimise=False)
    for number, feed in enumerate(feeds):
        case = Case(feed, oracle(feed))
        if not all(np.isfinite(answer).all() for answer in case.answers):
            raise ValueError(f"case {number} has answers that are not finite")
        case.save(folder, number)


def _write_narrow(name: str, folder: Path) -> None:
    from benchmarks.corpus import narrowing

    form = NARROW[name]
    if not folder_of(form.parent).is_dir():
        build(form.parent)
    narrowing.write(form, folder_of(form.parent), folder)


def _writer(name: str) -> Callable[[Path], list[Feed]]:
    model = ALL_MODELS[name]
    functions = vars(import_module(f"{__name__}.{model.module}"))
    options = {"dynamo": model.exporter == "dynamo"} if model.exporter else {}
    return partial(functions[name.removesuffix(f"_{model.exporter}")], **options)
