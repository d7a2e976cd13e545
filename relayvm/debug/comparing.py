"""Checking compiled execution against the interpreter, and naming what makes them part."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, Unpack, cast

from relayvm._text import clipped, one_line, some
from relayvm.compiler.passes.precision import AS_GIVEN, PASS_NAME
from relayvm.debug.cases import Case
from relayvm.debug.cutting import with_main
from relayvm.debug.differences import Judge
from relayvm.debug.graph import Step
from relayvm.debug.lowering import kernels
from relayvm.debug.memo import as_module
from relayvm.debug.options import Bits, formats_for
from relayvm.debug.running import Failure, Inputs, outcome
from relayvm.debug.stages import Stage, compiled, passes
from relayvm.debug.text import Report
from relayvm.debug.wrong_kernels import wrong_kernel
from relayvm.debug.wrong_rewrites import interpreted, wrong_rewrite
from relayvm.errors import InputError, UnsupportedError
from relayvm.ir.expr import Call, Expr
from relayvm.ir.infer import infer_types
from relayvm.ir.interpreter import Interpreter
from relayvm.ir.module import IRModule, without_unused
from relayvm.ir.op import Op
from relayvm.ir.passes import Pass
from relayvm.ir.traversal import post_order
from relayvm.ops.vm.shortcuts import roundable
from relayvm.vm import VirtualMachine


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """What `compare` or `check` found. Unless `cause` is None, `name` says what is at fault."""

    _text: str
    cause: Literal["pass", "kernel", "node", "unknown"] | None = None
    name: str | None = None
    nodes: tuple[str, ...] = ()
    _case: Case | None = field(default=None, compare=False)

    @property
    def agrees(self) -> bool:
        return self.cause is None

    def save(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write a small .rly file that shows the fault, and beside it a .npz of its inputs."""
        if self._case is None:
            cause = "the two agree" if self.agrees else "the compiler agrees with the interpreter"
            raise InputError(f"{cause}, so there is no fault to save")
        return self._case.save(path)

    def __str__(self) -> str:
        return self._text


def compare(
    mod: IRModule | Expr,
    inputs: Inputs = (),
    target: str = "llvm",
    *,
    function: str = "main",
    opt_level: int = 3,
    first: Sequence[Pass] = (),
    tolerance: float | None = None,
    **bits: Unpack[Bits],
) -> Comparison:
    """Run `function` compiled and interpreted. If they differ, find the pass or kernel at fault.

    `first` holds passes of your own, which run before the compiler's. `tolerance` replaces the
    default for each floating-point dtype. With fewer bits, the interpreter runs the model with its
    weights rounded alike, and the default allows for rounded rows.
    """
    module, judge = as_module(mod), Judge(tolerance)
    interpreter = Interpreter(module)
    want = outcome(interpreter.invoke, function, inputs)
    if (draw := first_draw(without_unused(module, [function]))) is not None:
        raise UnsupportedError(
            f"{cast(Op, draw.op).name} differs from run to run, so no two runs can be compared; "
            f"give {draw.span or 'it'} a seed"
        )

    is_lossy = formats_for(**bits) != AS_GIVEN
    staged = cache(lambda: passes(module, target, opt_level=opt_level, first=first, **bits))
    source = staged()[len(first)].module if first else module
    got = outcome(
        VirtualMachine(compiled(source, target, opt_level, **bits)).invoke, function, inputs
    )

    # Giving up bits is no fault. What follows that pass is held to the pass's own result.
    given, loss, wrong, start = want, "", None, 0
    if is_lossy and staged()[PASS_NAME].changed:
        start = staged()[PASS_NAME].number
        wrong = _first_wrong_stage(list(staged())[:start], function, inputs, given, judge)
        if not wrong:
            want = interpreted(staged()[start].module, function, inputs)
            judge = Judge(tolerance, row_bits=_fewest_row_bits(staged()[start].module))
            loss = _loss(got, given)
    difference = wrong[1] if wrong else judge.difference(got, want)
    if difference is None and isinstance(want, Failure):
        return Comparison(f"Compiled and interpreted both fail: {one_line(str(want))}")
    if difference is None:
        return Comparison(f"Compiled and interpreted agree{judge.margin}.{loss}")

    def whole(stage: IRModule) -> Case:
        return _whole(stage, interpreter, function, inputs)

    stages = staged()
    if wrong := wrong or _first_wrong_stage(list(stages)[start:], function, inputs, want, judge):
        number, difference = wrong
        before, stage = stages[number - 1].module, stages[number]
        found = wrong_rewrite(before, stage.module, stage._pass, function, inputs, judge)
        text = f"They part at pass {number}, {one_line(stage.name)}"
        if found is None:
            text += f".\nIn the result, {one_line(difference)}."
            return Comparison(text, "pass", stage.name, (), whole(before))
        text += f".\nAt {_describe(found.step)}, {one_line(found.difference)}."
        return Comparison(text, "pass", stage.name, (found.step.stem,), found.case)

    if found := wrong_kernel(stages[-1].module, function, inputs, target, judge):
        listed = kernels(source, target, opt_level=opt_level, **bits)
        kernel = next(each for each in listed if each._step.name == found.step.name)
        text = (
            f"They part at kernel {kernel.number}, {clipped(kernel.name, 40)}.\n"
            f"It computes {some(kernel.nodes, 3)}.\n"
            f"On the interpreter's inputs, {one_line(found.difference)}."
        )
        return Comparison(text, "kernel", kernel.name, kernel.nodes, found.case)

    text = (
        f"They part: in the compiled result, {one_line(difference)}.\n"
        "Each pass and each kernel is right by itself, so either the model magnifies rounding,\n"
        "or the fault is in the bytecode or the VM."
    )
    return Comparison(text, "unknown", None, (), whole(module))


def _first_wrong_stage(
    stages: Sequence[Stage], function: str, inputs: Inputs, want: Any, judge: Judge
) -> tuple[int, str] | None:
    def difference(stage: Stage) -> str | None:
        return judge.difference(interpreted(stage.module, function, inputs), want)

    if difference(stages[-1]):
        for stage in stages:
            if stage.changed and (found := difference(stage)):
                return stage.number, found
    return None


def _fewest_row_bits(module: IRModule) -> int:
    nodes = (node for function in module.definitions.values() for node in post_order(function))
    return min(
        (x.attrs.bits for x in nodes if isinstance(x, Call) and x.op is roundable), default=32
    )


def _loss(got: Any, given: Any) -> str:
    judge = Judge(math.inf)
    found = judge.difference(got, given) or f"the largest error is {judge.largest_error:.1e}"
    return f"\nAgainst the model with all its bits, {one_line(found)}."


def first_draw(module: IRModule) -> Call | None:
    """A call of an operator that differs from run to run."""
    nodes = (node for function in module.definitions.values() for node in post_order(function))
    calls = (node for node in nodes if isinstance(node, Call))
    return next((x for x in calls if isinstance(x.op, Op) and not x.op.is_pure), None)


def _whole(module: IRModule, interpreter: Interpreter, function: str, inputs: Inputs) -> Case:
    """All of a module, with `function` as its `main`."""
    params = interpreter.module[function].params
    given = [inputs[p.name_hint] for p in params] if isinstance(inputs, Mapping) else inputs
    arguments = [
        interpreter.converter.from_python(value, param.checked_type, param.name_hint)
        for param, value in zip(params, given, strict=True)
    ]
    return Case(with_main(module, infer_types(module)[function]), arguments)


def _describe(step: Step) -> str:
    return one_line(f'"{step.stem}" ({step.operator})')
