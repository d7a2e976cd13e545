"""One part of a graph from `torch.compile`, compiled with its weights as constants.

PyTorch passes the weights on every call, and uses one graph for all modules of a kind. So each call
looks for a build that was made from these very tensors, in the state that they are in now.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from relayvm.compiling import compile
from relayvm.frontend.builder import Builder
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.model import finish
from relayvm.frontend.torch.signature import Signature, as_value
from relayvm.frontend.torch.values import as_constant
from relayvm.integrations.torch.tensors import Runner
from relayvm.ir.expr import Expr
from relayvm.ir.outputs import unnamed_output
from relayvm.ops.shape import transpose

# Weights that have changed this often will change again, so they become inputs.
_MOST_STALE_BUILDS = 3


@dataclass(frozen=True)
class _Build:
    runner: Runner
    inputs: Sequence[int]  # Which arguments it takes.
    weights: Sequence[weakref.ref[Any]]
    storages: Sequence[Any]  # Held so that no other tensor can get the same address.
    state: Sequence[Any]


class Segment(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, graph: Any, weights: Collection[str]) -> None:
        super().__init__()
        self._graph, self._nodes = graph, graph.graph.find_nodes(op="placeholder")
        self._weights = [n for n, node in enumerate(self._nodes) if node.name in weights]
        outputs = graph.graph.output_node().args[0]
        self._is_single = isinstance(outputs, torch.fx.Node)
        self._examples = [x.meta["val"] for x in ([outputs] if self._is_single else outputs or ())]
        self._orders = list(map(_memory_order, self._examples))
        self._builds: dict[tuple[int, ...], _Build] = {}
        self._stale, self._lock = 0, threading.Lock()

    def forward(self, *args: Any) -> Any:
        build = self._build_for(args)
        outputs = build.runner([args[position] for position in build.inputs])
        results = list(map(_restored, outputs, self._examples, self._orders))
        return results[0] if self._is_single else tuple(results)

    def _build_for(self, args: Sequence[Any]) -> _Build:
        # A tensor that was made in inference mode does not count its changes.
        fixed = {n: args[n] for n in self._weights if not args[n].is_inference()}
        if self._stale >= _MOST_STALE_BUILDS:
            fixed = {}
        key = tuple(map(id, fixed.values()))
        state = [(x._version, x.data_ptr(), x.stride(), x.shape) for x in fixed.values()]
        with self._lock:
            build = self._builds.get(key)
            if build is None or build.state != state or not _is_alive(build):
                current = {k: b for k, b in self._builds.items() if k != key and _is_alive(b)}
                self._stale += len(current) < len(self._builds)
                build = self._compile(fixed, state)
                self._builds = {**current, key: build} if fixed else {key: build}
        return build

    def _compile(self, fixed: Mapping[int, Any], state: Sequence[Any]) -> _Build:
        signature, block, inputs = Signature(), Builder(), []
        examples = dict(enumerate(node.meta["val"] for node in self._nodes))
        values: dict[int, Any] = {n: as_constant(tensor) for n, tensor in fixed.items()}
        for n, example in examples.items():
            if n not in values and torch.is_tensor(example):
                values[n] = signature.tensor(self._nodes[n].name, example)
                inputs.append(n)
        block.declare(signature.params)
        for n, example in examples.items():
            if n not in values and values.setdefault(n, signature.known(example)) is None:
                values[n] = as_value(block, signature.number(self._nodes[n].name, example))
                inputs.append(n)
        results = walk.run(block, self._graph, [values[n] for n in examples])
        outputs = {
            unnamed_output(n): transpose(x, order) if isinstance(x, Expr) and order else x
            for n, (x, order) in enumerate(zip(results, self._orders, strict=False))
        }
        runner = Runner(compile(finish(block, signature.params, outputs)))
        weights = [weakref.ref(tensor) for tensor in fixed.values()]
        return _Build(runner, inputs, weights, [x.untyped_storage() for x in fixed.values()], state)


def _is_alive(build: _Build) -> bool:
    return all(weight() is not None for weight in build.weights)


def _memory_order(example: Any) -> list[int] | None:
    """The axes from the slowest to the fastest, unless that is their own order."""
    if not torch.is_tensor(example):
        return None
    with example.fake_mode.shape_env.suppress_guards():
        order = list(example.dim_order())
    return None if order == sorted(order) else order


def _restored(output: Any, example: Any, order: Sequence[int] | None) -> Any:
    """What follows in PyTorch was traced for the example's strides."""
    if not torch.is_tensor(example):
        return output.item()
    return output.permute([order.index(axis) for axis in range(len(order))]) if order else output
