"""Greedy generation in each peer. Each is imported only if it is wanted."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Stream: TypeAlias = Callable[[list[int]], Iterator[int]]


def llama_cpp_stream(name: str, folder: Path, threads: int, context: int) -> Stream:
    """A Llama model in Q4_0, from llama.cpp's own quantiser. Only its speed is used."""
    import llama_cpp

    whole, narrow = folder / "float.gguf", folder / "q4_0.gguf"
    _write_gguf(name, whole)
    how = llama_cpp.llama_model_quantize_default_params()
    how.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    assert llama_cpp.llama_model_quantize(bytes(whole), bytes(narrow), how) == 0
    print(f"llama.cpp's file has {narrow.stat().st_size >> 20} MiB")
    weights = llama_cpp.llama_model_load_from_file(
        bytes(narrow), llama_cpp.llama_model_default_params()
    )
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = context, threads, threads
    session = llama_cpp.llama_init_from_model(weights, settings)
    choose = llama_cpp.llama_sampler_init_greedy()

    def stream(unread: list[int]) -> Iterator[int]:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(session), False)
        while True:
            ids = (llama_cpp.llama_token * len(unread))(*unread)
            assert not llama_cpp.llama_decode(session, llama_cpp.llama_batch_get_one(ids, len(ids)))
            unread = [llama_cpp.llama_sampler_sample(choose, session, -1)]
            yield unread[0]

    return stream


def _write_gguf(name: str, path: Path) -> None:
    import gguf
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    config, file = model.config, gguf.GGUFWriter(path, "llama")
    for key, value in {
        "vocab_size": config.vocab_size,
        "context_length": config.max_position_embeddings,
        "block_count": config.num_hidden_layers,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
    }.items():
        file.add_uint32(f"llama.{key}", value)
    file.add_float32("llama.attention.layer_norm_rms_epsilon", config.rms_norm_eps)
    file.add_string("tokenizer.ggml.model", "none")
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, tensor in model.named_parameters():
        stem, _, kind = key.rpartition(".")
        file.add_tensor(f"{renamed[stem]}.{kind}", tensor.detach().numpy())
    for part in (file.write_header_to_file, file.write_kv_data_to_file, file.write_tensors_to_file):
        part()
    file.close()


def _session(path: Path, threads: int) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Takes the inputs that it needs from among those given."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings)
    inputs, outputs = session.get_inputs(), [each.name for each in session.get_outputs()]

    def run(known: dict[str, Any]) -> dict[str, Any]:
        feed = {x.name: known[x.name] if x.name in known else _no_past(x.shape) for x in inputs}
        names = (name.replace("present", "past_key_values") for name in outputs)
        return dict(zip(names, session.run(None, feed), strict=True))

    return run


def _no_past(shape: list[Any]) -> Any:
    return np.zeros((1, shape[1], 0, shape[3]), np.float32)


def optimum_stream(folder: Path, threads: int) -> Stream:
    step = _session(folder / "model.onnx", threads)

    def stream(unread: list[int]) -> Iterator[int]:
        known: dict[str, Any] = {}
        length = 0
        while True:
            length += len(unread)
            known["input_ids"] = np.array([unread])
            known["attention_mask"] = np.ones((1, length), np.int64)
            known["position_ids"] = np.arange(length - len(unread), length)[None]
            known = step(known)
            unread = [int(known["logits"][0, -1].argmax())]
            yield unread[0]

    return stream


def genai_stream(folder: Path, threads: int) -> Stream:
    """Its own loop, which shares one buffer between the past and the present."""
    import onnxruntime_genai as genai

    genai.disable_telemetry_events()
    config, options = genai.Config(str(folder)), {"intra_op_num_threads": threads}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model = genai.Model(config)

    def stream(prompt: list[int]) -> Iterator[int]:
        settings = genai.GeneratorParams(model)
        settings.set_search_options(max_length=len(prompt) + 64, min_length=len(prompt) + 63)
        generator = genai.Generator(model, settings)
        generator.append_tokens(prompt)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return stream


def optimum_run(
    folder: Path, threads: int, source: Any, prefix: list[int], count: int
) -> Callable[[], list[int]]:
    names = "encoder_model", "decoder_model", "decoder_with_past_model"
    encode, first, later = (_session(folder / f"{name}.onnx", threads) for name in names)
    mask = np.ones((1, len(source)), np.int64)

    def run() -> list[int]:
        known = {"input_ids": source[None], "input_features": source[None], "attention_mask": mask}
        (hidden,) = encode(known).values()
        known = {"encoder_hidden_states": hidden, "encoder_attention_mask": mask}
        tokens: list[int] = []
        while len(tokens) < count:
            known["input_ids"] = np.array([tokens[-1:] or prefix])
            known["cache_position"] = np.array([len(prefix) + len(tokens) - 1])
            known |= (later if tokens else first)(known)
            tokens.append(int(known["logits"][0, -1].argmax()))
        return tokens

    return run


def ctranslate_run(
    name: str, folder: str, threads: int, source: Any, prefix: list[int], count: int
) -> Callable[[], list[int]]:
    import ctranslate2
    import transformers

    ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
    settings = {"compute_type": "float32", "intra_threads": threads}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if source.ndim == 1:
        translator = ctranslate2.Translator(folder, **settings)
        pieces = [tokenizer.convert_ids_to_tokens(source.tolist())]
        how = {"beam_size": 1, "min_decoding_length": count, "max_decoding_length": count}
        return lambda: list(translator.translate_batch(pieces, **how)[0].hypotheses[0])
    whisper = ctranslate2.models.Whisper(folder, **settings)
    features = ctranslate2.StorageView.from_array(np.ascontiguousarray(source[None]))
    # It gives half of `max_length` at most.
    options = {"beam_size": 1, "max_length": 2 * count, "suppress_tokens": [tokenizer.eos_token_id]}
    return lambda: list(whisper.generate(features, [prefix], **options)[0].sequences_ids[0])
