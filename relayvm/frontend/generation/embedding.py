"""An encoder with the pooling and the later layers that its Sentence Transformers files name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend import pretrained
from relayvm.frontend.generation.program import constants, tokenizer_function
from relayvm.frontend.generation.settings import (
    Settings,
    config_of,
    describe_tokenizer,
    find_file,
    read_json,
    read_settings,
    whole_number,
)
from relayvm.frontend.torch.exporting import export_arms
from relayvm.frontend.torch.model import convert_arms
from relayvm.ir.module import IRModule

_Pooling = Callable[[Any, Any], Any]  # From the tokens' states and their mask.


def _last(states: Any, mask: Any) -> Any:
    return (states * (mask * (mask.cumsum(1) == mask.sum(1, keepdim=True)))).sum(1)


def _weighted_mean(states: Any, mask: Any) -> Any:
    weights = mask * mask.cumsum(1)
    return (states * weights).sum(1) / weights.sum(1)


# By their names in new configurations and in old ones, in the order that results are joined in.
_POOLINGS: dict[tuple[str, str], _Pooling] = {
    ("cls", "cls_token"): lambda states, mask: states[:, 0],
    ("max", "max_tokens"): lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    ("mean", "mean_tokens"): lambda states, mask: (states * mask).sum(1) / mask.sum(1),
    ("mean_sqrt_len_tokens",) * 2: lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    ("weightedmean", "weightedmean_tokens"): _weighted_mean,
    ("lasttoken",) * 2: _last,
}


class _Embedder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, source: str, dimensions: int | None = None) -> None:
        """It keeps only so many `dimensions`, and does not normalise again."""
        super().__init__()
        self.dimensions = dimensions
        self.encoder = pretrained.load(source, _encoder_class)
        self.encoder.config.use_cache = False
        self.poolings, self.after = list[_Pooling](), torch.nn.Sequential()
        for part in read_settings(source, "modules.json", list):
            match part:
                case {"type": str(name), "path": str(folder)}:
                    kind = name.rpartition(".")[2]
                case _:
                    raise InputError(f'each part in {source}/modules.json needs "type" and "path"')
            if kind == "Pooling":
                self.poolings = _poolings(_part_settings(source, folder))
            elif kind in ("Dense", "Normalize") and not self.poolings:
                raise UnsupportedError(f'{source} has its part "{folder}" before any pooling')
            elif kind == "Dense":
                self.after.extend(_dense(source, folder))
            elif kind == "Normalize":
                self.after.append(_Normalize())
            elif (kind, folder) != ("Transformer", ""):
                raise UnsupportedError(f'{source} has a part of the kind "{kind}" in "{folder}"')
        self.poolings = self.poolings or [_default_pooling(self.encoder.config)]

    def forward(self, input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        mask = attention_mask[..., None].to(states.dtype)
        pooled = torch.cat([pool(states, mask) for pool in self.poolings], 1)
        return {"embedding": self.after(pooled)[:, : self.dimensions]}


class _Normalize(torch.nn.Module):  # type: ignore[misc]
    def forward(self, vectors: Any) -> Any:
        return torch.nn.functional.normalize(vectors)


def read_embedder(source: str) -> IRModule:
    overall = read_settings(source, "config_sentence_transformers.json")
    settings = read_settings(source, "sentence_bert_config.json")
    for what, is_used in (
        ("a default prompt", overall.get("default_prompt_name")),
        ("a chat template for its texts", "message" in (settings.get("modality_config") or ())),
        ("processing_kwargs", settings.get("processing_kwargs")),
    ):
        if is_used:
            raise UnsupportedError(f"{source} has {what}, which would be left out")
    model = _Embedder(source, _count(overall, "truncate_dim")).eval()
    if (tokenizer := describe_tokenizer(source)) is None:
        raise UnsupportedError(f"{source} has no tokenizer that the tokenizers library can run")
    tokenizer["is_lowered"] = bool(settings.get("do_lower_case"))
    stated = _count(read_settings(source, "tokenizer_config.json"), "model_max_length") or 2**31
    usual = min(stated, Settings(config_of(model.encoder)).context)
    context = _count(settings, "max_seq_length") or usual

    example = {x: torch.ones(2, 7, dtype=torch.int64) for x in ("input_ids", "attention_mask")}
    shapes = {name: ["batch", "sequence"] for name in example}
    module = convert_arms(export_arms(model, example, None), shapes)
    limits = context, model(**example)["embedding"].shape[1]
    own = {
        "embedding_limits": constants(("context", "dimensions"), list(map(np.int64, limits))),
        "tokenizer": tokenizer_function(tokenizer),
    }
    return module.with_functions({**module.definitions, **own})


def _encoder_class(config: Any) -> Any:
    is_half = config.is_encoder_decoder or "Encoder" in "".join(config.architectures or ())
    return transformers.AutoModelForTextEncoding if is_half else transformers.AutoModel


def _part_settings(source: str, folder: str) -> Any:
    if (path := find_file(source, f"{folder}/config.json")) is None:
        raise InputError(f"{source} lacks {folder}/config.json, for a part in its modules.json")
    return read_json(path)


def _count(settings: dict[str, Any], key: str) -> int | None:
    return whole_number(settings[key], key) if settings.get(key) else None


def _default_pooling(config: Any) -> _Pooling:
    """In a causal model, only the last token has seen the whole text."""
    is_decoder = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    return _last if is_decoder and getattr(config, "is_causal", True) else _poolings({})[0]


def _poolings(config: Any) -> list[_Pooling]:
    old = [new for new, old in _POOLINGS if config.get(f"pooling_mode_{old}")]
    named = config.get("pooling_mode") or old or "mean"
    by_name = {new: pool for (new, _), pool in _POOLINGS.items()}
    if unknown := set(names := [named] if isinstance(named, str) else named) - by_name.keys():
        raise UnsupportedError(f'there is no pooling "{min(unknown)}"')
    return [by_name[name] for name in names]


def _dense(source: str, folder: str) -> list[Any]:
    config = _part_settings(source, folder)
    weights = find_file(source, f"{folder}/model.safetensors")
    package, _, name = config["activation_function"].rpartition(".")
    if not (weights and package.startswith("torch.nn")) or config.get("use_residual"):
        raise UnsupportedError(
            f'the dense layer "{folder}" needs a model.safetensors, an activation from torch.nn '
            "and no residual"
        )
    layer = torch.nn.Linear(config["in_features"], config["out_features"], config["bias"])
    layer.load_state_dict({k.removeprefix("linear."): v for k, v in load_file(weights).items()})
    return [layer, getattr(torch.nn, name)()]
