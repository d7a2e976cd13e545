"""Cutting a graph into the runs of nodes that relayvm takes, and those that stay in PyTorch."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx.passes.split_module import split_module
from torch.utils import _pytree as pytree

from relayvm.frontend.builder import Builder
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.registry import name_of
from relayvm.frontend.torch.signature import Signature, as_value
from relayvm.frontend.torch.strides import addresses_memory
from relayvm.frontend.torch.values import dtype_of
from relayvm.integrations.torch.segments import log


def split(graph: Any) -> tuple[Any, dict[str, Any]]:
    """A module that calls the parts in turn, and those of its submodules that are ours."""
    calls = [node for node in graph.graph.nodes if node.op == "call_function"]
    lacking = [node for node in calls if not _is_getitem(node) and not _can_convert(graph, node)]
    if lacking:
        names = sorted({name_of(node.target) for node in lacking})
        log.warning("relayvm leaves these operators to PyTorch: %s", ", ".join(names))

    theirs = set(lacking) | set(_visible_views(calls, set(lacking)))
    for node in calls:
        if _is_getitem(node) and node.args[0] in theirs:
            theirs.add(node)
    numbers: dict[Any, int] = {}
    ours = []
    for number, (is_theirs, run) in enumerate(itertools.groupby(calls, theirs.__contains__)):
        numbers |= dict.fromkeys(nodes := list(run), number)
        if not is_theirs and any(torch.is_tensor(x) for n in nodes for x in _examples(n)):
            ours.append(f"submod_{number}")
    whole = split_module(graph, None, numbers.__getitem__, keep_original_order=True)
    return whole, {name: getattr(whole, name) for name in ours}


def _is_getitem(node: Any) -> bool:
    return node.target is operator.getitem


def _examples(node: Any) -> list[Any]:
    return list(pytree.tree_leaves(node.meta.get("val")))


def _can_convert(graph: Any, node: Any) -> bool:
    """Found by trying, as a converter may refuse some arguments."""
    held = [
        operator.attrgetter(x.target)(graph) for x in node.all_input_nodes if x.op == "get_attr"
    ]
    inner = [n for x in held if isinstance(x, torch.fx.GraphModule) for n in walk.calls(x)]
    try:
        if not all(map(_is_exact, [node, *inner])):
            return False
        _try_alone(graph, node)
    except Exception:  # A converter may not even expect some of them.
        return False
    return True


def _is_exact(node: Any) -> bool:
    """Whether the converter, if it takes the node, gives what PyTorch would."""
    # The converter of attention refuses dropout.
    draws = is_random(node.target) and "attention" not in name_of(node.target)
    if draws or addresses_memory(node) or not walk.has_converter(node):
        return False
    tensors = [x for n in (node, *node.all_input_nodes) for x in _examples(n) if torch.is_tensor(x)]
    return all(x.is_cpu and x.layout == torch.strided and dtype_of(x.dtype) for x in tensors)


def is_random(operator_: Any) -> bool:
    """These must follow `torch.manual_seed`."""
    return torch.Tag.nondeterministic_seeded in getattr(operator_, "tags", ())


def _try_alone(graph: Any, node: Any) -> None:
    signature, block = Signature(), Builder()
    values: dict[Any, Any] = {}
    for source in node.all_input_nodes:
        if source.op == "get_attr":
            values[source] = walk.attribute(block, graph, source)
        elif torch.is_tensor(example := source.meta["val"]):
            values[source] = signature.tensor(source.name, example)
    numbers = {
        source: signature.number(source.name, source.meta["val"])
        for source in node.all_input_nodes
        if source not in values and signature.known(source.meta["val"]) is None
    }
    block.declare(signature.params)
    values |= {source: as_value(block, param) for source, param in numbers.items()}
    for source in node.all_input_nodes:
        if source not in values:
            values[source] = signature.known(source.meta["val"])
    result = walk.call(block, node, values)
    for user in filter(_is_getitem, node.users):
        if user.users:
            walk.call(block, user, {node: result})


def _visible_views(calls: list[Any], lacking: set[Any]) -> Iterator[Any]:
    """Results whose strides or aliasing PyTorch may rely on. Ours would be dense copies."""
    found = set(lacking)
    for node in reversed(calls):
        source = node.args[0] if _is_getitem(node) else node
        is_seen = any(user in found or user.op == "output" for user in node.users)
        if is_seen and (getattr(source.target, "is_view", False) or _has_gaps(node)):
            found.add(node)
            yield node


def _has_gaps(node: Any) -> bool:
    """Writing into a view, as `copy` and `slice_scatter` do, keeps the memory around it."""
    if not torch.is_tensor(example := node.meta.get("val")):
        return False
    spare = example.untyped_storage().nbytes() - example.numel() * example.element_size()
    return bool(spare if isinstance(spare, int) else spare.node.hint)
