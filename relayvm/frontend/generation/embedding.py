"""An encoder with the pooling and the later layers that its Sentence Transformers files name."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from transformers.utils import cached_file

from relayvm._files import note_source
from relayvm.errors import UnsupportedError
from relayvm.frontend import pretrained
from relayvm.frontend.generation.program import constants, tokenizer_function
from relayvm.frontend.generation.settings import Settings, describe_tokenizer
from relayvm.frontend.torch.exporting import export_arms
from relayvm.frontend.torch.model import convert_arms
from relayvm.ir.module import IRModule


def _last(states: Any, mask: Any) -> Any:
    return (states * (mask * (mask.cumsum(1) == mask.sum(1, keepdim=True)))).sum(1)


def _weighted_mean(states: Any, mask: Any) -> Any:
    weights = mask * mask.cumsum(1)
    return (states * weights).sum(1) / weights.sum(1)


# By their names in new configurations and in old ones, in the order that results are joined in.
_POOLINGS: dict[tuple[str, str], Callable[[Any, Any], Any]] = {
    ("cls", "cls_token"): lambda states, mask: states[:, 0],
    ("max", "max_tokens"): lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    ("mean", "mean_tokens"): lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    ("mean_sqrt_len_tokens",) * 2: lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    ("weightedmean", "weightedmean_tokens"): _weighted_mean,
    ("lasttoken",) * 2: _last,
}


class _Embedder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, source: str) -> None:
        super().__init__()
        self.encoder = pretrained.load(source, _encoder_class)
        self.encoder.config.use_cache = False
        self.poolings, self.after = [_POOLINGS["mean", "mean_tokens"]], torch.nn.Sequential()
        for part in _read(source, "modules.json") or ():
            kind, folder = part["type"].rpartition(".")[2], part["path"]
            if kind == "Pooling":
                self.poolings = _poolings(_read(source, f"{folder}/config.json"))
            elif kind == "Dense":
                self.after.extend(_dense(source, folder))
            elif kind == "Normalize":
                self.after.append(_Normalize())
            elif (kind, folder) != ("Transformer", ""):
                raise UnsupportedError(f'{source} has a part of the kind "{kind}" in "{folder}"')

    def forward(self, input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        mask = attention_mask[..., None].to(states.dtype)
        pooled = torch.cat([pool(states, mask) for pool in self.poolings], 1)
        return {"embedding": self.after(pooled)}


class _Normalize(torch.nn.Module):  # type: ignore[misc]
    def forward(self, vectors: Any) -> Any:
        return torch.nn.functional.normalize(vectors)


def read_embedder(source: str) -> IRModule:
    """A model without those files is pooled by its mean, as that library would."""
    model = _Embedder(source).eval()
    if (tokenizer := describe_tokenizer(source)) is None:
        raise UnsupportedError(f"{source} has no tokenizer that the tokenizers library can run")
    settings = _read(source, "sentence_bert_config.json") or {}
    if (_read(source, "config_sentence_transformers.json") or {}).get("default_prompt_name"):
        raise UnsupportedError(f"{source} has a default prompt, which would be left out")
    tokenizer["is_lowered"] = bool(settings.get("do_lower_case"))
    stated = (_read(source, "tokenizer_config.json") or {}).get("model_max_length") or 2**31
    context = min(stated, Settings(model.encoder.config.to_dict()).context)

    example = {x: torch.ones(2, 7, dtype=torch.int64) for x in ("input_ids", "attention_mask")}
    shapes = {name: ["batch", "sequence"] for name in example}
    module = convert_arms(export_arms(model, example, None), shapes)
    limits = settings.get("max_seq_length") or context, model(**example)["embedding"].shape[1]
    own = {
        "embedding_limits": constants(("context", "dimensions"), list(map(np.int64, limits))),
        "tokenizer": tokenizer_function(tokenizer),
    }
    return module.with_functions({**module.definitions, **own})


def _encoder_class(config: Any) -> Any:
    is_half = config.is_encoder_decoder or "Encoder" in "".join(config.architectures or ())
    return transformers.AutoModelForTextEncoding if is_half else transformers.AutoModel


def _path(source: str, name: str) -> str | None:
    if path := cached_file(source, name, _raise_exceptions_for_missing_entries=False):
        note_source(path)
    return path or None


def _read(source: str, name: str) -> Any:
    if (path := _path(source, name)) is None:
        return None
    with open(path, "rb") as file:
        return json.load(file)


def _poolings(config: Any) -> list[Callable[[Any, Any], Any]]:
    config = config or {}
    old = [new for new, old in _POOLINGS if config.get(f"pooling_mode_{old}")]
    named = config.get("pooling_mode") or old or "mean"
    by_name = {new: pool for (new, _), pool in _POOLINGS.items()}
    if unknown := set(names := [named] if isinstance(named, str) else named) - by_name.keys():
        raise UnsupportedError(f'there is no pooling "{min(unknown)}"')
    return [by_name[name] for name in names]


def _dense(source: str, folder: str) -> list[Any]:
    config, weights = (
        _read(source, f"{folder}/config.json"),
        _path(source, f"{folder}/model.safetensors"),
    )
    package, _, name = config["activation_function"].rpartition(".")
    if not (weights and package.startswith("torch.nn")) or config.get("use_residual"):
        raise UnsupportedError(
            f'the dense layer "{folder}" needs a model.safetensors, an activation from torch.nn '
            "and no residual"
        )
    layer = torch.nn.Linear(config["in_features"], config["out_features"], config["bias"])
    layer.load_state_dict({k.removeprefix("linear."): v for k, v in load_file(weights).items()})
    return [layer, getattr(torch.nn, name)()]
