"""`relayvm.torch.compile`. It is apart from its result, so that loading one needs no compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from relayvm.compiling import compile as compile_module
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.exporting import as_arguments, export_arms
from relayvm.frontend.torch.model import convert_arms
from relayvm.frontend.torch.strides import addresses_memory
from relayvm.integrations.torch.interface import Interface
from relayvm.integrations.torch.module import CompiledModule


def compile(
    module: Any,
    example_inputs: Sequence[Any] | Mapping[str, Any],
    dynamic_shapes: Any = None,
    *,
    target: str = "llvm",
) -> CompiledModule:
    """A module for inference that is called as `module` is, with its weights as they are now.

    The arguments are those of `relayvm.frontend.from_pytorch`.
    """
    arms = export_arms(module, example_inputs, dynamic_shapes)
    exe, program = compile_module(convert_arms(arms), target), arms[0].program
    nodes = (node for arm in arms for node in walk.nodes(arm.program.graph_module))
    interface = Interface(
        module, *as_arguments(example_inputs), program, any(map(addresses_memory, nodes))
    )
    return CompiledModule(exe, interface)
