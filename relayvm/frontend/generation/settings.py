"""What generation needs to know of a model beside its graph, from its configuration files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from relayvm._files import note_source
from relayvm.errors import InputError, ParseError, UnsupportedError

_CONTEXT_KEYS = ["max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len"]
_CONTEXT_KEYS += ["context_length"]
_ORIGINAL_CONTEXT = "original_max_position_embeddings"
_NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Settings:
    """`config` has the keys of a Transformers model's configuration and generation settings."""

    config: Mapping[str, Any]
    tokenizer: Mapping[str, Any] | None = None
    rotation_switch: int | None = None  # LongRoPE's original length, if the graph shows it.

    @property
    def context(self) -> int:
        """Past its original length, LongRoPE would turn the keys of a cache anew."""
        # Older files call these "rope_scaling", and have several names for LongRoPE.
        rotation = self.config.get("rope_parameters") or self.config.get("rope_scaling") or {}
        keys = [_ORIGINAL_CONTEXT] * ("long_factor" in rotation) + _CONTEXT_KEYS
        stated = (
            whole_number(x[key], key) for key in keys for x in (self.config, rotation) if x.get(key)
        )
        return min(next(stated, _NO_LIMIT), self.rotation_switch or _NO_LIMIT)

    @property
    def stop(self) -> list[int]:
        return self._tokens("eos_token_id")

    @property
    def start(self) -> list[int]:
        """What an encoder's decoder begins with."""
        if not self.config.get("is_encoder_decoder"):
            return []
        if not (found := self._tokens("decoder_start_token_id") or self._tokens("bos_token_id")):
            raise UnsupportedError("the model's configuration has no decoder_start_token_id")
        return found

    def forbidden(self, vocabulary: int) -> np.ndarray[Any, Any] | None:
        """Which tokens cannot come at each position. The last row serves all later ones."""
        forced = self._forced()
        always, at_first = self._tokens("suppress_tokens"), self._tokens("begin_suppress_tokens")
        if not self.start or not (forced or always or at_first):
            return None
        begin = len(self.start) + len(forced)
        table = np.zeros((begin + 2, vocabulary), bool)
        for position, choices in enumerate(forced, len(self.start)):
            table[position] = ~np.isin(np.arange(vocabulary), choices)
        table[begin:] = np.isin(np.arange(vocabulary), always)
        table[begin] |= np.isin(np.arange(vocabulary), at_first)
        return table

    def _forced(self) -> list[list[int]]:
        """The choices at the first positions. A speech model names the language and its task."""
        steps = [self._tokens("forced_bos_token_id")]
        if self.config.get("is_multilingual") and (languages := self.config.get("lang_to_id")):
            steps += [list(languages.values()), [self.config["task_to_id"]["transcribe"]]]
        return [choices for choices in (*steps, self._tokens("no_timestamps_token_id")) if choices]

    def _tokens(self, key: str) -> list[int]:
        value = self.config.get(key)
        listed = value if isinstance(value, list | tuple) else [value]
        return [whole_number(each, key) for each in listed if each is not None]


def whole_number(value: object, key: str) -> int:
    """JSON has one kind of number, so 2.0 is 2."""
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return int(float(value))
    raise ParseError(f'"{key}" in the model\'s settings must be a whole number, not {value!r}')


def config_of(model: Any) -> dict[str, Any]:
    """The configuration of a Transformers model, with the positions that its tokens can take."""
    config: dict[str, Any] = model.config.get_text_config(decoder=True).to_dict()
    config |= model.config.to_dict()
    for name, table in model.named_modules():
        # RoBERTa and its kin number their positions from after the pad's.
        pad = getattr(table, "padding_idx", None)
        if name.endswith("position_embeddings") and pad is not None:
            config["max_position_embeddings"] = len(table.weight) - pad - 1
    return config


def read_json(file: Path, kind: type = dict) -> Any:
    """The object or, if `kind` is `list`, the array in one of a model's files."""
    note_source(file)
    refusal = f"{file} is not a JSON {'array' if kind is list else 'object'}"
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise ParseError(f"{refusal}: {error}") from None
    if not isinstance(content, kind):
        raise ParseError(refusal)
    return content


def find_file(source: str, name: str) -> Path | None:
    """A file in a model's folder, or on the hub."""
    from transformers.utils import cached_file

    if not (path := cached_file(source, name, _raise_exceptions_for_missing_entries=False)):
        return None
    note_source(path)
    return Path(path)


def read_settings(source: str, name: str, kind: type = dict) -> Any:
    """A file that is missing counts as empty."""
    return read_json(path, kind) if (path := find_file(source, name)) else kind()


def describe_tokenizer(source: str) -> dict[str, Any] | None:
    """The tokenizer of a hub name or a folder, as `relayvm.generation.tokenizer` reads it."""
    import transformers

    # Transformers would not say which of these is damaged.
    contents = [read_settings(source, name) for name in ("tokenizer_config.json", "tokenizer.json")]
    if not any(contents):
        return None
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
    except Exception as error:  # Each of its readers has errors of its own.
        raise InputError(f"cannot load the tokenizer of {source}: {error}") from error
    if not tokenizer.is_fast:
        return None
    return {
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "chat_template": template.removeprefix("\N{BYTE ORDER MARK}"),
        "special_tokens": {
            name: str(token) for name, token in tokenizer.special_tokens_map.items()
        },
    }
