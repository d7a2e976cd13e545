"""Models exported from PyTorch. Its two exporters write very different graphs, so both are used."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.corpus import data
from benchmarks.engines import Feed, load_onnxruntime

Axes = Mapping[str, dict[int, str]]  # For each input, the names of the axes that vary.

_TOKEN_AXES = {0: "batch", 1: "sequence"}


def bert_base(path: Path) -> list[Feed]:
    repository = "google-bert/bert-base-uncased"
    feeds = data.encoder_feeds(repository)
    model = Exportable(transformers.BertModel.from_pretrained(repository), first_output)
    model.export(path, feeds[1], dict.fromkeys(feeds[1], _TOKEN_AXES), ["hidden"], dynamo=True)
    return feeds


def resnet50(path: Path) -> list[Feed]:
    network = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return _image_classifier(network, path, dynamo=False)


def mobilenet_v2(path: Path) -> list[Feed]:
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(tf_padding=False, num_labels=1000)
    network = transformers.MobileNetV2ForImageClassification(config)
    # The weights are random, so fit the batch norms to some pictures lest the signal die away.
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = None
            norm.bias.data.fill_(1)
    with torch.no_grad():
        network.train()(torch.from_numpy(data.pictures(4, 160, 160)))
    return _image_classifier(network, path, dynamo=True)


def whisper_tiny_encoder(path: Path) -> list[Feed]:
    repository, rate = "openai/whisper-tiny", 16_000
    extract = transformers.WhisperFeatureExtractor()
    sounds = [list(data.humming(batch, 10 * rate, rate)) for batch in (1, 2, 3)]
    feeds = [dict(extract(sound, sampling_rate=rate, return_tensors="np")) for sound in sounds]
    encoder = transformers.WhisperModel.from_pretrained(repository).encoder
    axes = {"input_features": {0: "batch"}}
    Exportable(encoder, first_output).export(path, feeds[1], axes, ["hidden"], dynamo=False)
    return feeds


def distilgpt2_step(path: Path) -> list[Feed]:
    repository = "distilbert/distilgpt2"
    network = transformers.GPT2LMHeadModel.from_pretrained(repository)
    layers, heads = range(network.config.n_layer), network.config.n_head
    past = [f"past.{layer}.{part}" for layer in layers for part in ("key", "value")]

    def step(network: Any, inputs: dict[str, Any]) -> list[Any]:
        cache = transformers.DynamicCache()
        for layer in layers:
            cache.update(inputs.pop(f"past.{layer}.key"), inputs.pop(f"past.{layer}.value"), layer)
        logits = network(**inputs, past_key_values=cache).logits
        return [logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))]

    def feed(batch: int, seen: int, new: int) -> Feed:
        """`new` tokens after `seen` others, with a blank cache. Later rows start with padding."""
        ids, mask = data.token_rows(repository, [seen + new] * batch)
        for row in range(batch):
            mask[row, : 2 * row] = 0
        positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
        return {
            "input_ids": np.ascontiguousarray(ids[:, seen:]),
            "attention_mask": mask,
            "position_ids": np.ascontiguousarray(positions[:, seen:]),
            **{name: np.zeros((batch, heads, seen, 64), np.float32) for name in past},
        }

    axes = {
        "input_ids": _TOKEN_AXES,
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": _TOKEN_AXES,
        **{name: {0: "batch", 2: "past"} for name in past},
    }
    outputs = ["logits", *(name.replace("past", "present") for name in past)]
    Exportable(network, step).export(path, feed(2, 6, 4), axes, outputs, dynamo=True)

    prefill = load_onnxruntime(path, 1, optimise=False)

    def next_token(batch: int, seen: int) -> Feed:
        _, *cache = prefill(feed(batch, 0, seen))
        return feed(batch, seen, 1) | dict(zip(past, cache, strict=True))

    return [next_token(1, 64), feed(1, 0, 24), next_token(3, 17)]


def _image_classifier(network: Any, path: Path, *, dynamo: bool) -> list[Feed]:
    sizes = ((1, 224, 224), (2, 160, 192), (1, 257, 131))
    feeds = [{"pixel_values": data.pictures(*size)} for size in sizes]
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    Exportable(network, first_output).export(path, feeds[1], axes, ["logits"], dynamo=dynamo)
    return feeds


def first_output(network: Any, inputs: dict[str, Any]) -> Any:
    return network(**inputs)[0]


class Exportable(torch.nn.Module):  # type: ignore[misc]
    """A network that takes and gives plain tensors, as the exporters need."""

    def __init__(self, network: Any, call: Callable[[Any, dict[str, Any]], Any]) -> None:
        super().__init__()
        self.network, self._call = network, call

    def forward(self, *tensors: Any) -> Any:
        return self._call(self.network, dict(zip(self._names, tensors, strict=True)))

    def export(
        self, path: Path, sample: Feed, axes: Axes, outputs: list[str], *, dynamo: bool
    ) -> None:
        """The exporters fix any size that is 0 or 1 in `sample`, even if `axes` names it."""
        self._names = list(sample)
        if dynamo:
            settings: dict[str, Any] = {"dynamic_shapes": (tuple(map(axes.get, sample)),)}
        else:
            settings = {"dynamic_axes": axes, "opset_version": 17}
        settings |= {"input_names": self._names, "output_names": outputs, "verbose": False}
        tensors = tuple(map(torch.from_numpy, sample.values()))
        with torch.no_grad():
            torch.onnx.export(self.eval(), tensors, path, dynamo=dynamo, **settings)
