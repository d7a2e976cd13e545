"""`vm.compile`, which runs the compiler and loads the image that it writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import Any

from relayvm._progress import progress
from relayvm.budget.samples import Sample
from relayvm.budget.search import Budget, within_budget
from relayvm.compiler.driver import compile_program
from relayvm.compiler.passes.precision import Format, Formats
from relayvm.compiler.target import with_host
from relayvm.errors import InputError
from relayvm.ir.expr import Expr
from relayvm.ir.module import IRModule, with_params
from relayvm.serialize import writer
from relayvm.serialize.program import Program
from relayvm.vm.executable import Executable, from_pieces


def compile(
    mod: IRModule | Expr,
    target: str | Sequence[str] = "llvm",
    params: Mapping[str, Any] | None = None,
    *,
    target_host: str | None = None,
    opt_level: int = 3,
    precision: int | None = None,
    weight_bits: int | None = None,
    tolerance: float | None = None,
    samples: Iterable[Sample] | None = None,
) -> Executable:
    """Compile a module once for every shape of its inputs.

    `params` maps names of `main`'s parameters to arrays, which become constants. `opt_level` runs
    from 0, at which each operator is a kernel of its own, to 3. A list of targets gives one
    executable with code for each, of which a process runs the best that its processor can. One
    that is only for other processors can be saved here, but not run. `target_host` names the
    processor that drives a GPU.

    With a `precision` of 16 or 8, products may round their operands to so many bits. With
    `weight_bits` of 8 or 4, large weights are stored in blocks of so many. With a `tolerance`, each
    layer gets the fastest format that keeps the outputs within that relative L2 error on `samples`,
    which are inputs by name or in order. The first two are then the fewest bits that it may use.
    """
    if not isinstance(mod, IRModule | Expr):
        raise InputError(f"compile takes an IRModule, not a {type(mod).__name__}; see import_model")
    module = with_params(mod, params)
    target = with_host(target, target_host)
    budget = None if tolerance is None and samples is None else Budget(tolerance, samples)
    with progress() if budget else nullcontext(lambda stage: None) as report:
        program = program_of(module, target, opt_level, precision, weight_bits, budget, report)
    del mod, module  # If nothing else holds the weights, each goes as soon as it is packed.
    pieces = writer.pieces_of(program)
    del program  # And each piece goes as soon as it is copied.
    return from_pieces(pieces)


def program_of(
    module: IRModule,
    target: str | Sequence[str] = "llvm",
    opt_level: int = 3,
    precision: int | None = None,
    weight_bits: int | None = None,
    budget: Budget | None = None,
    report: Callable[[str], None] = lambda stage: None,
) -> Program:
    """What `compile` writes and loads. `report` is told of each stage as it begins."""
    asked = checked_format(precision, weight_bits)
    if budget is None:
        return compile_program(module, target, opt_level, Formats(asked), report)
    coarsest = asked if precision else Format(8, weight_bits or 4)
    return within_budget(module, target, opt_level, coarsest, budget, report)


def checked_format(precision: int | None = None, weight_bits: int | None = None) -> Format:
    if not (isinstance(precision, Integral | None) and precision in (None, 32, 16, 8)):
        raise InputError(f"precision is 32, 16 or 8, not {precision!r}")
    if not (isinstance(weight_bits, Integral | None) and weight_bits in (None, 8, 4)):
        raise InputError(f"weight_bits is 8 or 4, not {weight_bits!r}")
    return Format(int(precision or 32), weight_bits and int(weight_bits))
