"""The back end of `torch.compile(model, backend="relayvm")`, which an entry point names."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from relayvm.errors import InputError
from relayvm.frontend.torch.decompositions import decompositions
from relayvm.integrations.torch.partition import split
from relayvm.integrations.torch.segments import Segment
from relayvm.integrations.torch.tensors import needs_gradients


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    if mode or options:
        raise InputError("relayvm needs no tuning, so it takes no mode= or options=")
    # Dynamo traces again when the gradient mode, or an input's `requires_grad`, changes.
    if needs_gradients([*example_inputs, *graph.parameters()]):
        warnings.warn(
            "this call needs gradients, so it runs in PyTorch and not in relayvm; "
            "for inference, call the model under torch.no_grad()",
            stacklevel=2,
        )
        return graph.forward  # type: ignore[no-any-return]
    lower = aot_autograd(fw_compiler=_compile, decompositions=decompositions)
    return lower(graph, example_inputs)  # type: ignore[no-any-return]


def _compile(graph: Any, example_inputs: Sequence[Any]) -> Any:
    """`graph` is of ATen operators, changes nothing in place, and takes the weights as inputs."""
    context = torch._guards.TracingContext.try_get()
    positions = context.fw_metadata.static_input_indices if context and context.fw_metadata else ()
    inputs = graph.graph.find_nodes(op="placeholder")
    weights = {inputs[position].name for position in positions}
    whole, parts = split(graph)
    for name, part in parts.items():
        setattr(whole, name, Segment(part, weights))
    return make_boxed_func(whole)
