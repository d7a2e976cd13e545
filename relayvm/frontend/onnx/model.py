"""A whole ONNX model as a module."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress, starmap
from pathlib import Path

import onnx

from relayvm import sizes
from relayvm._text import quoted
from relayvm.errors import Error, InputError, ParseError, TypeCheckError, UnsupportedError
from relayvm.frontend import library
from relayvm.frontend.builder import Builder, as_condition, bundle
from relayvm.frontend.inputs import Shapes, given_shapes
from relayvm.frontend.onnx.batches import broadcast_at_start
from relayvm.frontend.onnx.files import DataFiles, as_text
from relayvm.frontend.onnx.functions import Functions
from relayvm.frontend.onnx.graph import Graph, Value
from relayvm.frontend.onnx.labels import number_labels
from relayvm.frontend.onnx.namesakes import (
    Agreed,
    is_short,
    namesakes_of,
    needs_second_conversion,
    with_namesakes,
    with_sizes_of,
)
from relayvm.frontend.onnx.reader import Reader, read_opsets
from relayvm.frontend.onnx.tensors import Array, input_type
from relayvm.frontend.onnx.walk import Walk, require_supported
from relayvm.ir.blocks import with_symbols
from relayvm.ir.expr import Expr, If, Var
from relayvm.ir.module import IRModule
from relayvm.ir.types import Dim
from relayvm.sizes import Size, Symbol


def convert(
    model: onnx.ModelProto,
    folder: Path | None,
    shapes: Shapes | None,
    *,
    outputs: Sequence[str] | None = None,
    dtype: str | Mapping[str, str] | None = None,
    opset: int | None = None,
    freeze: bool = True,
) -> tuple[IRModule, dict[str, Array]]:
    """The module, and unless `freeze`, the weights that became parameters.

    `outputs` names the tensors that become the results. An input that has a default is a constant,
    unless `shapes` names it.
    """
    given = given_shapes(shapes, [as_text(info.name) for info in model.graph.input])
    results = None if outputs is None else _named_tensors(model.graph, outputs)
    reader = Reader(_opsets(model, opset), DataFiles(folder))
    graph = reader.graph(model.graph, results=results, fed=given)
    if outputs is not None:
        _drop_unused_inputs(graph)
    if not graph.outputs:
        raise ParseError("the graph is invalid: it has no outputs")
    number_labels(graph)
    functions = Functions(model.functions)
    require_supported(graph, functions)

    # Small integer tensors hold shapes and axes, which decide types, so they stay constants.
    loose = [w for w in graph.weights if not freeze and w.constant.tensor_type.values is None]
    weights: dict[Value, Var] = {
        weight: Var(weight.name, weight.constant.checked_type) for weight in loose
    }
    arrays = {weight.name: weight.constant.data for weight in loose}

    as_named = _parameters(graph, given, dtype)
    taken = {size for shape in given.values() for size in shape if isinstance(size, Symbol)}
    apart = [
        x if x.name_hint in given else Var(x.name_hint, with_namesakes(x.checked_type, taken))
        for x in as_named
    ]
    if namesakes_of(apart):
        # Failing this, some converter needs to know that the sizes agree, and so they must.
        with suppress(TypeCheckError, UnsupportedError):
            return _module(graph, functions, apart, weights), arrays
    return _module(graph, functions, as_named, weights), arrays


def _module(
    graph: Graph, functions: Functions, inputs: list[Var], weights: Mapping[Value, Var]
) -> IRModule:
    def converted(block: Builder, atoms: Sequence[Expr], agreed: Agreed | None) -> list[Expr]:
        walk = Walk(functions, block, {**weights}, agreed=agreed)
        results = walk.run(graph, list(map(library.from_caller, atoms)))
        return list(map(library.for_caller, results))

    outer, namesakes = Builder(), namesakes_of(inputs)
    outer.declare(inputs)
    block = Builder(outer)
    results = converted(block, inputs, Agreed() if namesakes and not is_short(graph) else None)
    if namesakes and needs_second_conversion(graph, general := block.finish(bundle(results))):
        firsts: dict[Size, Size] = {size: size.first for size in namesakes}
        arm = Builder(outer)
        views = [Agreed(firsts).view(arm, x) for x in inputs]
        pairs = zip(converted(arm, views, None), results, strict=True)
        usual = arm.finish(bundle([with_sizes_of(arm, *pair) for pair in pairs]))
        all_agree = outer.emit(as_condition(sizes.product(starmap(sizes.equal, firsts.items()))))
        either = Var("", with_symbols(general.checked_type))
        fields = outer.fields(outer.bind(either, If(all_agree, usual, general)))
        block = outer
        results = [x if x in inputs else y for x, y in zip(results, fields, strict=True)]
    elif namesakes:
        broadcast_at_start(block, inputs, results)
    names = [value.name for value in graph.outputs]
    return library.link(block, [*inputs, *weights.values()], names, results)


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


def _named_tensors(graph: onnx.GraphProto, names: Sequence[str]) -> list[onnx.ValueInfoProto]:
    declared = {info.name: info for info in (*graph.value_info, *graph.input, *graph.output)}
    known = [info.name for info in (*graph.input, *graph.initializer)]
    known += [name for node in graph.node for name in node.output if name]
    if not names:
        raise InputError("outputs= must name at least one tensor")
    if missing := [name for name in names if name not in known]:
        close = difflib.get_close_matches(str(missing[0]), map(as_text, known))
        hint = f"; the nearest names are {quoted(close)}" if close else ""
        raise InputError(f'outputs= names "{missing[0]}", but the model has no such tensor{hint}')
    return [declared.get(name) or onnx.ValueInfoProto(name=name) for name in names]


def _drop_unused_inputs(graph: Graph) -> None:
    used = {*graph.outputs, *(value for node in graph.nodes for value in node.reads)}
    is_used = [value in used for value in graph.inputs]
    graph.inputs = list(compress(graph.inputs, is_used))
    graph.input_types = list(compress(graph.input_types, is_used))


def _parameters(
    graph: Graph, given: Mapping[str, list[Dim]], dtype: str | Mapping[str, str] | None
) -> list[Var]:
    names = [value.name for value in graph.inputs]
    params = []
    for name, proto in zip(names, graph.input_types, strict=True):
        fallback = dtype.get(name) if isinstance(dtype, Mapping) else dtype
        try:
            params.append(Var(name, with_symbols(input_type(proto, given.get(name), fallback))))
        except Error as error:
            raise type(error)(f'cannot import the input "{name}": {error}') from None
    return params
