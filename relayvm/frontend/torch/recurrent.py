"""Recurrent layers, kept whole while exporting.

PyTorch finds the shapes of its own recurrent operators by running their steps, which fixes the
length of the sequence. Ours has a rule for its shapes, so that both batch and length stay dynamic.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_KINDS = {getattr(torch, kind): kind for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


def _run(
    kind: str,
    x: torch.Tensor,
    state: list[torch.Tensor],
    params: list[torch.Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[torch.Tensor]:
    start = state if kind == "lstm" else state[0]
    settings = has_biases, layers, 0.0, False, bidirectional, batch_first
    return [result.contiguous() for result in getattr(torch, kind)(x, start, params, *settings)]


def _shapes(
    kind: str,
    x: torch.Tensor,
    state: list[torch.Tensor],
    params: list[torch.Tensor],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[torch.Tensor]:
    outputs = x.new_empty(*x.shape[:2], state[0].shape[2] * (1 + bidirectional))
    return [outputs, *(x.new_empty(part.shape) for part in state)]


_recurrent = torch.library.custom_op("relayvm::recurrent", _run, mutates_args=())
_recurrent.register_fake(_shapes)


class _Swap(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        # The form for packed sequences has a list of weights as its fourth argument.
        if func in _KINDS and len(args) == 9 and isinstance(args[3], bool):
            x, start, params, has_biases, layers, dropout, train, *directions = args
            if not (train and dropout):
                state = [start] if isinstance(start, torch.Tensor) else list(start)
                settings = has_biases, layers, *directions
                return tuple(_recurrent(_KINDS[func], x, state, list(params), *settings))
        return func(*args, **(kwargs or {}))


@contextmanager
def keeping_recurrent_layers() -> Iterator[None]:
    """Within this, `nn.LSTM`, `nn.GRU` and `nn.RNN` call the operator `relayvm::recurrent`."""
    with _Swap(), warnings.catch_warnings():
        # These layers refresh a list of their own weights, which the export takes for a mistake.
        warnings.filterwarnings("ignore", r"The tensor attributes? (\S+\._flat_weights\S+ )+were")
        yield
