"""PyTorch's own rewrites, for the operators that have no converter."""

from __future__ import annotations

from typing import Any

import torch

from relayvm.frontend.torch.registry import all_converters, name_of


def decompositions() -> dict[Any, Any]:
    """Whatever has a converter stays whole, as attention and the normalisations must."""
    table = torch.export.default_decompositions().materialize()
    return {op: rule for op, rule in table.items() if name_of(op) not in all_converters()}
