"""Turning products with pruned weights into `nn.sparse_dense`.

No pipeline does this unasked: a zero that is skipped no longer makes NaN of an infinite input.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from relayvm.errors import InputError
from relayvm.ir.expr import Call, Constant, Expr, Function, Var
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.passes import CompilerPass, Pass, PassInfo
from relayvm.ir.relations import fits
from relayvm.ir.traversal import post_order, transform
from relayvm.ir.types import TensorType
from relayvm.ops.core import Array
from relayvm.ops.nn.matmul import broadcast_matmul, dense, matmul
from relayvm.ops.shape import reshape, reshape_like
from relayvm.ops.sparse import sparse_dense


class _Compressed(NamedTuple):
    data: Array
    indices: Array
    indptr: Array


# Given a weight, and whether its shape is (inputs, units), the operands that replace it.
_Replace = Callable[[Expr, bool], Sequence[Expr] | None]


def DenseToSparse(blocksize: Sequence[int], sparsity_threshold: float) -> Pass:
    """Compress each constant weight in which that share of the blocks, or more, is all zeros.

    `blocksize` is a number of units and a number of inputs.
    """
    compress = _compressor(blocksize, sparsity_threshold)

    def change(module: IRModule) -> IRModule:
        @cache
        def replace(weight: Expr, is_flipped: bool) -> list[Constant] | None:
            parts = compress(weight.data, is_flipped) if isinstance(weight, Constant) else None
            return None if parts is None else list(map(Constant, parts))

        return infer_types(module).map_functions(lambda f: _with_sparse_products(f, replace))

    return CompilerPass(PassInfo("DenseToSparse", 0), change)


def convert(
    func: Function, params: Mapping[str, Any], blocksize: Sequence[int], sparsity_threshold: float
) -> tuple[Function, dict[str, Any]]:
    """Like `DenseToSparse`, for the weights in `params`. Returns a new function and new params.

    In both, the weight `w` gives way to `w.data`, `w.indices` and `w.indptr`.
    """
    if not isinstance(func, Function):
        raise InputError(
            f'convert takes a function, such as mod["main"], not {type(func).__name__}'
        )
    compress = _compressor(blocksize, sparsity_threshold)
    func = infer_types(IRModule.from_expr(func))["main"]
    values, variables = dict(params), list(func.params)
    given = {var for var in func.params if var.name_hint in params}
    replaced: set[Var] = set()

    @cache
    def replace(weight: Expr, is_flipped: bool) -> list[Var] | None:
        if not isinstance(weight, Var) or weight not in given:
            return None
        if (parts := compress(_value_of(weight, params), is_flipped)) is None:
            return None
        replaced.add(weight)
        return [declare(f"{weight.name_hint}.{k}", part) for k, part in parts._asdict().items()]

    def declare(name: str, value: Array) -> Var:
        while name in values or any(var.name_hint == name for var in variables):
            name += "_"
        values[name] = value
        variables.append(Var(name, TensorType(value.shape, value.dtype.name)))
        return variables[-1]

    body = _with_sparse_products(func, replace).body
    for weight in replaced.difference(post_order(body)):
        variables.remove(weight)
        del values[weight.name_hint]
    return Function(variables, body, func.ret_type, func.type_params, func.attrs, func.span), values


def _value_of(weight: Var, params: Mapping[str, Any]) -> Array:
    value = Constant(np.asarray(params[weight.name_hint]))
    if not fits(weight.checked_type, value.checked_type):
        raise InputError(
            f'the parameter "{weight.name_hint}" must be {weight.checked_type}, '
            f"but is {value.checked_type}"
        )
    return value.data


def _compressor(blocksize: Any, threshold: Any) -> Callable[[Array, bool], _Compressed | None]:
    is_pair = isinstance(blocksize, Sequence) and len(blocksize) == 2
    if not (is_pair and all(isinstance(size, Integral) and int(size) > 0 for size in blocksize)):
        raise InputError(f"blocksize must be two positive integers, not {blocksize!r}")
    if not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InputError(f"sparsity_threshold must be from 0 to 1, not {threshold!r}")
    height, width = map(int, blocksize)

    def compress(weight: Array, is_flipped: bool) -> _Compressed | None:
        matrix = weight.T if is_flipped else weight
        units, inputs = matrix.shape
        if units % height or inputs % width or matrix.size == 0:
            return None
        blocks = matrix.reshape(units // height, height, inputs // width, width).swapaxes(1, 2)
        is_kept = (blocks != 0).any(axis=(2, 3))
        if (~is_kept).mean() < threshold:
            return None
        indptr = np.cumsum([0, *is_kept.sum(axis=1)])
        dtype = "int32" if is_kept.size < 2**31 else "int64"
        return _Compressed(
            blocks[is_kept], is_kept.nonzero()[1].astype(dtype), indptr.astype(dtype)
        )

    return compress


def _with_sparse_products(function: Function, replace: _Replace) -> Function:
    def change(node: Expr) -> Expr:
        if not (isinstance(node, Call) and node.op in (dense, matmul, broadcast_matmul)):
            return node
        data, weight = node.args
        if weight.rank != 2 or node.attrs.get("transpose_a"):
            return node
        if not data.dtype == weight.dtype == node.dtype:
            return node
        is_flipped = node.op is not dense and not node.attrs.get("transpose_b")
        parts = replace(weight, is_flipped)
        return node if parts is None else _sparse_product(node, parts, is_flipped)

    return function.with_children([transform(function.body, change)])


def _sparse_product(call: Call, parts: Sequence[Expr], is_flipped: bool) -> Expr:
    """The sparse operator takes only a matrix, so other leading axes are merged and restored."""
    data, weight = call.args
    if data.rank == 2:
        return Call(sparse_dense, [data, *parts], span=call.span)
    inputs = weight.tensor_type.shape[0 if is_flipped else 1]
    product = Call(sparse_dense, [reshape(data, [-1, inputs]), *parts], span=call.span)
    return reshape_like(product, data, lhs_end=1, rhs_end=data.rank - 1)
