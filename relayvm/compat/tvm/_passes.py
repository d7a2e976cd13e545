"""More of TVM's passes, each of which is a part of the compiler's work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relayvm.compat.passes import (
    FoldConstant,
    InferType,
    ToANormalForm,
    each_function,
    expanding,
    script_pass,
    sweep,
)
from relayvm.compat.rewrites import partition
from relayvm.compiler.passes import cleanup, convolutions, integers, tables, window_rules
from relayvm.compiler.passes.normalize import expand_composites
from relayvm.errors import UnsupportedError
from relayvm.ir.expr import Call, Expr, Function
from relayvm.ir.infer import infer_types, with_types
from relayvm.ir.module import IRModule
from relayvm.ir.passes import CompilerPass, Pass, PassInfo
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.text.parser import parse
from relayvm.ir.traversal import bind, free_vars
from relayvm.ir.types import Dim


def FoldScaleAxis() -> Pass:
    """Fold the constant factors and shifts after a convolution into its weights and one bias."""
    plain = expanding(lambda name: name in ("nn.bias_add", "nn.batch_norm"))
    fold = convolutions.fold_scales
    return script_pass(fold.info, plain, cleanup.fold_constants.change, fold.change)


def FakeQuantizationToInteger(
    hard_fail: bool = False, use_qat: bool = False, optional_qnn_ops: Sequence[str] | None = None
) -> Pass:
    """Run in integers what lies between a `qnn.dequantize` and the next `qnn.quantize`.

    It takes every operator that it can, so the last two settings add nothing.
    """
    if hard_fail:
        raise UnsupportedError("some operators stay in floats by design; leave out hard_fail")
    steps = expand_composites, integers.run_in_integers, cleanup.fold_constants, tables.tabulate
    return script_pass(integers.run_in_integers.info, *(step.change for step in steps), sweep)


def FlattenAtrousConv() -> Pass:
    """Dilate each convolution that lies between `space_to_batch_nd` and its inverse."""
    return script_pass(
        PassInfo("FlattenAtrousConv", 0), convolutions.restore_dilation.change, sweep
    )


def FoldExplicitPadding() -> Pass:
    """Make an `nn.pad` the padding of the convolution or the max pool after it."""
    return script_pass(PassInfo("FoldExplicitPadding", 0), each_function(_PadFolder), sweep)


class _PadFolder(Rewriter):
    def simplify(self, value: Expr) -> Expr:
        rules = window_rules.pad_within_convolution, window_rules.pad_within_max_pool
        found = (rule.apply(value, self.block) for rule in rules if isinstance(value, Call))
        return next(filter(None, found), value)


def CanonicalizeOps() -> Pass:
    """Write `nn.bias_add` as an `add`."""
    return script_pass(PassInfo("CanonicalizeOps", 3), expanding("nn.bias_add".__eq__))


def CanonicalizeQnnOps() -> Pass:
    """Write the `qnn` operators as plain ones, and `qnn.quantize` and `qnn.dequantize`."""
    plain = expanding(lambda name: name.startswith("qnn."))
    return script_pass(PassInfo("QnnCanonicalize", 1), plain, sweep)


def ToBasicBlockNormalForm() -> Pass:
    """A-normal form, which is one such."""
    return CompilerPass(PassInfo("ToBasicBlockNormalForm", 1), ToANormalForm())


def MergeComposite(pattern_table: Sequence[Sequence[Any]]) -> Pass:
    """For each (name, pattern) or (name, pattern, check), wrap the matches in functions."""

    def merge(function: Any) -> Any:
        for name, pattern, *check in pattern_table:
            function = partition(pattern, function, {"Composite": name}, *check)
        return function

    return CompilerPass(
        PassInfo("MergeComposite", 0), lambda m: infer_types(m).map_functions(merge)
    )


def AnnotateSpans() -> Pass:
    """Give each node its place in the module's text."""
    return CompilerPass(
        PassInfo("AnnotateSpans", 0), lambda m: parse(m.astext(), "GeneratedSource")
    )


def _left_to_compiling(name: str, level: int) -> Callable[[], Pass]:
    """A step towards one target, which `relay.build` takes anyway. Here it only infers types."""
    return lambda: CompilerPass(PassInfo(name, level), infer_types)


Legalize = _left_to_compiling("Legalize", 1)
AlterOpLayout = _left_to_compiling("AlterOpLayout", 3)
FastMath = _left_to_compiling("FastMath", 4)


# Passes on one expression


def run_opt_pass(expr: Expr, opt_pass: Pass, mod: IRModule | None = None) -> Expr:
    others = mod or IRModule()
    module = IRModule.from_expr(expr, others.definitions, others.data_types)
    main = opt_pass(infer_types(module))["main"]
    return main if isinstance(expr, Function) else main.body


def run_infer_type(expr: Expr) -> Expr:
    return run_opt_pass(expr, InferType())


def FoldConstantExpr(expr: Expr, mod: IRModule, fold_qnn: bool = False) -> Expr:
    return _on_same_variables(expr, FoldConstant(fold_qnn), mod)


def ToANormalFormExpr(e: Expr) -> Expr:
    return _on_same_variables(e, ToANormalForm(), IRModule())


def _on_same_variables(expr: Expr, step: Pass, mod: IRModule) -> Expr:
    free = free_vars(expr)
    closed = run_opt_pass(Function(free, expr), step, mod)
    assert isinstance(closed, Function)
    return bind(closed.body, dict(zip(closed.params, free, strict=True)))


def infer_type(node: Expr, mod: IRModule | None = None) -> Expr:
    return with_types(node, mod)


def infer_shape(inputs: Expr, mod: IRModule | None = None) -> tuple[Dim, ...]:
    return with_types(inputs, mod).tensor_type.shape
