"""PyTorch models, either as published or small and seeded, and inputs of three shapes for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import transformers


class Model(NamedTuple):
    module: Any
    feeds: Sequence[dict[str, Any]]  # The first is the example, and the one to time.


def _hugging_face(
    kind: str, published: str, is_small: bool, small: dict[str, Any], **options: Any
) -> Any:
    torch.manual_seed(0)
    build = getattr(transformers, kind)
    if is_small:
        return build(build.config_class(**small, **options)).eval()
    return build.from_pretrained(published, **options).eval()


_ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
_TEXTS = [(2, 64), (3, 7), (5, 20)]


def _bert(is_small: bool) -> Model:
    module = _hugging_face("BertModel", "google-bert/bert-base-uncased", is_small, _ENCODER)
    feeds = []
    for rows, length in _TEXTS:
        mask = torch.arange(length) < length - torch.arange(rows)[:, None]
        feeds.append(
            {"input_ids": torch.randint(999, (rows, length)), "attention_mask": mask.long()}
        )
    return Model(module, feeds)


def _gpt2(is_small: bool) -> Model:
    small = {"n_embd": 32, "n_layer": 2, "n_head": 2}
    module = _hugging_face(
        "GPT2LMHeadModel", "openai-community/gpt2", is_small, small, use_cache=False
    )
    return Model(module, [{"input_ids": torch.randint(999, shape)} for shape in _TEXTS])


def _vit(is_small: bool) -> Model:
    small = {**_ENCODER, "image_size": 48}
    module = _hugging_face(
        "ViTForImageClassification", "google/vit-base-patch16-224", is_small, small
    )
    side = module.config.image_size
    return Model(module, [{"pixel_values": torch.randn(rows, 3, side, side)} for rows in (2, 3, 5)])


def _resnet(is_small: bool) -> Model:
    small = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}
    module = _hugging_face("ResNetForImageClassification", "microsoft/resnet-50", is_small, small)
    shapes = [(2, 3, 224, 192), (3, 3, 97, 64), (4, 3, 70, 130)]
    return Model(module, [{"pixel_values": torch.randn(shape)} for shape in shapes])


class Tagger(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(1000, width)
        self.lstm = torch.nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
        self.head = torch.nn.Linear(2 * width, 10)

    def forward(self, ids: Any) -> Any:
        return self.head(self.lstm(self.embedding(ids))[0])


def _lstm(is_small: bool) -> Model:
    torch.manual_seed(0)
    module = Tagger(8 if is_small else 128).eval()
    return Model(module, [{"ids": torch.randint(999, shape)} for shape in _TEXTS])


MODELS: dict[str, Callable[[bool], Model]] = {
    "bert": _bert,
    "gpt2": _gpt2,
    "vit": _vit,
    "resnet": _resnet,
    "lstm": _lstm,
}


def _bert_on_a_query(is_small: bool) -> Model:
    return Model(_bert(is_small).module, [{"input_ids": torch.randint(999, (1, 8))}])


class Step(torch.nn.Module):  # type: ignore[misc]
    """One step of decoding, after the same earlier tokens each time."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, past: Sequence[Any]) -> Any:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        return self.model(ids, past_key_values=cache, use_cache=True).logits


def _gpt2_step(is_small: bool) -> Model:
    model = _gpt2(is_small).module
    cache = model(torch.randint(999, (1, 32)), use_cache=True).past_key_values
    past = [(layer.keys.contiguous(), layer.values.contiguous()) for layer in cache.layers]
    return Model(Step(model).eval(), [{"ids": torch.randint(999, (1, 1)), "past": past}])


# With so few rows, the time goes into reading the weights. Each has only one shape.
SHORT_CALLS: dict[str, Callable[[bool], Model]] = {
    "bert_query": _bert_on_a_query,
    "gpt2_step": _gpt2_step,
}
