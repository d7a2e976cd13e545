"""Programs whose results depend on how tensors lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from relayvm.errors import UnsupportedError
from relayvm.frontend.torch import walk

_NAMES = {
    *("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "_reshape_alias"),
    *("resize", "resize_", "resize_as", "resize_as_", "set", "set_"),
}


def addresses_memory(node: Any) -> bool:
    """Whether a node depends on strides. Its target is an operator, a function or a method."""
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    return name.partition(".")[0] in _NAMES


def check_strides(program: Any) -> None:
    """Tracing only predicts strides. Where they matter, run the example and see if it was right.

    The program must change none of its inputs.
    """
    found = [node for node in walk.nodes(program.graph_module) if addresses_memory(node)]
    if not found:
        return
    if program.example_inputs is None or any(node.graph is not program.graph for node in found):
        raise UnsupportedError(
            f"the strides that {found[0].name} depends on cannot be known inside a branch or a "
            "loop, or in a program that has lost its example inputs"
        )
    inputs = program._graph_module_flat_inputs(*program.example_inputs)
    with torch.no_grad(), torch.random.fork_rng([]):
        _Checker(program.graph_module).run(*inputs)


class _Checker(torch.fx.Interpreter):  # type: ignore[misc]
    def run_node(self, node: Any) -> Any:
        if addresses_memory(node):
            real, traced = self.env[node.args[0]], node.args[0].meta["val"]
            if _steps(real.shape, real.stride()) != _steps(real.shape, traced.stride()):
                self.extra_traceback = False
                raise UnsupportedError(
                    f"{node.name} depends on the strides of {node.args[0].name}, which PyTorch "
                    "does not trace as it runs them; give it a clone in torch.contiguous_format"
                )
        return super().run_node(node)


def _steps(shape: Sequence[int], strides: Sequence[Any]) -> list[int]:
    hints = pytree.tree_map_only(torch.SymInt, lambda stride: stride.node.hint, list(strides))
    return [stride for stride, length in zip(hints, shape, strict=True) if length > 1]
