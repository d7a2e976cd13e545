"""A whole exported program as a module."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.utils import _pytree as pytree

from relayvm import sizes
from relayvm.errors import Error, InputError, ParseError, UnsupportedError
from relayvm.frontend import library
from relayvm.frontend.builder import Builder, as_condition
from relayvm.frontend.inputs import Shapes, given_shapes
from relayvm.frontend.state import with_state
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.exporting import HOW_TO_EXPORT, Arm, own_inputs
from relayvm.frontend.torch.guards import check_guards, path_text, takes_path
from relayvm.frontend.torch.registry import decompositions, name_of
from relayvm.frontend.torch.signature import Signature, as_value
from relayvm.frontend.torch.strides import check_strides
from relayvm.frontend.torch.values import as_constant, as_tensor
from relayvm.ir.expr import Expr, Fatal, If, Tuple, Var
from relayvm.ir.module import IRModule
from relayvm.ir.outputs import unnamed_output
from relayvm.ir.types import TensorType
from relayvm.ops.shape import broadcast_to
from relayvm.sizes import Size

_TRAINING_NORM = "aten::_native_batch_norm_legit_functional"


def open_program(source: Any) -> Any:
    if isinstance(source, torch.export.ExportedProgram):
        return source
    if not isinstance(source, Path):
        kind = (
            "TorchScript" if isinstance(source, torch.jit.ScriptModule) else type(source).__name__
        )
        raise InputError(f"cannot import a {kind} module by itself; {HOW_TO_EXPORT}")
    try:
        with zipfile.ZipFile(source) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise ParseError(f"{source} is damaged, or is not an exported program") from error
    if "archive_format" not in names:
        kind = "a TorchScript file" if "constants.pkl" in names else "not an exported program"
        raise UnsupportedError(f"{source} is {kind}; {HOW_TO_EXPORT}")
    try:
        with source.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:  # PyTorch's loader has no error type of its own.
        raise ParseError(f"PyTorch cannot load {source}: {error}") from error


def lowered(program: Any) -> Any:
    """The program in operators that we convert. Tracing it again is slow, and often needless."""
    if all(map(walk.has_converter, walk.calls(program.graph_module))):
        return program
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            rules = decompositions() | {torch.ops.aten.copy.default: _plain_copy}
            return program.run_decompositions(rules)
    except Exception as error:  # PyTorch's own checks raise errors of many kinds.
        raise UnsupportedError(f"PyTorch cannot decompose the program: {error}") from error


def _plain_copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    """PyTorch puts the source of a buffer's last copy in its place, with no cast or broadcast."""
    same_sizes = statically_known_true(sym_eq(source.shape, target.shape))
    if same_sizes and source.dtype == target.dtype:
        return NotImplemented
    return torch.ops.aten.copy(target, source.to(target.dtype).expand_as(target))


def convert_program(program: Any, shapes: Shapes | None) -> IRModule:
    return convert_arms([Arm(program)], shapes)


def convert_arms(arms: Sequence[Arm], shapes: Shapes | None = None) -> IRModule:
    """`main` takes the programs' tensors and symbolic numbers, and gives all that is not None.

    The buffers that they change become a state.
    """
    programs = {0: _checked(arms[0].program)}
    for number, arm in enumerate(arms[1:], 1):
        with suppress(Error):  # An arm that does not convert fails only the runs that need it.
            programs[number] = _checked(arm.program)
    firsts = {
        target: as_constant({**each.constants, **each.state_dict}[target]).data
        for each in programs.values()
        for target in _changed_buffers(each)
    }
    buffers = {
        key: Var(f"self.{key}", TensorType(x.shape, x.dtype.name)) for key, x in firsts.items()
    }
    module = _stateless([(arms[n], each) for n, each in programs.items()], shapes, buffers)
    if not buffers:
        return module
    carried = {var.name_hint: _next_name(target) for target, var in buffers.items()}
    return with_state(module, carried, dict(zip(carried, firsts.values(), strict=True)))


def _changed_buffers(program: Any) -> list[str]:
    specs = program.graph_signature.output_specs
    return [spec.target for spec in specs if spec.kind == OutputKind.BUFFER_MUTATION]


def _written(buffer: Var, value: Expr) -> Expr:
    """A program that came decomposed leaves a last cast and broadcast to the buffer's writer."""
    value = as_tensor(value, buffer.dtype)
    return value if value.shape == buffer.shape else broadcast_to(value, buffer.shape)


def _next_name(buffer: str) -> str:
    return f"next self.{buffer}"


