"""The quantised and half-precision models: which float32 model each comes from, and how."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Narrow(NamedTuple):
    """`recipe` names a function in `recipes`, whose imports would swell each engine's process."""

    parent: str
    recipe: str
    options: Mapping[str, object]


def _form(parent: str, recipe: str, **options: object) -> Narrow:
    return Narrow(parent, recipe, options)


def _static(name: str, parent: str, *, signed: bool, **options: object) -> dict[str, Narrow]:
    """`signed` is for the QDQ form, and the QOperator form has the other kind of activation."""
    options = {"prepare": True, "operators": _PRODUCTS} | options
    return {
        f"{name}_qdq": _form(parent, "static", form="QDQ", signed=signed, **options),
        f"{name}_qoperator": _form(
            parent, "static", form="QOperator", signed=not signed, **options
        ),
    }


def _four_bit(parent: str, block: int, symmetric: bool, level: int, **options: object) -> Narrow:
    return _form(
        parent, "four_bit", block=block, symmetric=symmetric, accuracy_level=level, **options
    )


# Eight bits cannot span a transformer's attention masks, nor the outliers in its residual stream.
_PRODUCTS = ("Conv", "Gemm", "MatMul")
_WITH_TABLES = ("MatMul", "Gather")

NARROW = {
    "resnet50_qdq": _form("resnet50", "static", form="QDQ", signed=True, per_channel=True),
    "resnet50_qoperator": _form(
        "resnet50", "static", form="QOperator", signed=False, per_channel=True
    ),
    "mobilenet_v2_qdq": _form("mobilenet_v2", "static", form="QDQ", signed=False, per_channel=True),
    "minilm_half": _form("minilm", "half"),
    "minilm_fused_int8": _form("minilm", "fused_dynamic"),
    "minilm_4_bit": _four_bit("minilm", block=32, symmetric=True, level=0),
    "bert_base_4_bit": _four_bit(
        "bert_base", block=128, symmetric=False, level=4, operators=_WITH_TABLES
    ),
    "bert_base_int8": _form("bert_base", "dynamic"),
    "whisper_tiny_encoder_int8": _form("whisper_tiny_encoder", "dynamic"),
    **_static("ocr_rec", "ocr_rec", signed=True, per_channel=True),
    "ocr_rec_4_bit": _four_bit("ocr_rec", block=16, symmetric=False, level=0, prepare=True),
    # Most attention weights over hundreds of patches are less than one step of 1/255.
    **_static("dinov2", "dinov2_legacy", signed=False, per_channel=True, skip="attention/MatMul"),
    "dinov2_nf4": _form("dinov2_legacy", "nf4", block=64),
    # The backbone is in integers throughout. The inputs of `fc2` have large outliers.
    **_static(
        "detr",
        "detr_legacy",
        signed=True,
        per_channel=True,
        operators=(*_PRODUCTS, "Add", "Relu", "MaxPool"),
        skip="fc2|attn/MatMul|^(?!.*backbone).*/(Add|Relu)",
    ),
    "detr_4_bit": _four_bit("detr_legacy", block=64, symmetric=True, level=4, prepare=True),
    **_static("wav2vec2", "wav2vec2_legacy", signed=False, per_channel=True),
    "wav2vec2_4_bit": _four_bit(
        "wav2vec2_legacy", block=128, symmetric=True, level=0, prepare=True
    ),
    # The inputs of `wo` have outliers of up to thousands of times their mean.
    **_static(
        "t5",
        "t5_legacy",
        signed=True,
        per_channel=False,
        operators=(*_PRODUCTS, "Gather"),
        skip="/wo/",
    ),
    "t5_4_bit": _four_bit(
        "t5_legacy", block=64, symmetric=False, level=0, prepare=True, operators=_WITH_TABLES
    ),
    # These projections write outliers into the residual stream, in the first and last layers.
    **_static(
        "distilgpt2_step",
        "distilgpt2_step",
        signed=False,
        per_channel=True,
        operators=(*_PRODUCTS, "Gather"),
        skip="addmm_(1|3|5|7|9|11|21|23)$",
    ),
    "distilgpt2_step_4_bit": _four_bit(
        "distilgpt2_step", block=32, symmetric=True, level=4, prepare=True, operators=_WITH_TABLES
    ),
}
