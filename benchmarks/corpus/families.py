"""Models of the families that the main corpus lacks, from each exporter that can write them."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import nn

from benchmarks.corpus import data
from benchmarks.corpus.exported import Exportable, first_output
from benchmarks.engines import Array, Feed

_TOKEN_AXES = {0: "batch", 1: "sequence"}
_IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
_FRAME_AXES = {0: "batch", 1: "frames"}


def dinov2(path: Path, *, dynamo: bool) -> list[Feed]:
    network = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    sizes = ((1, 224, 224), (2, 98, 154), (1, 57, 30))
    feeds = [{"pixel_values": data.pictures(*size)} for size in sizes]
    axes = {"pixel_values": _IMAGE_AXES}
    Exportable(network, first_output).export(path, feeds[1], axes, ["hidden"], dynamo=dynamo)
    return feeds


def detr(path: Path, *, dynamo: bool) -> list[Feed]:
    network = _detr_without_timm("facebook/detr-resnet-50")

    def detect(network: Any, inputs: dict[str, Any]) -> list[Any]:
        found = network(**inputs)
        return [found.logits, found.pred_boxes]

    def feed(batch: int, height: int, width: int) -> Feed:
        """All pictures but the first end in padding."""
        mask = np.ones((batch, height, width), np.int64)
        # The edge avoids the columns that shrinking picks, where ONNX Runtime can be one short.
        mask[1:, :, width * 3 // 5 :] = 0
        return {"pixel_values": data.pictures(batch, height, width), "pixel_mask": mask}

    feeds = [feed(1, 320, 416), feed(2, 131, 170), feed(1, 97, 64)]
    axes = {"pixel_values": _IMAGE_AXES, "pixel_mask": {0: "batch", 1: "height", 2: "width"}}
    Exportable(network, detect).export(path, feeds[1], axes, ["logits", "boxes"], dynamo=dynamo)
    return feeds


def t5(path: Path, *, dynamo: bool) -> list[Feed]:
    repository = "google-t5/t5-small"
    network = transformers.T5ForConditionalGeneration.from_pretrained(repository, use_cache=False)

    def feed(lengths: list[int], target: int) -> Feed:
        ids, mask = data.token_rows(repository, lengths)
        written, _ = data.token_rows(repository, [target] * len(lengths))
        return {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": written}

    feeds = [feed([128], 32), feed([22, 9, 16], 7), feed([9], 1)]
    axes = dict.fromkeys(feeds[1], _TOKEN_AXES) | {"decoder_input_ids": {0: "batch", 1: "target"}}
    Exportable(network, first_output).export(path, feeds[1], axes, ["logits"], dynamo=dynamo)
    return feeds


def smollm2(path: Path, *, dynamo: bool) -> list[Feed]:
    """Only the first few of its thirty equal layers, which keeps the export short."""
    repository, layers = "HuggingFaceTB/SmolLM2-135M-Instruct", range(4)
    network = transformers.LlamaForCausalLM.from_pretrained(
        repository, num_hidden_layers=len(layers), dtype=torch.float32
    )
    past = [f"past.{layer}.{part}" for layer in layers for part in ("key", "value")]

    def feed(batch: int, seen: int, new: int) -> Feed:
        """`new` tokens after `seen` others, whose cache is noise."""
        mask = _mask([seen + new - row for row in range(batch)])[:, ::-1].copy()
        shape = (batch, network.config.num_key_value_heads, seen, network.config.head_dim)
        return {
            "input_ids": data.token_rows(repository, [new] * batch)[0],
            "attention_mask": mask,
            "position_ids": np.maximum(mask.cumsum(axis=1)[:, seen:] - 1, 0),
            **{name: data.noise(seed, shape) for seed, name in enumerate(past)},
        }

    def step(network: Any, inputs: dict[str, Any]) -> list[Any]:
        cache = transformers.DynamicCache()
        for layer in layers:
            cache.update(inputs.pop(f"past.{layer}.key"), inputs.pop(f"past.{layer}.value"), layer)
        logits = network(**inputs, past_key_values=cache).logits
        return [logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))]

    feeds = [feed(1, 64, 1), feed(2, 6, 4), feed(1, 0, 24)]
    axes = {
        "input_ids": _TOKEN_AXES,
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": _TOKEN_AXES,
        **{name: {0: "batch", 2: "past"} for name in past},
    }
    outputs = ["logits", *(name.replace("past", "present") for name in past)]
    Exportable(network, step).export(path, feeds[1], axes, outputs, dynamo=dynamo)
    return feeds


def wav2vec2(path: Path, *, dynamo: bool) -> list[Feed]:
    network = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    sizes = ((1, 48_000), (2, 9001), (1, 1000))
    feeds = [{"input_values": data.humming(*size, rate=16_000)} for size in sizes]
    axes = {"input_values": {0: "batch", 1: "samples"}}
    Exportable(network, first_output).export(path, feeds[1], axes, ["logits"], dynamo=dynamo)
    return feeds


def deep_speech(path: Path) -> list[Feed]:
    """After Deep Speech 2. Dynamo cannot export these two-way layers with a varying length."""
    torch.manual_seed(0)
    front = nn.Sequential(nn.Conv2d(1, 32, (11, 41), stride=2, padding=(5, 20)), nn.Hardtanh(0, 20))
    gru = nn.GRU(32 * 40, 256, num_layers=2, bidirectional=True, batch_first=True)
    lstm = nn.LSTM(512, 256, bidirectional=True, batch_first=True)
    letters = nn.Linear(512, 29)

    def recognise(_: Any, inputs: dict[str, Any]) -> list[Any]:
        frames = front(inputs["spectrogram"][:, None]).transpose(1, 2).flatten(2)
        hidden, (_, cell) = lstm(gru(frames)[0])
        return [letters(hidden).log_softmax(-1), cell]

    feeds = _spectrograms((1, 200), (3, 37), (1, 1))
    model = Exportable(nn.ModuleList([front, gru, lstm, letters]), recognise)
    model.export(path, feeds[1], {"spectrogram": _FRAME_AXES}, ["letters", "cell"], dynamo=False)
    return feeds


def hifigan(path: Path, *, dynamo: bool) -> list[Feed]:
    torch.manual_seed(0)
    network = transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig())
    # The library's own starting weights are so small that the signal dies away.
    for layer in network.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            layer.reset_parameters()
    feeds = _spectrograms((1, 64), (2, 13), (1, 1))
    model = Exportable(network, lambda network, inputs: network(**inputs))
    model.export(path, feeds[1], {"spectrogram": _FRAME_AXES}, ["waveform"], dynamo=dynamo)
    return feeds


def vits(path: Path) -> list[Feed]:
    torch.manual_seed(0)
    config = transformers.VitsConfig(noise_scale=0.0, noise_scale_duration=0.0)
    masks = map(_mask, ([30], [12, 9], [3]))
    feeds = [{"input_ids": _phonemes(*mask.shape), "attention_mask": mask} for mask in masks]
    model = Exportable(transformers.VitsModel(config), first_output)
    model.export(path, feeds[1], dict.fromkeys(feeds[1], _TOKEN_AXES), ["waveform"], dynamo=False)
    return feeds


def piper(path: Path) -> list[Feed]:
    """A VITS voice. Its first and last scales are those of its random draws."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)
    return [
        {
            "input": _phonemes(len(lengths), max(lengths)),
            "input_lengths": np.array(lengths, np.int64),
            "scales": np.array([0, stretch, 0], np.float32),
        }
        for lengths, stretch in (([60], 1.0), ([17, 11], 1.3), ([3], 0.8))
    ]


def _detr_without_timm(repository: str) -> Any:
    """The checkpoint names its backbone's weights as timm does, but transformers has a ResNet."""
    renamings = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
        **{rf"\.layer{n + 1}\.": f".encoder.stages.{n}.layers." for n in range(4)},
        **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
        **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    }
    config = transformers.DetrConfig.from_pretrained(repository)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    network, report = transformers.DetrForObjectDetection.from_pretrained(
        repository, config=config, key_mapping=renamings, output_loading_info=True
    )
    if missing := report["missing_keys"]:
        raise ValueError(f"{repository} has no weights for {min(missing)}")
    return network


def _spectrograms(*sizes: tuple[int, int]) -> list[Feed]:
    return [{"spectrogram": data.noise(0, (batch, frames, 80))} for batch, frames in sizes]


def _phonemes(batch: int, count: int) -> Array:
    return np.random.RandomState(count).randint(14, 38, (batch, count), np.int64)


def _mask(lengths: list[int]) -> Array:
    return np.greater.outer(lengths, np.arange(max(lengths))).astype(np.int64)
