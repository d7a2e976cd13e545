"""One step of a Transformers model, exported by running the library's own code on a cache."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend import pretrained
from relayvm.frontend.generation.program import Decoder
from relayvm.frontend.generation.settings import (
    Settings,
    config_of,
    describe_tokenizer,
    read_settings,
)
from relayvm.frontend.torch.exporting import Arm, export
from relayvm.frontend.torch.model import convert_arms
from relayvm.ir.module import IRModule

# The example's sizes all differ, and none is 1, so that tracing takes none for granted.
_BATCH, _KEPT, _LENGTH, _PAST, _SOURCE = 2, 3, 4, 5, 7


def read_model(source: Any) -> tuple[Decoder, Settings]:
    is_named = isinstance(source, str | os.PathLike)
    model = pretrained.load(os.fspath(source), _generating_class) if is_named else source
    if not (isinstance(model, transformers.PreTrainedModel) and model.can_generate()):
        raise InputError(
            f"cannot generate from a {type(model).__name__}; give a hub name, a folder, an ONNX "
            "file, or a Transformers model with a head for generation"
        )
    config = config_of(model)
    # Transformers passes over this file in silence if it cannot read it.
    saved = read_settings(os.fspath(source), "generation_config.json") if is_named else {}
    for layer in (model.generation_config.to_dict(), saved):
        config |= {key: value for key, value in layer.items() if value is not None}
    with _for_export(model):
        decoder = _export(model)
    return decoder, Settings(config, describe_tokenizer(os.fspath(source)) if is_named else None)


def _generating_class(config: Any) -> Any:
    if type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING:
        return transformers.AutoModelForSpeechSeq2Seq
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


@contextmanager
def _for_export(model: Any) -> Iterator[None]:
    """In the plain ways that every model has. The caller's model is left as it was."""
    with ExitStack() as undo:
        for part in model.modules():
            undo.callback(setattr, part, "training", part.training)
        undo.callback(model.set_attn_implementation, model.config._attn_implementation)
        model.eval().set_attn_implementation("eager")
        if model._can_set_experts_implementation():
            undo.callback(model.set_experts_implementation, model.get_experts_implementation())
            model.set_experts_implementation("batched_mm")
        yield


@contextmanager
def _with_fixed_rotation(model: Any) -> Iterator[None]:
    """Some rotations change for sequences that are longer than the context that we allow."""
    with ExitStack() as undo:
        for part in model.modules():
            if (kind := getattr(part, "rope_type", None)) in ("dynamic", "longrope"):
                undo.callback(setattr, part, "rope_type", kind)
                part.rope_type = "default"
        yield


class _Layer(DynamicLayer):  # type: ignore[misc]
    """A layer's cache that asks nothing about its sizes, which would fix them in the export.

    With a window it keeps all the past, so that it can be cut back, and shows only the end.
    """

    def __init__(self, keys: Any, values: Any, window: int | None = None) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True
        self.is_sliding = window is not None
        past = keys.shape[-2]
        self._hidden: Any = 0 if window is None else past - torch.sym_min(past, window - 1)

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        both: tuple[Any, Any] = super().update(keys, values)
        return (self._shown(self.keys), self._shown(self.values)) if self.is_sliding else both

    def _shown(self, tensor: Any) -> Any:
        """PyTorch asks whether a view is dense, and would hold all runs to the first answer."""
        with self._hidden.node.shape_env.suppress_guards():
            part = tensor.narrow(-2, self._hidden, self.get_seq_length() - self._hidden)
            return part.clone(memory_format=torch.contiguous_format)

    def get_seq_length(self) -> Any:
        return self.keys.shape[-2]

    def get_mask_sizes(self, query_length: Any) -> tuple[Any, Any]:
        return self.get_seq_length() + query_length - self._hidden, self._hidden


def _cache_of(tensors: Sequence[Any], windows: Sequence[int | None]) -> Any:
    cache = transformers.DynamicCache()
    cache.layers = list(map(_Layer, tensors[::2], tensors[1::2], windows))
    return cache


