"""`vm.compile`, which runs the compiler and loads the image that it writes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from numbers import Real
from typing import Any

from relayvm._progress import progress
from relayvm.budget import Sample, within_budget
from relayvm.compiler.driver import compile_program, with_params
from relayvm.compiler.passes.precision import Format, Formats
from relayvm.errors import InputError
from relayvm.ir.expr import Expr
from relayvm.ir.module import IRModule
from relayvm.serialize import writer
from relayvm.serialize.program import Program
from relayvm.vm.executable import Executable, load_for_any_processor


def compile(
    mod: IRModule | Expr,
    target: str | Sequence[str] = "llvm",
    params: Mapping[str, Any] | None = None,
    *,
    opt_level: int = 3,
    precision: int | None = None,
    weight_bits: int | None = None,
    tolerance: float | None = None,
    samples: Sequence[Sample] | None = None,
) -> Executable:
    """Compile a module once for every shape of its inputs.

    `params` maps names of `main`'s parameters to arrays, which become constants. `opt_level` runs
    from 0, at which each operator is a kernel of its own, to 3. A list of targets gives one
    executable with code for each, of which a process runs the best that its processor can. One
    that is only for other processors can be saved here, but not run.

    With a `precision` of 16 or 8, products may round their operands to so many bits. With
    `weight_bits` of 8 or 4, large weights are stored in blocks of so many. With a `tolerance`, each
    layer gets the fastest format that keeps the outputs within that relative L2 error on `samples`,
    which are inputs by name or in order. The first two are then the fewest bits that it may use.
    """
    if not isinstance(mod, IRModule | Expr):
        raise InputError(f"compile takes an IRModule, not a {type(mod).__name__}; see import_model")
    module = with_params(mod if isinstance(mod, IRModule) else IRModule.from_expr(mod), params)
    with progress() if tolerance is not None else nullcontext(lambda stage: None) as report:
        options = opt_level, precision, weight_bits, tolerance, samples
        image = compile_image(module, target, *options, report=report)
    return load_for_any_processor(image, verify=False)


def compile_image(
    module: IRModule,
    target: str | Sequence[str] = "llvm",
    opt_level: int = 3,
    precision: int | None = None,
    weight_bits: int | None = None,
    tolerance: float | None = None,
    samples: Sequence[Sample] | None = None,
    *,
    report: Callable[[str], None] = lambda stage: None,
) -> bytes:
    """What `compile` loads. `report` is told of each stage as it begins."""
    asked = checked_format(precision, weight_bits)
    if tolerance is None:
        if samples is not None:
            raise InputError("samples are for an error budget, so give a tolerance too")
        program = compile_program(module, target, opt_level, Formats(asked), report)
    else:

        def build(each: IRModule, formats: Formats) -> Program:
            return compile_program(each, target, opt_level, formats)

        coarsest = asked if precision or weight_bits else Format(8, 4)
        coarsest = coarsest if precision else coarsest._replace(precision=8)
        budget = _checked_tolerance(tolerance), _checked_samples(module, samples)
        program = within_budget(module, build, coarsest, *budget, report)
    report("Writing the image")
    return writer.write(program)


def checked_format(precision: int | None, weight_bits: int | None) -> Format:
    if precision not in (None, 32, 16, 8):
        raise InputError(f"precision is 32, 16 or 8, not {precision!r}")
    if weight_bits not in (None, 8, 4):
        raise InputError(f"weight_bits is 8 or 4, not {weight_bits!r}")
    return Format(int(precision or 32), weight_bits and int(weight_bits))


def _checked_tolerance(tolerance: float) -> float:
    if isinstance(tolerance, bool) or not (
        isinstance(tolerance, Real) and 0 <= tolerance < math.inf
    ):
        raise InputError(f"tolerance is a relative error, such as 1e-2, not {tolerance!r}")
    return float(tolerance)


def _checked_samples(module: IRModule, samples: Sequence[Sample] | None) -> list[Sample]:
    if "main" not in module.definitions:
        raise InputError("tolerance needs a function @main to run the samples through")
    if isinstance(samples, Mapping | str | bytes):
        raise InputError("samples is a list, with one dict or tuple of inputs for each sample")
    found = [
        x if isinstance(x, Mapping | tuple) else (x,) for x in (() if samples is None else samples)
    ]
    if not found:
        raise InputError("tolerance needs samples: a list of inputs to measure the error on")
    return found
