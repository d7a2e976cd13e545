"""The options of `vm.compile` that the tools take."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypedDict

from relayvm.compiler.passes.precision import Format, Formats
from relayvm.compiling import checked_format
from relayvm.errors import InputError
from relayvm.ir.passes import PassContext
from relayvm.vm import Executable


class Bits(TypedDict, total=False):
    """`like` stands for a budget: each layer gets the format that it has in that executable."""

    precision: int | None
    weight_bits: int | None
    like: Executable | None


def formats_for(
    precision: int | None = None, weight_bits: int | None = None, like: Executable | None = None
) -> Formats:
    if like is None:
        return Formats(checked_format(precision, weight_bits))
    if not isinstance(like, Executable):
        raise InputError(f"like is an Executable of the same model, not a {type(like).__name__}")
    if precision or weight_bits:
        raise InputError("like gives every format, so leave out precision and weight_bits")
    accuracy = like._program.variants[0].accuracy
    if accuracy.tolerance < 0:
        return Formats(Format(accuracy.precision, accuracy.weight_bits or None))
    return Formats(
        by_layer=tuple(Format(x.precision, x.weight_bits or None) for x in accuracy.layers)
    )


def settings(target: str, opt_level: int, formats: Formats) -> tuple[Hashable, ...]:
    """All that decides what a module compiles to."""
    context = PassContext.current()
    chosen = context._cap, context.required_pass, context.disabled_pass, *context.instruments
    return target, opt_level, formats, *chosen