def _stateless(
    arms: Sequence[tuple[Arm, Any]], shapes: Shapes | None, buffers: Mapping[str, Var]
) -> IRModule:
    """Each arm comes with its lowered program. `main` takes buffers last, and gives them first."""
    (first, program), *others = arms
    own = own_inputs(program)
    given = given_shapes(shapes, [node.name for node in own if is_input(node.meta["val"])])
    signature, block = Signature(), Builder()
    inputs: list[Any] = []
    for node in own:
        if isinstance(example := node.meta["val"], torch.Tensor):
            inputs.append(signature.tensor(node.name, example, given.get(node.name)))
        else:
            inputs.append(signature.number(node.name, example) if is_input(example) else example)
    block.declare(signature.params)
    signature.check(block, program.range_constraints)
    for position, node in enumerate(own):
        if isinstance(inputs[position], Var) and not torch.is_tensor(node.meta["val"]):
            inputs[position] = as_value(block, inputs[position])
    constant = cache(as_constant)  # Arms, and tied weights, share one copy.

    def run(arm: Arm, lowered: Any) -> dict[str, Any]:
        check_guards(block, arm, inputs)
        weights, rest = {**lowered.constants, **lowered.state_dict}, iter(inputs)
        values = []
        nodes = lowered.graph.find_nodes(op="placeholder")
        for node, spec in zip(nodes, lowered.graph_signature.input_specs, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                values.append(next(rest))
            elif spec.target in buffers:
                values.append(buffers[spec.target])
            else:
                values.append(constant(weights[spec.target]) if node.users else None)
        results = iter(walk.run(block, lowered.graph_module, values))
        changed = dict(zip(_changed_buffers(lowered), results, strict=False))
        following = {
            _next_name(key): _written(x, changed.get(key, x)) for key, x in buffers.items()
        }
        named = zip(_output_names(lowered.call_spec.out_spec), results, strict=True)
        return following | {name: x for name, x in named if x is not None}

    params = [*signature.params, *buffers.values()]
    assumed = " and ".join(first.paths[0]) if first.paths else ""
    message = f"the program was exported for other sizes: its Python assumed {assumed}"
    if not others:
        block.require(takes_path(block, first, inputs), message)
        return finish(block, params, run(first, program))

    with block.nested():
        results = run(first, program)
        usual = block.finish(Tuple(_as_tensors(results)))
    rest: Expr = Fatal(message, usual.checked_type)
    for arm, own_program in reversed(others):
        with suppress(Error), block.nested():
            fits = takes_path(block, arm, inputs) * _has_fixed_sizes(arm.program, inputs)
            test = block.emit(as_condition(fits))
            with block.nested():
                taken = block.finish(Tuple(_as_tensors(run(arm, own_program))))
            rest = block.finish(If(test, taken, rest))
    chosen = If(block.emit(as_condition(takes_path(block, first, inputs))), usual, rest)
    return finish(block, params, dict(zip(results, block.fields(chosen), strict=True)))


def _checked(program: Any) -> Any:
    """The lowered program, if it can be converted."""
    result = lowered(program)
    if any(name_of(x.target) == _TRAINING_NORM for x in walk.calls(result.graph_module)):
        raise UnsupportedError("batch normalisation is training; put the module in eval mode")
    walk.require_supported(result.graph_module)
    for spec in result.graph_signature.output_specs:
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.BUFFER_MUTATION):
            raise UnsupportedError(
                f'the program changes "{spec.target}" in place, but inputs and weights are never '
                "written; keep what changes in a buffer, or return it as an output"
            )
    check_strides(program)
    return result


def _has_fixed_sizes(program: Any, inputs: Sequence[Any]) -> Size:
    """Whether the inputs have each size that the program was exported for alone."""
    pairs: list[tuple[Any, Any]] = []
    for node, given in zip(own_inputs(program), inputs, strict=True):
        example = node.meta["val"]
        is_tensor = torch.is_tensor(example)
        pairs += zip(example.shape, given.shape, strict=False) if is_tensor else [(example, given)]
    fixed = [(stated, size) for stated, size in pairs if type(stated) is int]
    return sizes.product(sizes.equal(*pair) for pair in fixed)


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
    return library.link(block, params, results, _as_tensors(results))


def _as_tensors(results: Mapping[str, Any]) -> list[Expr]:
    kinds = {bool: "bool", float: "float64"}
    if odd := [name for name, x in results.items() if isinstance(x, str | Sequence)]:
        raise UnsupportedError(f'the output "{odd[0]}" is neither a tensor nor a number')
    return [
        x if isinstance(x, Expr) else as_tensor(x, kinds.get(type(x), "int64"))
        for x in results.values()
    ]
