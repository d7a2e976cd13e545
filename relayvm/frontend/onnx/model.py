"""A whole ONNX model as a module."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import onnx

from relayvm.errors import Error, ParseError, UnsupportedError
from relayvm.frontend import library
from relayvm.frontend.builder import Builder
from relayvm.frontend.inputs import Shapes, given_shapes
from relayvm.frontend.onnx.files import DataFiles
from relayvm.frontend.onnx.functions import Functions
from relayvm.frontend.onnx.graph import Graph, Value
from relayvm.frontend.onnx.reader import Reader, read_opsets
from relayvm.frontend.onnx.tensors import Array, input_type
from relayvm.frontend.onnx.walk import Walk, require_supported
from relayvm.ir.blocks import with_symbols
from relayvm.ir.expr import Expr, Var
from relayvm.ir.module import IRModule


def convert(
    model: onnx.ModelProto,
    folder: Path | None,
    shapes: Shapes | None,
    *,
    dtype: str | Mapping[str, str] | None = None,
    opset: int | None = None,
    freeze: bool = True,
) -> tuple[IRModule, dict[str, Array]]:
    """The module, and unless `freeze`, the weights that became parameters."""
    graph = Reader(_opsets(model, opset), DataFiles(folder)).graph(model.graph)
    if not graph.outputs:
        raise ParseError("the graph is invalid: it has no outputs")
    functions = Functions(model.functions)
    require_supported(graph, functions)

    inputs = _parameters(graph, shapes, dtype)
    # Small integer tensors hold shapes and axes, which decide types, so they stay constants.
    loose = [w for w in graph.weights if not freeze and w.constant.tensor_type.values is None]
    weights = [Var(weight.name, weight.constant.checked_type) for weight in loose]
    values: dict[Value, Expr] = dict(zip(loose, weights, strict=True))

    block = Builder()
    block.declare(inputs)
    results = Walk(functions, block, values).run(graph, list(map(library.from_caller, inputs)))
    outputs = list(map(library.for_caller, results))
    module = library.link(block, [*inputs, *weights], [v.name for v in graph.outputs], outputs)
    return module, {weight.name: weight.constant.data for weight in loose}


def _opsets(model: onnx.ModelProto, override: int | None) -> dict[str, int]:
    opsets = read_opsets(model.opset_import) | ({} if override is None else {"": override})
    if not opsets:
        raise ParseError("the model is invalid or cut short: it names no opset")
    if not all(0 < version < 2**31 for version in opsets.values()):
        raise ParseError(f"the model is invalid: its opsets are {opsets}")
    if opsets.get("", 0) > onnx.defs.onnx_opset_version():
        raise UnsupportedError(
            f"the model has opset {opsets['']}, but the installed onnx package knows only up to "
            f"{onnx.defs.onnx_opset_version()}; upgrade it, or export with an older opset"
        )
    return opsets


def _parameters(
    graph: Graph, shapes: Shapes | None, dtype: str | Mapping[str, str] | None
) -> list[Var]:
    names = [value.name for value in graph.inputs]
    given = given_shapes(shapes, names)
    params = []
    for name, proto in zip(names, graph.input_types, strict=True):
        fallback = dtype.get(name) if isinstance(dtype, Mapping) else dtype
        try:
            params.append(Var(name, with_symbols(input_type(proto, given.get(name), fallback))))
        except Error as error:
            raise type(error)(f'cannot import the input "{name}": {error}') from None
    return params
