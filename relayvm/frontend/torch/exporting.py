"""Exporting a module, once for each program that it turns out to be at sizes of 0 and 1."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend.torch.branches import Branches, plain
from relayvm.frontend.torch.caches import register_caches, returning_caches
from relayvm.frontend.torch.recurrent import keeping_recurrent_layers
from relayvm.frontend.torch.registry import name_of

HOW_TO_EXPORT = (
    "export the original torch.nn.Module with torch.export.export, and save that with "
    "torch.export.save, or pass the module to relayvm.frontend.from_pytorch"
)
# Small sizes beyond these are refused when they come.
_MAX_PATHS, _MAX_SYMBOLS = 6, 6

# Each does nothing if it keeps its operand's shape.
_VIEWS = {f"aten::{name}" for name in ("alias", "expand", "reshape", "slice.Tensor", "view")}


@dataclass
class Arm:
    """A program, which is right where all the conditions of any one of `paths` hold.

    Conditions are Python source, as guards are. A program that a user exported has none.
    """

    program: Any
    paths: list[list[str]] = field(default_factory=list)


def export(module: Any, example_inputs: Any, dynamic_shapes: Any) -> Any:
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError(f"cannot import TorchScript; {HOW_TO_EXPORT}")
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, but got a {type(module).__name__}")
    register_caches(example_inputs)
    # One tensor given twice would be traced as one input.
    example = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, as_arguments(example_inputs))
    if dynamic_shapes is None:
        # This means `Dim.AUTO`, and unlike that also works for what goes to a **kwargs.
        for leaf in filter(torch.is_tensor, pytree.tree_leaves(example)):
            torch._dynamo.maybe_mark_dynamic(leaf, list(range(leaf.dim())))
    return _export(module, example, dynamic_shapes)


def _export(module: Any, example: Any, dynamic_shapes: Any) -> Any:
    # With symbolic sizes this cache seldom hits, and filling it takes a third of the time.
    uncached = torch._dynamo.config.patch(fake_tensor_cache_enabled=False)
    try:
        with (
            torch.no_grad(),
            keeping_recurrent_layers(),
            returning_caches(module),
            _CountingFromTheFront(),
            uncached,
        ):
            return torch.export.export(module, *example, dynamic_shapes=dynamic_shapes)
    except Exception as error:  # The module's own code runs here, and may raise anything.
        raise UnsupportedError(f"torch.export cannot export the module: {error}") from error


class _CountingFromTheFront(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch traces `unique_consecutive` to a wrong shape if its `dim` is -1."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") == "unique_consecutive" and kwargs.get("dim") == -1:
            kwargs["dim"] = args[0].dim() - 1
        return func(*args, **kwargs)


def as_arguments(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    return tuple(example_inputs) if isinstance(example_inputs, Sequence) else (example_inputs,), {}


def own_inputs(program: Any) -> list[Any]:
    """The placeholders for the leaves of its arguments."""
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def export_arms(module: Any, example_inputs: Any, dynamic_shapes: Any) -> list[Arm]:
    """The example's program, and then those for small sizes at which the module differs.

    Most branches on such a size change nothing. So each is first tried with the example and the
    small size's answers, and only one that gives another program is exported at that size.
    """
    export_example = partial(export, module, example_inputs, dynamic_shapes)
    program = (first := Branches()).watch(export_example)
    arms = [Arm(program, [first.conditions()])]
    # Each path so far, and the small sizes that it alone was settled for.
    tried: list[tuple[Branches, dict[Any, int]]] = [(first, {})]
    for small, usual in _small_sizes(first):
        is_known = any(p.hold_for(small) and fixed.items() <= small.items() for p, fixed in tried)
        if is_known or not first.hold_for(usual) or len(tried) > _MAX_PATHS:
            continue
        pretence, fixed = Branches(small), {s: size for s, size in small.items() if size < 2}
        other = _pretended(pretence, export_example)
        if other and is_same(program, other, {}):
            arms[0].paths.append(pretence.conditions())
            fixed = {}
        elif other and is_same(program, other, fixed):
            arms[0].paths.append(pretence.conditions(fixed))
        elif arm := _small_arm(module, _cut(example_inputs, program, small), program):
            arms.append(arm)
        else:
            fixed = {}
        tried.append((pretence, fixed))
    return arms


def _pretended(pretence: Branches, export_example: Callable[[], Any]) -> Any:
    """The program that the pretended sizes would give, unless that cannot be known."""
    try:
        program = pretence.watch(export_example)
    except UnsupportedError:
        return None
    return program if pretence.is_faithful else None


def _small_arm(module: Any, example: Any, usual: Any) -> Arm | None:
    try:
        program = (branches := Branches()).watch(partial(_export, module, example, None))
    except UnsupportedError:
        return None
    is_alike = kinds_of_results(program) == kinds_of_results(usual)
    return Arm(program, [branches.conditions()]) if is_alike else None


def _small_sizes(branches: Branches) -> Iterator[tuple[dict[Any, int], dict[Any, int]]]:
    """Every symbol's value when some that were asked about are 1 or 0, and when they are 2."""
    if (env := branches.shape_env) is None:
        return
    examples = {plain(symbol): value for symbol, value in env.backed_var_to_val.items()}
    tied = {plain(symbol): plain(env.replace(symbol)) for symbol in env.backed_var_to_val}
    named = {symbol for condition in branches.answers for symbol in condition.free_symbols}
    asked = {root for symbol in named for root in tied[symbol].free_symbols}
    free = sorted(asked & examples.keys(), key=str)[:_MAX_SYMBOLS]

    def sizes(changed: Mapping[Any, int]) -> dict[Any, int]:
        return {symbol: int(x.subs(examples | {**changed})) for symbol, x in tied.items()}

    choices = itertools.product((None, 1, 0), repeat=len(free))
    for values in sorted(choices, key=lambda each: (each.count(0), each.count(1)))[1:]:
        changed = {s: value for s, value in zip(free, values, strict=True) if value is not None}
        if min((small := sizes(changed)).values()) >= 0:
            yield small, sizes(dict.fromkeys(changed, 2))


