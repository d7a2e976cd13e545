"""Reading and compiling a model that the cache does not have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx

from relayvm._floats import default_floats
from relayvm.compiling import program_of
from relayvm.frontend.inputs import Shapes
from relayvm.frontend.onnx import files
from relayvm.frontend.onnx.files import as_text
from relayvm.frontend.onnx.labels import number_labels
from relayvm.frontend.onnx.model import convert
from relayvm.frontend.onnx.reader import Reader, read_opsets
from relayvm.serialize.writer import pieces_of
from relayvm.session.description import Description, Labels, ModelMetadata, NodeArg
from relayvm.session.overrides import Weights

_FIRST_WITH_DEFAULTS = 4  # Before this IR version, every weight had to be listed as an input.
_NO_VERSION = 2**63 - 1
_PROBE_OPSET = onnx.helper.make_opsetid("", 21)


@default_floats()
def compile_model(
    read: Callable[[], bytes],
    path: Path | None,
    added: Weights,
    shapes: Shapes,
    options: Mapping[str, Any],
) -> list[memoryview]:
    """The content comes from a function, so that it is freed before the compiler needs memory."""
    module, _ = convert(
        _with_weights(files.parse(read(), path), added), path and path.parent, shapes
    )
    program = program_of(module, **options)
    del module
    return pieces_of(program)


def _with_weights(model: onnx.ModelProto, weights: Weights) -> onnx.ModelProto:
    for graph in _graphs(model.graph) if weights else ():
        for tensor in graph.initializer:
            if tensor.name in weights:
                tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name], tensor.name))
        for sparse in [x for x in graph.sparse_initializer if x.values.name in weights]:
            name = sparse.values.name
            graph.initializer.append(onnx.numpy_helper.from_array(weights[name], name))
            graph.sparse_initializer.remove(sparse)
    return model


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (x for node in graph.node for x in node.attribute if x.HasField("g")):
        yield from _graphs(attribute.g)


def _weight_names(graph: onnx.GraphProto) -> set[str]:
    return {x.name for x in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}


def probe_model(types: Mapping[str, str], are_inputs: bool = False, data_file: str = "") -> bytes:
    """A model that only returns its weights, which are empty. The types are a `NodeArg`'s."""
    weights, infos = [], []
    for name, type_ in types.items():
        element = onnx.TensorProto.DataType.Value(type_.removeprefix("tensor(")[:-1].upper())
        weights.append(weight := onnx.TensorProto(name=name, data_type=element, dims=[0]))
        infos.append(onnx.helper.make_tensor_value_info(name, element, None))
        if data_file:
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value=data_file)
    graph = onnx.helper.make_graph([], "probe", infos if are_inputs else [], infos, weights)
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[_PROBE_OPSET])
    return bytes(model.SerializeToString())


def describe(content: bytes, path: Path | None) -> Description:
    model = files.parse(content, path)
    graph = model.graph
    weights = _weight_names(graph)
    inputs = [info for info in graph.input if info.name not in weights]
    has_defaults = model.ir_version >= _FIRST_WITH_DEFAULTS
    return Description(
        inputs=list(map(_node_arg, inputs)),
        outputs=list(map(_node_arg, graph.output)),
        initializers=[_node_arg(x) for x in graph.input if has_defaults and x.name in weights],
        weights=sorted({as_text(x) for each in _graphs(graph) for x in _weight_names(each)}),
        metadata=ModelMetadata(
            producer_name=as_text(model.producer_name),
            graph_name=as_text(graph.name),
            graph_description=as_text(graph.doc_string),
            domain=as_text(model.domain),
            description=as_text(model.doc_string),
            version=model.model_version if model.HasField("model_version") else _NO_VERSION,
            custom_metadata_map={as_text(x.key): as_text(x.value) for x in model.metadata_props},
        ),
        unranked=[as_text(info.name) for info in inputs if not has_rank(info.type)],
        labels=output_labels(model, [info.name for info in graph.output]),
        data_files=files.data_files(model),
    )


def output_labels(model: onnx.ModelProto, names: Iterable[str]) -> dict[str, Labels]:
    """For each of those tensors that the importer gives as scores or positions in their place."""
    if not any(node.domain == "ai.onnx.ml" for node in model.graph.node):
        return {}
    reader = Reader(read_opsets(model.opset_import), files.DataFiles(None))
    graph = reader.graph(model.graph, results=[onnx.ValueInfoProto(name=name) for name in names])
    found = {
        value: Labels([as_text(label) for label in strings], are_keys=False)
        for value, strings in number_labels(graph).items()
    }
    for node in graph.nodes:
        if node.operator == "ai.onnx.ml.ZipMap":
            given = node.settings
            keys = given.get("classlabels_int64s") or given.get("classlabels_strings")
            found[node.outputs[0]] = Labels(list(keys or ()), are_keys=True)
        elif node.operator == "Identity" and node.reads and node.reads[0] in found:
            found[node.outputs[0]] = found[node.reads[0]]
    return {value.name: found[value] for value in graph.outputs if value in found}


def has_rank(type_: onnx.TypeProto) -> bool:
    if type_.HasField("sequence_type"):
        return has_rank(type_.sequence_type.elem_type)
    if type_.HasField("optional_type"):
        return has_rank(type_.optional_type.elem_type)
    return bool(type_.tensor_type.HasField("shape"))


def _node_arg(info: onnx.ValueInfoProto) -> NodeArg:
    is_optional = info.type.HasField("optional_type")
    tensor = (info.type.optional_type.elem_type if is_optional else info.type).tensor_type
    return NodeArg(as_text(info.name), _type_text(info.type), list(map(_size, tensor.shape.dim)))


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return as_text(dim.dim_param) or None


def _type_text(type_: onnx.TypeProto) -> str:
    """As ONNX writes types, or "" for one that is not declared."""
    match type_.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(type_.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(type_.optional_type.elem_type)})"
        case "map_type":
            key = _element_text(type_.map_type.key_type)
            return f"map({key},{_type_text(type_.map_type.value_type)})"
    element = type_.tensor_type.elem_type
    return f"tensor({_element_text(element)})" if element else ""


def _element_text(element: int) -> str:
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    return str(names.get(element, element)).lower()
