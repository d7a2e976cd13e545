"""`relayvm.torch.compile`. It is apart from its result, so that loading one needs no compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from relayvm.compiling import compile as compile_module
from relayvm.frontend.torch.model import as_arguments, convert_program, export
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
    program = export(module, example_inputs, dynamic_shapes)
    exe = compile_module(convert_program(program, None), target)
    return CompiledModule(exe, Interface(module, *as_arguments(example_inputs), program))
