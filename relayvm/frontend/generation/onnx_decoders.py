"""One step of a decoder that Optimum or the onnxruntime-genai builder has saved as ONNX."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from relayvm._files import note_source
from relayvm._text import quoted
from relayvm.errors import UnsupportedError
from relayvm.frontend.generation.program import Decoder
from relayvm.frontend.generation.settings import Settings, describe_tokenizer, read_json
from relayvm.frontend.onnx import files
from relayvm.frontend.onnx.model import convert
from relayvm.frontend.operands import constant
from relayvm.ir.expr import Expr, Function, Tuple, TupleGetItem, Var
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.types import TensorType
from relayvm.ops.creation import iota
from relayvm.ops.elementwise import maximum, where
from relayvm.ops.helpers import in_dtype, in_shape, size_value
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Symbol

_PAST, _PRESENT = "past_key_values.", "present."
_CONFIGURATIONS = ("config.json", "genai_config.json", "generation_config.json")  # The last wins.
_KNOWN = {"input_ids", "attention_mask", "position_ids"}
_PRODUCTS = {"MatMul", "MatMulNBits", "MatMulBnb4"}
_ELEMENTWISE = {"Add", "Cast", "Div", "Identity", "Mul", "Tanh"}
# The inputs that give an operator its positions, cosines and sines.
_ANGLES = {"GroupQueryAttention": slice(7, 10), "RotaryEmbedding": slice(1, 4)}
# With these options, a provider's own kernels switch between the two halves of one table.
_SWITCH_OPTIONS = ("multiRotaryCacheConcatOffset", "multi_rotary_cache_concat_offset")
# The values that are added to the graph.
_KEPT, _LAST, _TOTAL, _BIAS = (f"relayvm.{name}" for name in ("kept", "last", "total", "bias"))


def read_decoder(path: Path) -> tuple[Decoder, Settings]:
    note_source(path)
    model = files.load(path)
    graph, weights = model.graph, {weight.name for weight in model.graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    pasts = [value for value in inputs if value.name.startswith(_PAST)]
    growing = {x.name: _PRESENT + x.name.removeprefix(_PAST) for x in pasts}
    names, outputs = {x.name for x in inputs}, {x.name for x in graph.output}
    if not (pasts and {"input_ids", "attention_mask"} <= names and "logits" in outputs):
        raise UnsupportedError(
            f"{path} is not a decoder with a cache: it must take input_ids, attention_mask and "
            f"{_PAST}*, and give logits and {_PRESENT}*"
        )
    if others := sorted(names - _KNOWN - growing.keys()):
        raise UnsupportedError(
            f"cannot generate from {path}, which also takes {quoted(others)}; "
            "import the Transformers model in its place"
        )
    folder = _settings_folder(path)
    config = _configuration(folder)
    shapes: dict[str, list[Any]] = {name: ["batch", "length"] for name in names & _KNOWN}
    shapes["attention_mask"] = ["batch", "total"]
    for past in pasts:
        sizes = [dim.dim_value for dim in past.type.tensor_type.shape.dim]
        if len(sizes) != 4 or not (sizes[1] and (width := sizes[3] or config.get("head_size"))):
            raise UnsupportedError(f'"{past.name}" must have a fixed number of heads and features')
        shapes[past.name] = ["batch", sizes[1], "past", width]
    switch = min(_rotation_switches(graph, config), default=None)
    _keep_some_logits(graph)
    if _pad_at_start(graph):
        shapes[_BIAS] = ["batch", 1, 1, "total"]
    can_pad = any(map(_allows_pads, graph.node))
    step = convert(model, path.parent, shapes)[0]
    step["main"] = _with_pads(step["main"], growing)
    tokenizer = describe_tokenizer(str(folder)) if any(folder.glob("tokenizer*")) else None
    return Decoder(step, growing, {}, can_pad=can_pad), Settings(config, tokenizer, switch)


def _settings_folder(path: Path) -> Path:
    """The hub keeps ONNX files in a folder `onnx`, and their settings above it."""
    folder = Path(os.path.abspath(path)).parent  # Its cache links each file to another folder.
    has_own = any((folder / name).is_file() for name in _CONFIGURATIONS)
    return folder.parent if folder.name == "onnx" and not has_own else folder


def _configuration(folder: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for file in filter(Path.is_file, (folder / name for name in _CONFIGURATIONS)):
        content = read_json(file)
        if file.name == "genai_config.json":
            content = content.get("model", {})
            content |= content.get("decoder") or {}
        found |= {key: value for key, value in content.items() if value is not None}
    return found


def _rotation_switches(graph: onnx.GraphProto, config: dict[str, Any]) -> Iterator[int]:
    """The lengths past which LongRoPE takes other angles, in each of the builder's forms."""
    for providers in (config.get("session_options") or {}).get("provider_options") or ():
        for options in providers.values():
            yield from (int(options[name]) for name in _SWITCH_OPTIONS if name in options)
    makers = {name: node for node in graph.node for name in node.output}
    numbers = _scalar_integers(graph)
    sources = [
        name for x in graph.node if x.op_type in _ANGLES for name in x.input[_ANGLES[x.op_type]]
    ]
    while sources:
        if (node := makers.pop(sources.pop(), None)) is None or node.op_type == "Shape":
            continue
        sources += node.input
        is_test = node.op_type in ("Greater", "GreaterOrEqual")
        if is_test and (bound := numbers.get(node.input[1], 0)) > 1:  # Or else it tests a mask.
            yield bound


