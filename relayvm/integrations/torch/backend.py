"""The back end of `torch.compile(model, backend="relayvm")`, which an entry point names."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import config as inductor_config

from relayvm._text import quoted
from relayvm.compiler.passes.precision import Format
from relayvm.compiling import checked_format
from relayvm.errors import InputError
from relayvm.frontend.torch import walk
from relayvm.frontend.torch.registry import decompositions
from relayvm.frontend.torch.strides import addresses_memory
from relayvm.integrations.torch.partition import is_random, split
from relayvm.integrations.torch.segments import Segment, log
from relayvm.integrations.torch.tensors import needs_gradients

_OPTIONS = ("freezing", "precision", "weight_bits")


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    freezing, bits = _checked(mode, options or {})
    # Dynamo traces again when the gradient mode, or an input's `requires_grad`, changes.
    if needs_gradients([*example_inputs, *graph.parameters()]):
        warnings.warn(
            "this call needs gradients, so it runs in PyTorch and not in relayvm; "
            "for inference, call the model under torch.no_grad()",
            stacklevel=2,
        )
        return graph.forward  # type: ignore[no-any-return]
    if any(map(addresses_memory, walk.nodes(graph))):
        # Tracing only predicts strides, and is sometimes wrong, so all that comes before stays too.
        log.warning("relayvm leaves a graph to PyTorch, as its results depend on strides")
        return graph.forward  # type: ignore[no-any-return]
    # A random operator's decomposition may draw other numbers from the same seed.
    rules = {op: rule for op, rule in decompositions().items() if not is_random(op)}
    is_freezing = freezing and not torch.is_grad_enabled()  # As for Inductor.
    if bits.weight_bits and not is_freezing:
        warnings.warn(
            "weights are frozen only under torch.no_grad(), so weight_bits has no effect here",
            stacklevel=2,
        )
    changed: list[int] = []  # The inputs that the graph writes to, counted from the end.

    def compile_lowered(lowered: Any, inputs: Sequence[Any]) -> Any:
        """It is of ATen operators, changes nothing in place, and takes the weights as inputs."""
        facts = torch._guards.TracingContext.get().fw_metadata
        infos = facts.input_info  # Effects, such as a check of errors, put more inputs in front.
        changed.extend(n for n in range(-len(infos), 0) if infos[n].mutates_data)
        frozen = _weights(lowered, facts) if is_freezing else set()
        whole, parts = split(lowered)
        for name, part in parts.items():
            setattr(whole, name, Segment(part, frozen, bits))
        return make_boxed_func(whole)

    fast = aot_autograd(fw_compiler=compile_lowered, decompositions=rules)(graph, example_inputs)

    def run(*args: Any) -> Any:
        # Lowering puts writes last, and does not always see that another input would show them.
        return (graph.forward if _share_memory(args, changed) else fast)(*args)

    return run if changed else fast


def _checked(mode: str | None, options: Mapping[str, Any]) -> tuple[bool, Format]:
    """Whether to freeze, and the bits."""
    if options.keys() & {"tolerance", "samples"}:
        raise InputError(
            "an error budget needs the whole model, but torch.compile hands it over in parts; "
            "use relayvm.torch.compile(model, example, tolerance=..., samples=...)"
        )
    if mode or options.keys() - set(_OPTIONS):
        raise InputError(f"relayvm takes no mode=, and its only options are {quoted(_OPTIONS)}")
    freezing = options.get("freezing", inductor_config.freezing)
    bits = checked_format(options.get("precision"), options.get("weight_bits"))
    if bits.weight_bits and not freezing:
        raise InputError(
            'weight_bits needs the option "freezing": True, since weights are otherwise inputs '
            "that PyTorch passes on every call"
        )
    return freezing, bits


def _share_memory(args: Sequence[Any], changed: Sequence[int]) -> bool:
    """Whether one of the changed arguments has the storage of another."""
    is_dense = [torch.is_tensor(x) and x.layout is torch.strided for x in args]
    memories = [x.untyped_storage() if has else None for x, has in zip(args, is_dense, strict=True)]
    counts = Counter(map(id, memories))
    return any(n >= -len(args) and is_dense[n] and counts[id(memories[n])] > 1 for n in changed)


def _weights(graph: Any, facts: Any) -> set[str]:
    """The inputs that Inductor would freeze: modules' tensors that the graph does not change."""
    inputs = graph.graph.find_nodes(op="placeholder")
    return {
        inputs[n].name
        for n in facts.static_input_indices
        if not facts.input_info[n - len(inputs)].mutates_data
        and torch.is_tensor(example := inputs[n].meta["val"])
        and all(isinstance(size, int) for size in example.shape)
    }
