"""Checking a model against its own framework, which does not share the importer's mistakes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from relayvm._lazy import needing
from relayvm._text import one_line
from relayvm.debug.comparing import Comparison, compare, first_draw
from relayvm.debug.differences import Judge
from relayvm.debug.originals.base import Feed, Original
from relayvm.debug.running import Failure, Inputs, call, outcome
from relayvm.debug.stages import compiled
from relayvm.debug.wrong_nodes import wrong_node
from relayvm.errors import Error, ExecutionError, InputError, UnsupportedError
from relayvm.frontend.formats import identify
from relayvm.frontend.inputs import Shapes
from relayvm.ir.expr import Expr
from relayvm.ir.interpreter import Interpreter
from relayvm.ir.module import IRModule
from relayvm.vm import Port, VirtualMachine


def check(
    source: Any,
    inputs: Inputs = (),
    target: str = "llvm",
    *,
    shape: Shapes | None = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    opt_level: int = 3,
    tolerance: float | None = None,
) -> Comparison:
    """Run a model here and in its own framework. If they differ, find the first wrong node.

    `source`, `shape`, `signature` and `outputs` are as for `import_model`. The source may also be a
    `torch.nn.Module`, which is exported on `inputs`. `tolerance` is as for `compare`.
    """
    original: Original
    if hasattr(source, "named_buffers") and not hasattr(source, "graph_signature"):
        from relayvm.debug.originals.torch_programs import from_example

        original, inputs = from_example(identify(source, signature, outputs)[0], inputs, shape)
    else:
        original = open_original(source, shape, signature, outputs)
    return check_original(original, inputs, target, opt_level, tolerance)


def open_original(
    source: Any, shape: Shapes | None, signature: str | None, outputs: Sequence[str] | None
) -> Original:
    if isinstance(source, IRModule | Expr):
        raise InputError("check takes the model's file or its framework's object, not a module")
    source, framework = identify(source, signature, outputs)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if framework == "relay":
        raise InputError(
            "Relay text has no other framework; compare checks it with the interpreter"
        )
    if framework == "onnx":
        try:
            from relayvm.debug.originals.onnx_models import open_onnx
        except ModuleNotFoundError as error:
            raise UnsupportedError(
                "checking an ONNX model needs onnxruntime; install it"
            ) from error
        return open_onnx(source, shape, outputs)
    with needing(framework):
        if framework == "tensorflow":
            from relayvm.debug.originals.tensorflow_graphs import TensorFlowModel

            return TensorFlowModel(source, shape, signature, outputs)
        from relayvm.debug.originals.torch_programs import from_arms, open_torch

        if framework == "torch":
            return open_torch(source, shape)
        from relayvm.frontend import pretrained

        return from_arms(*pretrained.export(source, shape))


def has_state(module: IRModule) -> bool:
    """If so, `main` takes the state first. A check covers its first call."""
    return "initial_state" in module


def check_original(
    original: Original, inputs: Inputs, target: str, opt_level: int, tolerance: float | None
) -> Comparison:
    module, theirs, judge = original.module, original.framework, Judge(tolerance)
    if (draw := first_draw(module)) is not None:
        raise UnsupportedError(
            f"{draw.span or 'the model'} draws random numbers, and {theirs} draws others; "
            "check the part before it with outputs=, or give the numbers as an input"
        )
    machine = VirtualMachine(exe := compiled(module, target, opt_level))
    got = outcome((machine.new_state() if has_state(module) else machine).invoke, "main", inputs)
    feed = _as_feed(module, inputs)
    want: Any
    try:
        want = original.run(feed)
    except ExecutionError as error:
        want = Failure(str(error))

    if isinstance(want, Failure):
        if isinstance(got, Failure):
            return Comparison(f"relayvm and {theirs} both fail: {one_line(str(got))}")
        text = f"They part: relayvm gives a result, but {theirs} fails: {one_line(str(want))}"
        return Comparison(text, "unknown")
    ports = exe.outputs[has_state(module) :]
    if (symptom := _symptom(got, want, ports, judge)) is None:
        return Comparison(f"relayvm and {theirs} agree{judge.margin}.")

    found = obstacle = None
    try:
        found = wrong_node(original.expose(feed), judge)
    except Error as error:
        obstacle = Failure(str(error))
    if found:
        text = (
            f"relayvm and {theirs} part at node {one_line(found.place)}.\n"
            f"On {theirs}'s own operands, {one_line(found.difference)}.\n{symptom}"
        )
        return Comparison(text, "node", found.names[0], found.names)
    if not has_state(module):
        ours = compare(module, feed, target, opt_level=opt_level, tolerance=tolerance)
        if ours.cause in ("pass", "kernel"):
            text = f"relayvm and {theirs} part, and so do compiled and interpreted runs.\n{ours}"
            return replace(ours, _text=text)
    if obstacle:
        doubt = f"Their nodes cannot be compared: {one_line(str(obstacle))}"
    elif _symptom(got, want, ports, by_peak := Judge(tolerance, magnitude=np.max)):
        doubt = (
            f"Each node agrees on {theirs}'s own operands, so the model magnifies rounding,\n"
            "or the fault is in how it was exported, loaded or optimised."
        )
    else:  # As after a softmax, whose least elements have few right digits in any engine.
        return Comparison(
            f"relayvm and {theirs} agree at each node, and beside each output's largest element"
            f"{by_peak.margin}.\nRounding shows in smaller ones. {symptom}"
        )
    return Comparison(f"relayvm and {theirs} part.\n{symptom}\n{doubt}", "unknown")


def _as_feed(module: IRModule, inputs: Inputs) -> Feed:
    """Inputs that the machine has accepted, as arrays by name."""
    params, converter = module["main"].params[has_state(module) :], Interpreter(module).converter

    def bind(_: str, /, *args: Any, **named: Any) -> Feed:
        named |= {param.name_hint: value for param, value in zip(params, args, strict=False)}
        feed = {}
        for param in params:
            name, type_ = param.name_hint, param.checked_type
            feed[name] = converter.to_python(converter.from_python(named[name], type_, name), type_)
        return feed

    return cast(Feed, call(bind, "main", inputs))


def _symptom(got: Any, want: Sequence[Any], ports: Sequence[Port], judge: Judge) -> str | None:
    if isinstance(got, Failure):
        return f"The run fails: {one_line(str(got))}"
    results = got if isinstance(got, tuple) else (got,)
    if len(results) != len(want):
        return f"There are {len(results)} outputs instead of {len(want)}."
    for port, ours, theirs in zip(ports, results, want, strict=True):
        if difference := judge.difference(ours, theirs):
            return one_line(f'In the output "{port.name}", {difference}.')
    return None
