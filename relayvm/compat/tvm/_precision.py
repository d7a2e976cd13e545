"""`ToMixedPrecision`, which gives products and what follows them operands of half precision."""

from __future__ import annotations

import re

import numpy as np

from relayvm import dtypes
from relayvm.compat.passes import each_function, script_pass, sweep
from relayvm.errors import InputError
from relayvm.ir.blocks import flatten, join_block, split_block
from relayvm.ir.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem
from relayvm.ir.module import IRModule, reached_from
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.op import Op
from relayvm.ir.passes import KEEP_OUTPUT_DTYPE, Pass, PassContext, PassInfo
from relayvm.ir.rewriter import Rewriter

_PRODUCTS = re.compile(r"nn\.(conv\dd(_transpose)?|dense|(batch_|broadcast_)?matmul)")
# Operators that need no more digits than their operands have. Sums and exponentials do.
_FOLLOWERS = re.compile(
    r"add|subtract|multiply|divide|sqrt|sigmoid|tanh|clip|(max|min)(imum)?|where|copy|reshape"
    r"|transpose|layout_transform|squeeze|expand_dims|concatenate|split|strided_slice|take|tile"
    r"|nn\.(bias_add|batch_norm|(leaky_|p)?relu|dropout|pad|batch_flatten|\w*max_pool\dd|avg_pool\dd)"
)


def ToMixedPrecision(mixed_precision_type: str = "float16", missing_op_mode: int = 1) -> Pass:
    """Cast the operands of convolutions and matrix products, and keep their results narrow.

    As in TVM, so do the results of `main`, unless the context's `config` says to keep their dtype.
    Every operator has a rule, so `missing_op_mode` has nothing to decide.
    """
    if mixed_precision_type not in dtypes.HALVES:
        raise InputError(f'the type is "float16" or "bfloat16", not {mixed_precision_type!r}')

    def change(module: IRModule) -> IRModule:
        narrower = _Narrower(mixed_precision_type)
        module = each_function(lambda: narrower)(module)
        keeps_results = PassContext.current().config.get(KEEP_OUTPUT_DTYPE)
        # A function that is called must keep the type that its callers expect.
        if "main" in module.definitions.keys() - reached_from(module, module.definitions.values()):
            module["main"] = module["main"] if keeps_results else narrower.results(module["main"])
        return module

    return script_pass(PassInfo("ToMixedPrecision", 0), change, sweep)


class _Narrower(Rewriter):
    """Each step keeps its type, by a cast back to float32 that is dropped if nothing uses it."""

    def __init__(self, half: str) -> None:
        super().__init__()
        self._half = half
        self._narrow: dict[Expr, Expr] = {}  # What each of those casts widens.

    def rewrite(self, value: Expr) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, Op)):
            return value
        floats = [x for x in flatten(value.args) if x.dtype in dtypes.FLOATS]
        if not floats or not all(x.dtype == "float32" and self._fits(x) for x in floats):
            return value
        attrs = dict(value.attrs)
        if _PRODUCTS.fullmatch(value.op.name) and value.dtype == "float32":
            attrs["out_dtype"] = self._half
        elif not (_FOLLOWERS.fullmatch(value.op.name) and self._are_narrow(floats)):
            return value
        return self._widened(Call(value.op, list(map(self._narrowed, value.args)), attrs))

    def results(self, function: Function) -> Function:
        """A rewritten function, without the casts that widen its results."""
        bindings, result = split_block(function.body)
        fields = dict[Expr, Expr](bindings).get(result)
        if isinstance(fields, Tuple):
            result = Tuple([self._narrow.get(field, field) for field in fields.fields])
        body = join_block(bindings, self._narrow.get(result, result))
        return Rewriter().function(
            to_normal_form(
                Function(function.params, body, None, function.type_params, function.attrs)
            )
        )

    def _fits(self, operand: Expr) -> bool:
        """A constant must not become infinite."""
        if not isinstance(operand, Constant):
            return True
        with np.errstate(over="ignore"):
            narrow = operand.data.astype(dtypes.to_numpy(self._half))
        return bool((np.isinf(narrow) == np.isinf(operand.data)).all())

    def _are_narrow(self, operands: list[Expr]) -> bool:
        """Whether each is so already, or is a weight or an input."""
        return all(x in self._narrow or self.block.definition(x) is x for x in operands)

    def _narrowed(self, operand: Expr) -> Expr:
        if isinstance(operand, Tuple):
            return Tuple(list(map(self._narrowed, operand.fields)))
        if operand.dtype != "float32":
            return operand
        return self._narrow.get(operand) or operand.astype(self._half)

    def _widened(self, value: Expr) -> Expr:
        narrow = self.block.emit(value)
        if fields := narrow.checked_type.parts():
            return Tuple([self._widened(TupleGetItem(narrow, i)) for i in range(len(fields))])
        wide = self.block.emit(narrow.astype("float32"))
        self._narrow[wide] = narrow
        return wide
