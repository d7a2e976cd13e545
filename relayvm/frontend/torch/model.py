"""A whole exported program as a module."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from relayvm.errors import InputError, ParseError, UnsupportedError
from relayvm.frontend import library
from relayvm.frontend.builder import Builder
from relayvm.frontend.inputs import Shapes, given_shapes
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.decompositions import decompositions
from relayvm.frontend.torch.guards import check_guards, path_text
from relayvm.frontend.torch.recurrent import keeping_recurrent_layers
from relayvm.frontend.torch.signature import Signature, as_value
from relayvm.frontend.torch.values import as_constant, as_tensor
from relayvm.ir.expr import Expr, Function, Tuple, Var
from relayvm.ir.module import IRModule
from relayvm.ir.outputs import unnamed_output

_HOW_TO_EXPORT = (
    "export the original torch.nn.Module with torch.export.export, and save that with "
    "torch.export.save, or pass the module to relayvm.frontend.from_pytorch"
)


def open_program(source: Any) -> Any:
    if isinstance(source, torch.export.ExportedProgram):
        return source
    if not isinstance(source, Path):
        kind = (
            "TorchScript" if isinstance(source, torch.jit.ScriptModule) else type(source).__name__
        )
        raise InputError(f"cannot import a {kind} module by itself; {_HOW_TO_EXPORT}")
    try:
        with zipfile.ZipFile(source) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise ParseError(f"{source} is damaged, or is not an exported program") from error
    if "archive_format" not in names:
        kind = "a TorchScript file" if "constants.pkl" in names else "not an exported program"
        raise UnsupportedError(f"{source} is {kind}; {_HOW_TO_EXPORT}")
    try:
        with source.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:  # PyTorch's loader has no error type of its own.
        raise ParseError(f"PyTorch cannot load {source}: {error}") from error


def export(module: Any, example_inputs: Any, dynamic_shapes: Any) -> Any:
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError(f"cannot import TorchScript; {_HOW_TO_EXPORT}")
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, but got a {type(module).__name__}")
    args, kwargs = as_arguments(example_inputs)
    # One tensor given twice would be traced as one input.
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
    if dynamic_shapes is None:
        # This means `Dim.AUTO`, and unlike that also works for what goes to a **kwargs.
        for leaf in filter(torch.is_tensor, pytree.tree_leaves((args, kwargs))):
            torch._dynamo.maybe_mark_dynamic(leaf, list(range(leaf.dim())))
    try:
        with torch.no_grad(), keeping_recurrent_layers():
            return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:  # The module's own code runs here, and may raise anything.
        raise UnsupportedError(f"torch.export cannot export the module: {error}") from error


def as_arguments(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    return tuple(example_inputs) if isinstance(example_inputs, Sequence) else (example_inputs,), {}


def lowered(program: Any) -> Any:
    """The program in operators that we convert. Tracing it again is slow, and often needless."""
    if all(map(walk.has_converter, walk.calls(program.graph_module))):
        return program
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return program.run_decompositions(decompositions())
    except RuntimeError as error:
        raise UnsupportedError(f"PyTorch cannot decompose the program: {error}") from error


def convert_program(program: Any, shapes: Shapes | None) -> IRModule:
    """`main` takes the program's tensors and symbolic numbers, and gives all that is not None."""
    original, program = program, lowered(program)
    for spec in program.graph_signature.output_specs:
        if spec.kind != OutputKind.USER_OUTPUT:
            raise UnsupportedError(
                f'the program changes "{spec.target}" in place, but inputs and weights are never '
                "written; put the module in eval mode, and return any new state as an output"
            )
    walk.require_supported(program.graph_module)

    nodes = program.graph.find_nodes(op="placeholder")
    specs = dict(zip(nodes, program.graph_signature.input_specs, strict=True))
    own = [node for node in nodes if specs[node].kind == InputKind.USER_INPUT]
    given = given_shapes(shapes, [node.name for node in own if is_input(node.meta["val"])])
    weights = {**program.constants, **program.state_dict}
    signature, block = Signature(), Builder()
    values: dict[Any, Any] = {}
    for node in nodes:
        example = node.meta.get("val")
        if node not in own:
            values[node] = as_constant(weights[specs[node].target]) if node.users else None
        elif isinstance(example, torch.Tensor):
            values[node] = signature.tensor(node.name, example, given.get(node.name))
        else:
            values[node] = signature.number(node.name, example) if is_input(example) else example
    block.declare(signature.params)
    signature.check(block, program.range_constraints)
    for node in own:
        if isinstance(values[node], Var) and not isinstance(node.meta["val"], torch.Tensor):
            values[node] = as_value(block, values[node])
    check_guards(block, original, [values[node] for node in own])
    results = walk.run(block, program.graph_module, list(values.values()))
    named = zip(_output_names(program.call_spec.out_spec), results, strict=True)
    return finish(block, signature.params, {name: x for name, x in named if x is not None})


def is_input(example: Any) -> bool:
    """Other arguments were fixed by the export."""
    return isinstance(example, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool)


def _output_names(structure: Any) -> list[str]:
    """By key or field, or else `output_0` and so on."""
    count = structure.num_leaves
    try:
        filled = pytree.tree_unflatten([torch.empty(0)] * count, structure)
        paths = [path for path, _ in pytree.tree_flatten_with_path(filled)[0]]
    except ValueError:  # Not every registered container names its parts.
        paths = []
    names = [path_text(path, ".") for path in paths]
    if len(set(names)) != count:
        names = list(map(str, range(count)))
    return [name if name[:1].isalpha() else unnamed_output(name or 0) for name in names]


def finish(block: Builder, params: Sequence[Var], results: Mapping[str, Any]) -> IRModule:
    kinds = {bool: "bool", float: "float64"}
    if odd := [name for name, x in results.items() if isinstance(x, str | Sequence)]:
        raise UnsupportedError(f'the output "{odd[0]}" is neither a tensor nor a number')
    values = [
        x if isinstance(x, Expr) else as_tensor(x, kinds.get(type(x), "int64"))
        for x in results.values()
    ]
    body = block.finish(values[0] if len(values) == 1 else Tuple(values))
    return library.link(Function(params, body, attrs={"output_names": tuple(results)}))
