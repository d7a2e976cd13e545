"""One part of a graph from `torch.compile`.

PyTorch passes the weights on every call. They are inputs like any other, read where they lie, so no
write to them can go unseen.
"""

from __future__ import annotations

import logging
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from relayvm.compiler.passes.precision import Format
from relayvm.compiling import compile
from relayvm.errors import Error
from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes.reshaping import inverse
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.model import finish
from relayvm.frontend.torch.signature import Signature, as_value
from relayvm.frontend.torch.values import as_constant, is_complex
from relayvm.integrations.torch.tensors import Runner, as_pairs
from relayvm.ir.expr import Expr
from relayvm.ir.outputs import unnamed_output
from relayvm.ops.shape import transpose

log = logging.getLogger("relayvm.torch")
_Build: TypeAlias = Callable[..., Any]


class Segment(torch.nn.Module):  # type: ignore[misc]
    """Compiles on its first call, with the inputs that `frozen` names as constants.

    One graph serves all modules of a kind, so each set of frozen tensors has a build of its own.
    """

    def __init__(self, graph: Any, frozen: Collection[str], bits: Format) -> None:
        super().__init__()
        self._bits = bits
        self._graph, nodes = graph, graph.graph.find_nodes(op="placeholder")
        self._frozen = [n for n, node in enumerate(nodes) if node.name in frozen]
        self._builds: dict[tuple[int, ...], _Build] = {}
        self._build_count, self._lock = 0, threading.Lock()

    def forward(self, *args: Any) -> Any:
        build = self._builds.get(tuple(id(args[n]) for n in self._frozen))
        return (build or self._build_for(args))(*args)

    def _build_for(self, args: Sequence[Any]) -> _Build:
        with self._lock:
            if self._build_count - len(self._builds) >= torch._dynamo.config.recompile_limit:
                self._frozen = []  # Tensors that are replaced so often are state, not weights.
            constants = {n: args[n] for n in self._frozen}
            key = tuple(map(id, constants.values()))
            if key not in self._builds:
                self._builds[key] = self._build(constants)
                self._build_count += 1
                for tensor in constants.values():  # Another tensor may get its id.
                    weakref.finalize(tensor, self._builds.pop, key, None)
            return self._builds[key]

    def _build(self, constants: Mapping[int, Any]) -> _Build:
        try:
            return _Compiled(self._graph, constants, self._bits)
        except Exception as error:  # Not even a fault of ours may stop what eager would run.
            log.warning("relayvm leaves a part of the graph to PyTorch: %r", error)
            return self._graph  # type: ignore[no-any-return]


class _Compiled:
    """Tensors cross with their axes in the order of memory, so that none has to be copied."""

    def __init__(self, graph: Any, constants: Mapping[int, Any], bits: Format) -> None:
        self._graph, outputs = graph, graph.graph.output_node().args[0]
        self._is_single = isinstance(outputs, torch.fx.Node)
        examples = [x.meta["val"] for x in ([outputs] if self._is_single else outputs or ())]
        orders = list(map(_memory_order, examples))
        self._outputs = [
            (_restorer(example), order and inverse(order))
            for example, order in zip(examples, orders, strict=True)
        ]
        nodes = graph.graph.find_nodes(op="placeholder")
        self._complex = {n for n, node in enumerate(nodes) if is_complex(node.meta["val"])}
        self._inputs: list[tuple[int, list[int] | None]] = []  # Positions, and orders of axes.
        signature, block = Signature(), Builder()
        results = walk.run(block, graph, self._declare(signature, block, constants))
        named = {
            unnamed_output(n): transpose(x, order) if isinstance(x, Expr) and order else x
            for n, (x, order) in enumerate(zip(results, orders, strict=False))
        }
        self._runner = Runner(compile(finish(block, signature.params, named), **bits._asdict()))

    def _declare(
        self, signature: Signature, block: Builder, constants: Mapping[int, Any]
    ) -> list[Any]:
        nodes = dict(enumerate(self._graph.graph.find_nodes(op="placeholder")))
        values: dict[int, Any] = {n: as_constant(tensor) for n, tensor in constants.items()}
        for n, node in nodes.items():
            if n not in values and torch.is_tensor(example := node.meta["val"]):
                order = _memory_order(example)
                param = signature.tensor(node.name, example, order=order)
                values[n] = transpose(param, inverse(order)) if order else param
                self._inputs.append((n, order))
        block.declare(signature.params)
        for n, node in nodes.items():
            if n in values:
                values[n] = block.emit(values[n])
            elif values.setdefault(n, signature.known(node.meta["val"])) is None:
                values[n] = as_value(block, signature.number(node.name, node.meta["val"]))
                self._inputs.append((n, None))
        return [values[n] for n in nodes]

    def __call__(self, *args: Any) -> Any:
        given = [as_pairs(x) if n in self._complex else x for n, x in enumerate(args)]
        inputs = [given[n].permute(order) if order else given[n] for n, order in self._inputs]
        try:
            outputs = self._runner(inputs)
        except Error as error:
            # The part has no effects. If the fault is the caller's, PyTorch raises its own error.
            results = self._graph(*args)
            log.warning("relayvm leaves a call to PyTorch: %s", error)
            return results
        # What follows in PyTorch was traced for the examples' strides.
        results = [
            restore(x.permute(order) if order else x)
            for x, (restore, order) in zip(outputs, self._outputs, strict=True)
        ]
        return results[0] if self._is_single else tuple(results)


def _restorer(example: Any) -> Any:
    """The function from our result to a value of the example's kind."""
    if torch.is_tensor(example):
        return torch.view_as_complex if example.is_complex() else lambda x: x
    return example.node.pytype if hasattr(example, "node") else type(example)


def _memory_order(example: Any) -> list[int] | None:
    """The axes from the slowest to the fastest, unless that is their own order."""
    if not torch.is_tensor(example):
        return None
    with example.fake_mode.shape_env.suppress_guards():
        order = [*example.dim_order(), *[example.dim()] * example.is_complex()]
    return None if order == sorted(order) else order
