"""`relayvm.torch.compile`. It is apart from its result, so that loading one needs no compiler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from relayvm.budget.samples import for_each, listed
from relayvm.compiling import checked_format
from relayvm.compiling import compile as compile_module
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.exporting import as_arguments, export_arms
from relayvm.frontend.torch.model import convert_arms
from relayvm.frontend.torch.strides import addresses_memory
from relayvm.integrations.torch.interface import Interface
from relayvm.integrations.torch.module import CompiledModule
from relayvm.integrations.torch.tensors import shareable


def compile(
    module: Any,
    example_inputs: Sequence[Any] | Mapping[str, Any],
    dynamic_shapes: Any = None,
    *,
    target: str = "llvm",
    precision: int | None = None,
    weight_bits: int | None = None,
    tolerance: float | None = None,
    samples: Iterable[Any] | None = None,
) -> CompiledModule:
    """A module for inference that is called as `module` is, with its weights as they are now.

    The arguments are those of `relayvm.frontend.from_pytorch`, and the keywords those of
    `vm.compile`. Each of `samples` is given as `example_inputs` is.
    """
    checked_format(precision, weight_bits)  # Exporting is slow.
    arms = export_arms(module, example_inputs, dynamic_shapes)
    mod, program = convert_arms(arms), arms[0].program
    nodes = (node for arm in arms for node in walk.nodes(arm.program.graph_module))
    interface = Interface(
        module, *as_arguments(example_inputs), program, any(map(addresses_memory, nodes))
    )

    def inputs_of(sample: Any) -> tuple[Any, ...]:
        return tuple(map(shareable, interface.flatten(*as_arguments(sample))))

    # The arrays own no memory, so `given` keeps their tensors alive.
    given = None if samples is None else listed(samples)
    exe = compile_module(
        mod,
        target,
        precision=precision,
        weight_bits=weight_bits,
        tolerance=tolerance,
        samples=given and list(for_each(inputs_of, given)),
    )
    return CompiledModule(exe, interface)