def _tensors_of(cache: Any) -> list[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    """Gives what the decoder keeps of a source: its mask, if it has one, and keys and values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Any, source_mask: Any = None) -> list[Any]:
        cache = _first_cache(self.model, source, source_mask).cross_attention_cache
        masks = [] if source_mask is None else [source_mask.clone()]
        return [*masks, *_tensors_of(cache)]


def _first_cache(model: Any, source: Any, source_mask: Any = None) -> Any:
    """The cache that the model itself makes for one step."""
    inputs = {model.main_input_name: source, "attention_mask": source_mask, "use_cache": True}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = source.new_zeros((source.shape[0], 1), dtype=torch.int64)
    return model(**inputs).get("cache")


def _padded_inputs(input_ids: Any, pads: Any, past: Any) -> dict[str, Any]:
    places = torch.arange(past + input_ids.shape[1]) - pads[:, None]
    positions = (torch.arange(input_ids.shape[1]) + past - pads[:, None]).clamp(min=0)
    return {"input_ids": input_ids, "attention_mask": places >= 0, "position_ids": positions}


@torch.no_grad()  # type: ignore[untyped-decorator]
def _can_pad(model: Any) -> bool:
    """Some models ignore the positions that they are given, or count their own from elsewhere."""
    ids = torch.arange(3, 3 + _PAST + _LENGTH)[None] % model.get_input_embeddings().num_embeddings
    alone = model(ids[:, _PAST:]).logits
    padded = model(**_padded_inputs(ids, torch.tensor([_PAST]), 0)).logits[:, _PAST:]
    noise = max(8 * torch.finfo(model.dtype).eps, 1e-4)
    return bool((padded - alone).norm() <= noise * alone.norm())


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, windows: Sequence[int | None], encoded: Any) -> None:
        """`encoded` is an example of the encoder's result, of which a step needs only the sizes."""
        super().__init__()
        self.model, self._windows = model, windows
        self.can_pad = encoded is None and _can_pad(model)
        self._width = None if encoded is None else encoded.shape[-1]

    def forward(self, input_ids: Any, pads: Any, kept: Any, past: Any, fixed: Any) -> Any:
        cache = own = _cache_of(past, self._windows)
        if self._width is None:
            inputs = _padded_inputs(input_ids, pads, past[0].shape[-2])
            if not self.can_pad:
                del inputs["position_ids"]
        else:
            masks, crossing = fixed[: len(fixed) % 2], fixed[len(fixed) % 2 :]
            cache = transformers.EncoderDecoderCache(own, _cache_of(crossing, self._windows))
            batch, _, length, _ = crossing[0].shape
            encoded = BaseModelOutput(crossing[0].new_zeros((batch, length, self._width)))
            inputs = {"decoder_input_ids": input_ids, "encoder_outputs": encoded}
            inputs["attention_mask"] = masks[0] if masks else None

        def keep(_: Any, args: tuple[Any, ...]) -> Any:
            return args[0].index_select(1, kept)

        with self.model.get_output_embeddings().register_forward_pre_hook(keep):
            logits = self.model(**inputs, cache=cache, use_cache=True).logits
        return logits.float(), *_tensors_of(own), *fixed


def _export(model: Any) -> Decoder:
    ids = torch.zeros((_BATCH, _SOURCE), dtype=torch.int64)
    source, free = [ids, torch.ones_like(ids)], {0: "batch", 1: "source_length"}
    if model.main_input_name != "input_ids":
        source, free = [_features(model)], {0: "batch"}
    with torch.no_grad():
        cache = _first_cache(model, *source)
        has_encoder = isinstance(cache, transformers.EncoderDecoderCache)
        fixed = _Encoder(model)(*source) if has_encoder else []
        encoded = model.get_encoder()(source[0])[0] if has_encoder else None
    own = cache.self_attention_cache if has_encoder else cache
    kinds = {type(layer) for layer in getattr(own, "layers", [own])}
    if not kinds <= {DynamicLayer, DynamicSlidingWindowLayer}:
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise UnsupportedError(f"generation needs a cache of keys and values, but this has {found}")

    def resized(tensor: Any) -> Any:
        return tensor.new_zeros((*tensor.shape[:2], _PAST, *tensor.shape[3:]))

    past = [(resized(x), {0: "batch", 2: "past"}) for x in _tensors_of(own)]
    crossing = {0: "batch", 2: "source_length"} if len(free) > 1 else free
    inputs = [
        (ids[:, :_LENGTH], {0: "batch", 1: "length"}),
        (ids[:, 0], {0: "batch"}),
        (torch.arange(_KEPT), {0: "kept"}),
        *past,
        *((x, free if x.dim() == 2 else crossing) for x in fixed),
    ]
    windows = [getattr(layer, "sliding_window", None) for layer in own.layers]
    module = _Step(model, windows, encoded)
    with _with_fixed_rotation(model):
        step = _converted(module, inputs, len(past))
    if "initial_state" in step:
        raise UnsupportedError("cannot generate from a model that changes its own buffers")
    main = step["main"]
    names = [param.name_hint for param in main.params[3:]]
    carried = list(zip(names, main.attrs["output_names"][1:], strict=True))
    encoder = None
    if has_encoder:
        encoder = _converted(_Encoder(model), [(x, free) for x in source])["main"]
    growing, kept = dict(carried[: len(past)]), dict(carried[len(past) :])
    return Decoder(step, growing, kept, encoder, module.can_pad)


def _features(model: Any) -> Any:
    """An example for an encoder that takes a spectrogram of one fixed size."""
    if (shape := pretrained.spectrogram_shape(model)) is None:
        raise UnsupportedError(f"cannot generate from a model that takes {model.main_input_name}")
    return torch.zeros((_BATCH, *shape), dtype=model.dtype)


def _converted(
    module: Any, inputs: Sequence[tuple[Any, dict[int, str]]], growing: int | None = None
) -> IRModule:
    """Each input comes with the names of its sizes that vary."""
    tensors = [tensor.contiguous().clone() for tensor, _ in inputs]
    free = [dict.fromkeys(names, torch.export.Dim.AUTO) for _, names in inputs]

    def as_arguments(flat: list[Any]) -> tuple[Any, ...]:
        if growing is None:
            return tuple(flat)
        return *flat[:3], flat[3 : 3 + growing], flat[3 + growing :]

    program = export(module, as_arguments(tensors), as_arguments(free))
    shapes = {
        name: [names.get(axis, size) for axis, size in enumerate(tensor.shape)]
        for name, (tensor, names) in zip(program.graph_signature.user_inputs, inputs, strict=True)
    }
    return convert_arms([Arm(program, [[]])], shapes)
