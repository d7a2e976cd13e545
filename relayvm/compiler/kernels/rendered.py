"""A kernel as text, from either back end."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

from relayvm.kernel.scalar import Buffer
from relayvm.sizes import Size, Symbol


@dataclass(frozen=True)
class RenderedKernel:
    body: str  # Equal kernels have equal text, whatever their buffers and sizes are called.
    declarations: tuple[str, ...]  # What the body needs before it.
    arguments: tuple[Buffer | Symbol, ...]
    results: tuple[Buffer, ...]  # The outputs of rank 0, which come back in registers.
    scratch_bytes: Size
    faults: tuple[tuple[int | None, str], ...]  # The origin and message of each status from 1.
    callees: tuple[RenderedKernel, ...] = ()

    @cached_property
    def symbol(self) -> str:
        """Its function's name, by which other kernels can call it."""
        return f"k{hashlib.blake2b(self.body.encode(), digest_size=8).hexdigest()}"
