"""A module's `main` as a whole ONNX model."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from relayvm import sizes
from relayvm._floats import default_floats
from relayvm.errors import InputError, UnsupportedError
from relayvm.export.frame import Frame
from relayvm.export.graph import BIT_CAST_VERSIONS, VERSIONS, Graph, Value, require_dtype
from relayvm.export.items import Failure, Item, tensors
from relayvm.export.program import Program
from relayvm.export.promises import check_call
from relayvm.export.scope import Scope
from relayvm.export.walk import Walk
from relayvm.export.writer import Port, store, write_graph
from relayvm.ir.expr import Expr, Function
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule, with_params
from relayvm.ir.outputs import unnamed_output
from relayvm.ir.trampoline import drive
from relayvm.ir.types import Dim, TensorType, TupleType, Type, substitute_sizes, type_symbols
from relayvm.sizes import Symbol


@default_floats()
def to_onnx(
    mod: IRModule | Expr,
    params: Mapping[str, Any] | None = None,
    name: str = "main",
    path: str | os.PathLike[str] | None = None,
) -> onnx.ModelProto:
    """The module's `main` as an ONNX model whose graph is called `name`.

    `params` maps names of `main`'s parameters to arrays, which become weights. With `path`, the
    model is also saved, and if it is over 2 GB its weights go to that path with ".data" added.
    """
    if not isinstance(mod, IRModule | Expr):
        raise InputError(f"to_onnx takes an IRModule, not a {type(mod).__name__}; see import_model")
    if not (isinstance(name, str) and name):
        raise InputError(f"a graph's name must be a string that is not empty, but got {name!r}")
    module = with_params(mod, params)

    graph, inputs, outputs = _export_main(Program(infer_types(module)))
    opset, ir_version = BIT_CAST_VERSIONS if graph.has("BitCast") else VERSIONS
    model = onnx.ModelProto(ir_version=ir_version, producer_name="relayvm")
    model.opset_import.append(helper.make_opsetid("", opset))
    model.graph.name = name
    weights = write_graph(model.graph, graph, inputs, outputs)
    store(model, weights, None if path is None else Path(path))
    return model


def _export_main(program: Program) -> tuple[Graph, list[Port], list[Port]]:
    main, graph = program.closure("main"), Graph()
    params = main.function.params
    inputs = [x for p in params for x in _flattened(p.name_hint or "input", p.checked_type)]
    outputs = [x for result in _results(main.function) for x in _flattened(*result)]
    if not outputs:
        raise UnsupportedError("an ONNX model needs an output, but main gives no tensor")

    args = tuple(_placeholder(param.checked_type) for param in params)
    frame = Frame(Scope(graph), ChainMap())
    # A runtime checks an input's fixed sizes, but not that inputs agree in a named one.
    fixed = [
        substitute_sizes(p.checked_type, dict.fromkeys(type_symbols(p.checked_type)))
        for p in params
    ]
    check_call(frame.scope, main, args, fixed)
    result = drive(Walk(program).call(frame, main, args, main.function))
    if isinstance(result, Failure):
        raise UnsupportedError(f"every run of main fails, which ONNX cannot say: {result.message}")

    named = {s for _, type_ in inputs for s in type_symbols(type_) if s.is_named}

    def ports(declared: list[tuple[str, TensorType]], item: Item) -> list[Port]:
        return [
            Port(name, value, [_dim(dim, named) for dim in type_.shape])
            for (name, type_), value in zip(declared, tensors(item), strict=True)
        ]

    return graph, ports(inputs, args), ports(outputs, result)


def _results(main: Function) -> list[tuple[str, Type]]:
    result = main.checked_type.parts()[-1]
    types = result.fields if isinstance(result, TupleType) else [result]
    names = main.attrs.get("output_names", ())
    if len(names) != len(types):
        names = [unnamed_output(position) for position in range(len(types))]
    return list(zip(names, types, strict=True))


def _flattened(name: str, type_: Type) -> Iterator[tuple[str, TensorType]]:
    if isinstance(type_, TensorType):
        require_dtype(type_.dtype)
        yield name, type_
    elif isinstance(type_, TupleType):
        for position, field in enumerate(type_.fields):
            yield from _flattened(f"{name}.{position}", field)
    else:
        raise UnsupportedError(
            f'an exported model takes and gives only tensors and tuples, but "{name}" is {type_}'
        )


def _placeholder(type_: Type) -> Item:
    if isinstance(type_, TensorType):
        return Value(type_.dtype, type_.sizes)
    return tuple(map(_placeholder, type_.parts()))


def _dim(dim: Dim, named: Set[Symbol]) -> int | str | None:
    """A size that follows from the inputs' named ones is written as that formula."""
    if dim is None or isinstance(dim, int):
        return dim
    dim = sizes.tied(dim)  # ONNX has namesakes too, and writes them alike.
    return sizes.format_size(dim) if sizes.symbols(dim) <= named else None
