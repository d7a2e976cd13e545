"""Types as Relay text."""

from __future__ import annotations

from relayvm.ir.types import TensorType, Type


def format_type(type_: Type) -> str:
    if isinstance(type_, TensorType):
        dims = ", ".join("?" if dim is None else str(dim) for dim in type_.shape)
        return f"Tensor[({dims}), {type_.dtype}]" if type_.shape else type_.dtype
    return f"({', '.join(map(format_type, type_.parts()))})"