def _cut(example_inputs: Any, program: Any, sizes: Mapping[Any, int]) -> Any:
    """The example at other sizes. What `program` leaves free is marked as dynamic."""

    def at_sizes(stated: Any) -> int:
        return stated if isinstance(stated, int) else int(plain(stated.node.expr, sizes))

    def cut(leaf: Any, node: Any) -> Any:
        if not torch.is_tensor(example := node.meta["val"]):
            return at_sizes(example) if isinstance(example, torch.SymInt) else leaf
        part = leaf.detach()[tuple(slice(at_sizes(n)) for n in example.shape)].clone()
        axes = [axis for axis, n in enumerate(example.shape) if isinstance(n, torch.SymInt)]
        torch._dynamo.maybe_mark_dynamic(part, axes)
        return part

    leaves, structure = pytree.tree_flatten(as_arguments(example_inputs))
    return pytree.tree_unflatten(map(cut, leaves, own_inputs(program)), structure)


def is_same(a: Any, b: Any, sizes: Mapping[Any, int]) -> bool:
    """Whether `b` takes the steps of `a` where symbols have these sizes, and assumes no more."""

    def subgraphs(program: Any) -> list[str]:
        return [getattr(each, "code", "") for each in program.graph_module.modules()][1:]

    def is_equal(x: Any, y: Any) -> bool:
        return x is y or (torch.is_tensor(x) and x.dtype == y.dtype and torch.equal(x, y))

    return (
        a.graph_signature.input_specs == b.graph_signature.input_specs
        and kinds_of_results(a) == kinds_of_results(b)
        and (_steps(a, sizes), subgraphs(a)) == (_steps(b, sizes), subgraphs(b))
        and set(b._guards_code) <= set(a._guards_code)
        and all(is_equal(x, b.constants[name]) for name, x in a.constants.items())
    )


def kinds_of_results(program: Any) -> list[Any]:
    """What all the arms of one function must have in common."""
    kinds = [program.call_spec.out_spec]
    for output in program.graph.output_node().args[0]:
        x = output.meta.get("val") if isinstance(output, torch.fx.Node) else output
        number = x.node.pytype if hasattr(x, "node") else type(x)
        kinds.append((x.dtype, x.dim()) if torch.is_tensor(x) else number)
    return kinds


def _steps(program: Any, sizes: Mapping[Any, int]) -> list[str]:
    """The nodes as text, without their names, arithmetic on sizes, or views that do nothing."""

    def formula(size: Any) -> Any:
        return size if isinstance(size, int) else plain(size.node.expr, sizes)

    def shape(node: Any) -> list[Any]:
        return list(map(formula, node.meta["val"].shape))

    steps: list[str] = []
    values: dict[Any, Any] = {}
    for node in program.graph.nodes:
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt) and example.node.has_hint():
            values[node] = formula(example)
        elif name_of(node.target) in _VIEWS and shape(node) == shape(node.args[0]):
            values[node] = values[node.args[0]]
        else:
            values[node] = f"%{len(steps)}"
            operands = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            steps.append(f"{node.target} {operands}")
    return steps
