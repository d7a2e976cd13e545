"""Operators on complex tensors. Most run their real converter once for each part."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

from torch.utils import _pytree as pytree

from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_outputs
from relayvm.frontend.recipes.complex_numbers import Complex, multilinear
from relayvm.frontend.recipes.products import contraction, product
from relayvm.frontend.torch.converters import products, reduction
from relayvm.frontend.torch.converters.shapes import same
from relayvm.frontend.torch.registry import (
    ComplexConverter,
    Node,
    all_converters,
    converts,
    converts_complex,
    name_of,
)
from relayvm.frontend.torch.values import Number, as_tensor, is_complex
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import zeros

Operand: TypeAlias = Complex | Number | complex

_SIDES = ("real", "imag")
# These only move or add elements, or ask whether either part is something.
_PARTWISE = """
    _assert_tensor_metadata _neg_view _to_copy _unsafe_index_put _unsafe_view add.Scalar add.Tensor
    alias broadcast_to cat chunk clone concat concatenate constant_pad_nd contiguous copy cumsum
    detach diag_embed diagonal empty.memory_format empty_like expand expand_as fill.Scalar
    fill.Tensor flatten.using_ints flip full full_like gather index.Tensor index_add index_put
    index_select isinf isnan lift_fresh_copy mT masked_fill.Scalar mean mean.dim movedim.int narrow
    ne.Scalar ne.Tensor neg new_empty new_full new_zeros numpy_T pad permute repeat
    repeat_interleave.self_int reshape reshape_as resolve_conj roll rsub.Scalar scalar_tensor
    select.int select_scatter slice.Tensor slice_scatter split.Tensor split_with_sizes squeeze
    squeeze.dim squeeze.dims stack sub.Scalar sub.Tensor sum sum.dim_IntList swapaxes swapdims
    sym_numel sym_size.int t tile to.device to.dtype to.dtype_layout transpose.int tril triu type_as
    unbind.int unflatten.int unfold unsqueeze view view_as where.self zeros zeros_like
    prims::convert_element_type
"""
# What ATen's schemas call the arguments that hold elements, and not indices or sizes.
_ELEMENTS = {"self", "a", "other", "tensors", "src", "source", "value", "values", "fill_value", "s"}


def _part(value: Any, side: str) -> Any:
    if isinstance(value, list):
        return [_part(each, side) for each in value]
    if isinstance(value, Complex | complex):
        return getattr(value, side)
    if side == "real" or value is None:
        return value
    return zeros(value.shape, value.dtype) if isinstance(value, Expr) else 0


class _ByName(ComplexConverter):
    """Gives its function all the arguments as they came, under their names."""

    def convert(
        self, block: Builder, fx: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        names = (each.name for each in fx.target._schema.arguments)
        return self.apply(block, fx, [dict(zip(names, args, strict=False)) | {**kwargs}], {})


def _on_part(block: Builder, node: Node, given: Mapping[str, Any], side: str) -> Any:
    parts = {name: _part(x, side) if name in _ELEMENTS else x for name, x in given.items()}
    return all_converters()[name_of(node.fx.target)](block, node.fx, (), parts)


@converts(*_PARTWISE.split(), kind=_ByName)
def partwise(block: Builder, node: Node, /, given: Mapping[str, Any]) -> Any:
    run, example = partial(_on_part, block, node, given), node.fx.meta.get("val")
    if not any(map(is_complex, pytree.tree_leaves(example))):
        is_truth = hasattr(example, "dtype") and node.dtype == "bool"
        return ops.logical_or(run("real"), run("imag")) if is_truth else run("real")
    reals, imags = ([block.emit(x) for x in as_outputs(run(side)) if x] for side in _SIDES)
    # A mask gives each part a length of its own.
    return [Complex(a, block.expect(b, a.shape)) for a, b in zip(reals, imags, strict=True)]


@converts("eq.Scalar", "eq.Tensor", "isfinite", kind=_ByName)
def of_both_parts(block: Builder, node: Node, /, given: Mapping[str, Any]) -> Expr:
    return ops.logical_and(*(_on_part(block, node, given, side) for side in _SIDES))


@converts("eye", "new_ones", "ones", "ones_like", kind=_ByName)
def with_no_imaginary_part(block: Builder, node: Node, /, given: Mapping[str, Any]) -> Any:
    real = as_tensor(_on_part(block, node, given, "real"), node.dtype)
    return Complex.of_real(real) if is_complex(node.fx.meta["val"]) else real


def as_complex(value: Operand, dtype: str) -> Complex:
    return Complex(*(as_tensor(_part(value, side), dtype) for side in _SIDES))


def _unary(names: str, function: Callable[[Complex], Complex | Expr]) -> None:
    @converts_complex(*names.split())
    def convert(z: Complex) -> Complex | Expr:
        return function(z)


def _binary(names: str, function: Callable[[Complex, Complex], Complex]) -> None:
    @converts_complex(*names.split())
    def convert(node: Node, /, a: Operand, b: Operand) -> Complex:
        return function(as_complex(a, node.dtype), as_complex(b, node.dtype))


_unary("_conj _conj_physical conj_physical", Complex.conjugate)
_unary("abs", Complex.magnitude)
_unary("angle", Complex.angle)
_unary("exp", Complex.exp)
_unary("imag", lambda z: z.imag)
_unary("log", Complex.log)
_unary("real", lambda z: z.real)
_unary("reciprocal", Complex.reciprocal)
_unary("sgn", Complex.sign)
_unary("sqrt", Complex.sqrt)
_unary("square", lambda z: z * z)
_unary("view_as_real", lambda z: z)

_binary("div.Scalar div.Tensor true_divide.Tensor", Complex.__truediv__)
_binary("mul.Scalar mul.Tensor", Complex.__mul__)
_binary("pow.Scalar pow.Tensor_Tensor", Complex.__pow__)
_binary("bmm dot matmul mm mv", partial(multilinear, product))

converts_complex("complex")(lambda real, imag: Complex(real, imag))
converts_complex("polar")(Complex.of_polar)
converts_complex("view_as_complex")(same)

converts("conj_physical", "real", "resolve_conj")(same)


@converts("angle")
def angle_of_real(node: Node, /, x: Expr) -> Expr:
    x = as_tensor(x, node.dtype)
    return ops.where(ops.isnan(x), x, (x < 0).astype(x.dtype) * math.pi)


@converts_complex("pow.Tensor_Scalar")
def power(node: Node, /, base: Operand, exponent: Number | complex) -> Complex:
    z = as_complex(base, node.dtype)
    if isinstance(exponent, int | float) and exponent in (1, 2, 3):
        return reduce(Complex.__mul__, [z] * int(exponent))
    return z ** as_complex(exponent, node.dtype)


@converts_complex("einsum")
def einsum(
    node: Node, /, equation: str, operands: Sequence[Operand], *, path: Sequence[int] | None
) -> Complex:
    factors = (as_complex(x, node.dtype) for x in operands)
    return multilinear(lambda *parts: contraction(parts, equation), *factors)


@converts_complex("linear")
def linear(x: Complex, weight: Complex, bias: Complex | None) -> Complex:
    z = multilinear(lambda a, b: products.linear(a, b, None), x, weight)
    return z if bias is None else Complex(z.real + bias.real, z.imag + bias.imag)


@converts_complex("linalg_vector_norm")
def norm(z: Complex, order: float, dim: Any, keepdim: bool, *, dtype: str | None) -> Expr:
    return reduction.norm(z.magnitude(), order, dim, keepdim, dtype=dtype)
