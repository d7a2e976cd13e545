"""A Transformers model from its folder, with example inputs to export it on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from relayvm._files import note_source
from relayvm._text import quoted, some
from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend.inputs import Shapes, given_shapes
from relayvm.frontend.torch.exporting import Arm, export_arms
from relayvm.ir.types import Dim

# The example's sizes all differ, and none is 1, so that tracing takes none for granted.
_EXAMPLE = {"batch": 2, "images": 4, "sequence": 11, "target": 5, "samples": 8000}


def load(name: str, class_for: Callable[[Any], Any]) -> Any:
    """`class_for` is given the configuration. None of the repository's own code is run."""
    for file in Path(name).glob("*"):
        note_source(file)
    # A configuration may also name an attention kernel on the hub, which is code too.
    options = {"trust_remote_code": False, "attn_implementation": "eager"}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **options)
        model, report = class_for(config).from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, **options
        )
    except KeyError as error:
        raise InputError(f"cannot load {name}: Transformers does not know {error}") from error
    except Exception as error:  # Each of its readers has errors of its own.
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{name} needs custom code from its repository, which importing never runs; if "
                "you trust it, load the model with Transformers and import the object"
            ) from error
        raise InputError(f"cannot load {name}: {error}") from error
    _refuse_random_weights(name, model, sorted(report["missing_keys"]))
    return model


def _refuse_random_weights(name: str, model: Any, missing: Sequence[str]) -> None:
    """Transformers makes up the weights that a file lacks. An encoder does without its pooler."""
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None
    elif missing:
        raise InputError(f"{name} lacks weights of a {type(model).__name__}: {some(missing, 3)}")


def export(folder: Path, shapes: Shapes | None) -> tuple[Any, list[Arm], Shapes]:
    """The model, its programs, and its inputs' sizes by name."""
    model = load(str(folder), _saved_class)
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.config.use_cache = False
    inputs = {name: (dtype, shape) for name, dtype, shape in _inputs(model)}
    if model.main_input_name not in inputs:
        raise UnsupportedError(
            f"cannot make up an example of {quoted([model.main_input_name])} for {folder}; load "
            "the model with Transformers, and pass it and its inputs to frontend.from_pytorch"
        )
    given, example = given_shapes(shapes, list(inputs)), {}
    named: dict[str, Any] = {}
    for name, (dtype, shape) in inputs.items():
        named[name] = wanted = given.get(name, shape)
        if len(wanted) != len(shape):
            raise InputError(f'shape= gives "{name}" rank {len(wanted)}, not {len(shape)}')
        example[name] = torch.ones(list(map(_example_size, shape, wanted)), dtype=dtype)
    return model, export_arms(model, example, None), named


def _example_size(usual: int | str, wanted: Dim | str) -> int:
    if isinstance(usual, str):
        return _EXAMPLE[usual]
    return wanted if isinstance(wanted, int) else usual


def _saved_class(config: Any) -> Any:
    """With the head that it was saved with."""
    for name in config.architectures or ():
        found = getattr(transformers, name, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    return transformers.AutoModel


def _inputs(model: Any) -> Iterator[tuple[str, Any, list[int | str]]]:
    """Those that its tokenizer or processor gives."""
    config, main = model.config, model.main_input_name
    takes = inspect.signature(model.forward).parameters
    vision = getattr(config, "vision_config", None) if "input_ids" in takes else None
    # A model that generates takes text alone, but one that matches text with images needs both.
    is_paired = vision is not None and not model.can_generate()
    if main == "input_ids" or is_paired:
        has_types = (getattr(config, "type_vocab_size", None) or 0) > 1
        for name in ("input_ids", "attention_mask", *["token_type_ids"] * has_types):
            if name in takes:
                yield name, torch.int64, ["batch", "sequence"]
    if main == "pixel_values" or is_paired:
        part = vision or getattr(config, "encoder", config)
        size = getattr(part, "image_size", None) or 224
        sizes = [size, size] if isinstance(size, int) else list(size)
        batch = "images" if is_paired else "batch"
        yield "pixel_values", torch.float32, [batch, getattr(part, "num_channels", 3), *sizes]
    if main == "input_values":
        yield main, torch.float32, ["batch", "samples"]
    if main == "input_features" and (shape := spectrogram_shape(model)):
        yield main, torch.float32, ["batch", *shape]
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        yield "decoder_input_ids", torch.int64, ["batch", "target"]


def spectrogram_shape(model: Any) -> tuple[int, int] | None:
    """Its bins and frames, for an encoder that takes one fixed size."""
    config = model.config
    if not (hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions")):
        return None
    frames = config.max_source_positions
    for part in model.get_encoder().modules():
        frames *= part.stride[0] if isinstance(part, torch.nn.Conv1d) else 1
    return config.num_mel_bins, frames
