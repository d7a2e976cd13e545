"""An ONNX model in ONNX Runtime."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import helper, numpy_helper

# `replace_onnxruntime` leaves this one in place.
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

from relayvm.debug.originals.base import Exposed, Feed, NodeValue, running
from relayvm.errors import UnsupportedError
from relayvm.frontend.inputs import Shapes
from relayvm.frontend.onnx.files import DataFiles, data_locations, open_model
from relayvm.frontend.onnx.graph import Graph, Node
from relayvm.frontend.onnx.model import convert
from relayvm.frontend.onnx.reader import Reader, read_opsets
from relayvm.ir.module import IRModule
from relayvm.session.building import output_labels
from relayvm.session.description import Labels

_MAX_TRIPS = 32  # Each is imported and run by itself.
_MAX_SIZES = 8  # An integer tensor this short may hold a shape or axes, and so stays a constant.
_FATAL_ONLY = 4
_ELEMENTS = ["bool", "float16", "float", "double"]
_ELEMENTS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMPY_TYPES = {form.format(x) for x in _ELEMENTS for form in ("tensor({})", "seq(tensor({}))")}


def open_onnx(source: Any, shapes: Shapes | None, outputs: Sequence[str] | None) -> OnnxModel:
    return OnnxModel(*open_model(source), shapes, outputs)


@dataclass
class OnnxModel:
    model: onnx.ModelProto
    folder: Path | None
    shapes: Shapes | None = None
    outputs: Sequence[str] | None = None
    framework: str = "ONNX Runtime"

    @cached_property
    def module(self) -> IRModule:
        return convert(self.model, self.folder, self.shapes, outputs=self.outputs)[0]

    def run(self, inputs: Feed) -> list[Any]:
        names = [value.name for value in self._graph.outputs]
        session = self._session(names, inputs, is_optimised=True)
        labels = output_labels(self.model, names)
        results = zip(names, _fetch(session, names, inputs), strict=True)
        return [_unlabelled(x, labels[name]) if name in labels else x for name, x in results]

    def expose(self, inputs: Feed) -> Exposed:
        return self._expose(inputs)[0]

    def _expose(self, inputs: Feed) -> tuple[Exposed, dict[str, Any]]:
        """Also gives every value by name."""
        makers = {x.name: node for node in self._graph.nodes for x in node.outputs if x}
        session = self._session(list(makers), inputs, is_optimised=False)
        names = [output.name for output in session.get_outputs() if output.type in _NUMPY_TYPES]
        if not names:
            raise UnsupportedError("no node gives a tensor that NumPy can hold")
        known = {**inputs, **dict(zip(names, _fetch(session, names, inputs), strict=True))}
        values = [
            NodeValue(node.name, node.operator, known[name], partial(self._inside, node, known))
            for name in names
            for node in [makers[name]]
        ]
        module = convert(self.model, self.folder, self.shapes, outputs=names)[0]
        return Exposed(module, inputs, values), known

    @cached_property
    def _graph(self) -> Graph:
        """Its nodes are those that the outputs need, in order."""
        reader = Reader(read_opsets(self.model.opset_import), DataFiles(self.folder))
        results = self.outputs and [onnx.ValueInfoProto(name=name) for name in self.outputs]
        return reader.graph(self.model.graph, results=results or None, fed=self.shapes or ())

    def _session(self, names: Sequence[str], inputs: Feed, *, is_optimised: bool) -> Any:
        """One that gives these tensors, and has the shapes and inputs that the module has."""
        model, old = onnx.ModelProto(), self.model.graph
        model.CopyFrom(self.model)
        graph, declared = model.graph, {info.name: info for info in old.output}
        needed = {x.name for node in self._graph.nodes for x in node.outputs if x}
        _keep(graph.node, lambda node: not needed.isdisjoint(node.output))
        _keep(graph.initializer, lambda tensor: tensor.name not in inputs)
        weights = {tensor.name for tensor in graph.initializer}
        _keep(graph.input, lambda info: info.name in inputs or info.name in weights)
        for info in (info for info in graph.input if info.name in (self.shapes or ())):
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
        del graph.output[:]
        graph.output.extend(
            declared.get(name) or onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)
        )

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        if not is_optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self.folder and (folder := _follow_links(model, self.folder)):
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, folder)
        try:
            content, cpu = model.SerializeToString(), ["CPUExecutionProvider"]
            return InferenceSession(content, options, cpu, enable_fallback=False)
        except Exception as error:  # Its errors share no base.
            raise UnsupportedError(f"ONNX Runtime cannot load the model: {error}") from error

    def _inside(self, node: Node, known: Feed) -> Iterator[tuple[str, Exposed]]:
        made = {value.name for value in node.outputs if value}
        proto = next(each for each in self.model.graph.node if made.intersection(each.output))
        outer = {value.name for value in node.reads}
        bodies = {x.name: x.g for x in proto.attribute if x.HasField("g")}

        def run(body: onnx.GraphProto, given: Sequence[Any]) -> tuple[Exposed, list[Any]]:
            own = {info.name: value for info, value in zip(body.input, given, strict=True)}
            part, inputs = self._part(body, {**known, **own}, outer | own.keys())
            exposed, values = part._expose(inputs)
            return exposed, [part._value(info.name, values) for info in body.output]

        operands = [self._value(name, known) if name else None for name in proto.input]
        if node.operator == "If":
            arm = "then_branch" if operands[0] else "else_branch"
            yield f"the {arm}", run(bodies[arm], [])[0]
        elif node.operator == "Loop":
            limit, goes_on, *state = operands
            goes_on = np.array(True) if goes_on is None else goes_on
            for trip in range(_MAX_TRIPS if limit is None else min(limit.item(), _MAX_TRIPS)):
                if goes_on:
                    exposed, results = run(bodies["body"], [np.array(trip), goes_on, *state])
                    goes_on, *state = results[: len(state) + 1]
                    yield f"trip {trip}", exposed
        elif node.operator == "Scan" and node.opset > 8:
            count = len(operands) - node.settings["num_scan_inputs"]
            state = operands[:count]
            for trip, items in zip(range(_MAX_TRIPS), _items(node, operands[count:]), strict=False):
                exposed, results = run(bodies["body"], [*state, *items])
                state = results[:count]
                yield f"trip {trip}", exposed
        elif any((f.domain, f.name) == (proto.domain, proto.op_type) for f in self.model.functions):
            call = helper.make_graph([proto], "call", [], [_untyped(name) for name in sorted(made)])
            part, inputs = self._part(call, known, outer)
            inlined = OnnxModel(onnx.inliner.inline_local_functions(part.model), self.folder)
            yield "the function", inlined.expose(inputs)

    def _part(
        self, body: onnx.GraphProto, known: Feed, reads: Iterable[str]
    ) -> tuple[OnnxModel, Feed]:
        """A graph from inside this one as a model, whose inputs are the values that it reads."""
        graph = helper.make_graph(body.node, "part", [], [], body.initializer)
        graph.output.extend(_untyped(info.name) for info in body.output)
        inputs = {}
        for name in sorted(reads):
            value = self._value(name, known)
            is_small = isinstance(value, np.ndarray) and value.size <= _MAX_SIZES
            if name not in known or (is_small and value.dtype.kind == "i"):
                graph.initializer.append(numpy_helper.from_array(value, name))
            else:
                inputs[name] = value
                graph.input.append(_declared(name, value))
        model = helper.make_model(
            graph,
            ir_version=max(self.model.ir_version, onnx.IR_VERSION_2019_1_22),
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
        )
        return OnnxModel(model, self.folder), inputs

    def _value(self, name: str, known: Feed) -> Any:
        if name in known:
            return known[name]
        for weight in self._graph.weights:
            if weight.name == name:
                return weight.constant.data
        raise UnsupportedError(f'"{name}" is not a tensor that NumPy can hold')


def _fetch(session: Any, names: Sequence[str], inputs: Feed) -> list[Any]:
    with running():
        return list(session.run(names, inputs))


def _unlabelled(result: Any, labels: Labels) -> Any:
    """As they are imported: maps as a matrix of scores, and strings as their positions."""
    if labels.are_keys:
        scores = [row[label] for row in result for label in labels.values]
        return np.array(scores, np.float32).reshape(len(result), len(labels.values))
    return np.vectorize(labels.values.index, [np.int64])(result)


def _follow_links(model: onnx.ModelProto, folder: Path) -> str | None:
    """Has the model name its data files where they really are, and gives the folder of those.

    A Hugging Face cache links to them, which ONNX Runtime accepts only for a model in a file.
    """
    found = [(entry, (folder / name).resolve()) for entry, name in data_locations(model)]
    common = os.path.commonpath([path.parent for _, path in found]) if found else None
    for entry, path in found:
        entry.value = os.path.relpath(path, common)
    return common


def _keep(field: Any, is_kept: Any) -> None:
    for position in reversed(range(len(field))):
        if not is_kept(field[position]):
            del field[position]


def _untyped(name: str) -> onnx.ValueInfoProto:
    return onnx.ValueInfoProto(name=name)


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, element, value.shape)
    item = value[0] if value else np.zeros(0, np.float32)
    element = helper.np_dtype_to_tensor_dtype(item.dtype)
    return helper.make_tensor_sequence_value_info(name, element, [None] * item.ndim)


def _items(scan: Node, tensors: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """What each trip of a `Scan` gets of the tensors that it walks along."""
    axes = scan.settings.get("scan_input_axes", itertools.repeat(0))
    backward = scan.settings.get("scan_input_directions", itertools.repeat(0))
    rows = [
        np.moveaxis(tensor, axis, 0)[:: -1 if is_backward else 1]
        for tensor, axis, is_backward in zip(tensors, axes, backward, strict=False)
    ]
    return ([np.array(item) for item in items] for items in zip(*rows, strict=True))