def _scalar_integers(graph: onnx.GraphProto) -> dict[str, int]:
    tensors = {weight.name: weight for weight in graph.initializer}
    tensors |= {x.output[0]: x.attribute[0].t for x in graph.node if x.op_type == "Constant"}
    integers = onnx.TensorProto.INT32, onnx.TensorProto.INT64
    return {
        name: onnx.numpy_helper.to_array(tensor).item()
        for name, tensor in tensors.items()
        if tensor.data_type in integers and not (tensor.dims or tensor.external_data)
    }


def _allows_pads(node: onnx.NodeProto) -> bool:
    """A graph with no such node may count its positions from the length of its past."""
    rotates = any(each.name == "do_rotary" and each.i for each in node.attribute)
    return "position_ids" in node.input or (node.op_type == "GroupQueryAttention" and rotates)


def _add_input(graph: onnx.GraphProto, name: str, dtype: int, shape: list[Any]) -> None:
    graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))


def _keep_some_logits(graph: onnx.GraphProto) -> None:
    """Picks the kept positions before the last product or, if that is not plain, after it."""
    makers = {name: node for node in graph.node for name in node.output}
    last = node = makers["logits"]
    while node.op_type in _ELEMENTWISE:
        made = [makers[x] for x in node.input if x in makers and makers[x].op_type != "Constant"]
        if len(made) != 1:
            break
        (node,) = made
    if node.op_type in _PRODUCTS:
        every, picked, place = node.input[0], f"{_KEPT}.rows", list(graph.node).index(node)
        node.input[0] = picked
    else:
        every, picked, place = f"{_KEPT}.rows", "logits", len(graph.node)
        last.output[list(last.output).index("logits")] = every
    graph.node.insert(place, onnx.helper.make_node("Gather", [every, _KEPT], [picked], axis=1))
    _add_input(graph, _KEPT, onnx.TensorProto.INT64, ["kept"])


def _pad_at_start(graph: onnx.GraphProto) -> bool:
    """`GroupQueryAttention` pads at the end. Give it equal lengths, and a bias that hides the pads.

    Its rotation then counts the pads too, which changes no angle between two tokens.
    """
    if not (nodes := [node for node in graph.node if node.op_type == "GroupQueryAttention"]):
        return False
    for node in nodes:
        node.input.extend([""] * (11 - len(node.input)))
        if node.input[10]:
            raise UnsupportedError("cannot generate from attention that has a bias of its own")
        node.input[5:7], node.input[9:11] = [_LAST, _TOTAL], ["", _BIAS]
    make, int32 = onnx.helper.make_node, onnx.TensorProto.INT32
    past, new, wide, one = (f"{_TOTAL}.{name}" for name in ("past", "new", "wide", "one"))
    lengths = [
        make("Constant", [], [one], value=onnx.helper.make_tensor("", int32, [1], [1])),
        *_size_of(nodes[0].input[3], 2, past),
        *_size_of("input_ids", 1, new),
        make("Add", [past, new], [wide]),
        make("Cast", [wide], [_TOTAL], to=int32),
        make("Sub", [_TOTAL, one], [_LAST]),
    ]
    for node in reversed(lengths):
        graph.node.insert(0, node)
    _add_input(graph, _BIAS, onnx.TensorProto.FLOAT, [None] * 4)
    return True


def _size_of(tensor: str, axis: int, name: str) -> list[onnx.NodeProto]:
    make, index = (
        onnx.helper.make_node,
        onnx.helper.make_tensor("", onnx.TensorProto.INT64, [], [axis]),
    )
    return [
        make("Shape", [tensor], [f"{name}.shape"]),
        make("Constant", [], [f"{name}.axis"], value=index),
        make("Gather", [f"{name}.shape", f"{name}.axis"], [name]),
    ]


def _with_pads(main: Function, growing: dict[str, str]) -> Function:
    """The step that `Decoder` describes."""
    batch, length, past = map(Symbol.named, ("batch", "length", "past"))
    input_ids = Var("input_ids", TensorType([batch, length], "int64"))
    pads = Var("pads", TensorType([batch], "int64"))
    kept = Var("kept", TensorType([Symbol.named("kept")], "int64"))
    pasts = [Var(x.name_hint, x.checked_type) for x in main.params if x.name_hint in growing]
    skipped = expand_dims(pads, 1)
    is_real = iota(past + length) >= skipped
    given: dict[str, Expr] = {
        "input_ids": input_ids,
        "attention_mask": is_real,
        "position_ids": maximum(iota(length) + size_value(past, "int64") - skipped, 0),
        _KEPT: kept,
        _BIAS: in_shape(
            where(is_real, constant(0, "float32"), -float("inf")), (batch, 1, 1, past + length)
        ),
        **{x.name_hint: x for x in pasts},
    }
    writer, names = Rewriter(), main.attrs["output_names"]
    with writer.scope():
        writer.block.symbols.update((batch, length, past, Symbol.named("kept")))
        results = writer.inline(main, [in_dtype(given[x.name_hint], x.dtype) for x in main.params])
        logits, *presents = (
            TupleGetItem(results, names.index(name)) for name in ("logits", *growing.values())
        )
        body = writer.block.finish(Tuple([in_dtype(logits, "float32"), *presents]))
    attrs = {"output_names": ("logits", *growing.values())}
    return Function([input_ids, pads, kept, *pasts], body, attrs=attrs)
