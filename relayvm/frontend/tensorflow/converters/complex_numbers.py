"""Operators on complex tensors. Most run their real converter once for each part."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_outputs, move_axis
from relayvm.frontend.recipes import complex_numbers
from relayvm.frontend.recipes.complex_numbers import Complex, multilinear
from relayvm.frontend.recipes.products import product
from relayvm.frontend.tensorflow.converters import products
from relayvm.frontend.tensorflow.converters.arranging import transpose
from relayvm.frontend.tensorflow.graph import Node
from relayvm.frontend.tensorflow.registry import (
    ComplexConverter,
    all_converters,
    converts,
    converts_complex,
)
from relayvm.frontend.tensorflow.values import PART_TYPES, supported
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import ones
from relayvm.ops.helpers import cast_to
from relayvm.ops.nn.matmul import matmul

# These only move or add elements.
_PARTWISE = """
    Add AddN AddV2 BroadcastTo ConcatV2 Cumsum EnsureShape ExpandDims Fill GatherNd GatherV2
    Mean MirrorPad Neg Pack Pad PadV2 Reshape ReverseV2 Roll Select SelectV2
    Slice Split SplitV Squeeze StridedSlice Sub Sum Tile Transpose Unpack ZerosLike
"""


class _Partwise(ComplexConverter):
    def convert(
        self, block: Builder, node: Node, inputs: Sequence[Any], attrs: Mapping[str, Any]
    ) -> Any:
        def run(side: str) -> list[Expr]:
            parts = [getattr(x, side) if isinstance(x, Complex) else x for x in inputs]
            results = as_outputs(all_converters()[node.op](block, node, parts, attrs))
            return [block.emit(x) for x in results if x]

        return self.function(run)


@converts(*_PARTWISE.split(), kind=_Partwise)
def partwise(run: Callable[[str], list[Expr]]) -> list[Complex]:
    return list(map(Complex, run("real"), run("imag")))


@converts("Rank", "Shape", "Size", kind=_Partwise)
def of_either_part(run: Callable[[str], list[Expr]]) -> list[Expr]:
    return run("real")


@converts("Equal", kind=_Partwise)
def of_both_parts(run: Callable[[str], list[Expr]]) -> Expr:
    return ops.logical_and(*run("real"), *run("imag"))


@converts("NotEqual", kind=_Partwise)
def of_any_part(run: Callable[[str], list[Expr]]) -> Expr:
    return ops.logical_or(*run("real"), *run("imag"))


@converts_complex("Const")
def const(*, value: np.ndarray[Any, Any], dtype: str) -> Expr:
    return Constant(np.stack([value.real, value.imag], -1))


@converts_complex("Identity", "ReadVariableOp", "StopGradient")
def identity(z: Complex | Expr, *, dtype: str = "") -> Complex | Expr:
    """A variable's handle stands for its pairs."""
    return z


@converts_complex("Cast")
def cast(x: Complex | Expr, *, DstT: str) -> Complex | Expr:
    """A real type keeps only the real part."""
    z = x if isinstance(x, Complex) else Complex.of_real(x)
    z = z.map(partial(cast_to, dtype=supported(PART_TYPES.get(DstT, DstT))))
    return z if DstT in PART_TYPES else z.real


def _unary(names: str, function: Callable[[Complex], Complex | Expr]) -> None:
    @converts_complex(*names.split())
    def convert(z: Complex, *, Tout: str = "") -> Complex | Expr:
        return function(z)


def _binary(names: str, function: Callable[[Any, Any], Complex]) -> None:
    @converts_complex(*names.split())
    def convert(x: Any, y: Any, *, Tout: str = "") -> Complex:
        return function(x, y)


_unary("Angle", Complex.angle)
_unary("ComplexAbs", Complex.magnitude)
_unary("Conj", Complex.conjugate)
_unary("Exp", Complex.exp)
_unary("Imag", lambda z: z.imag)
_unary("Log", Complex.log)
_unary("OnesLike", lambda z: Complex.of_real(ones(z.real.shape, z.real.dtype)))
_unary("Real", lambda z: z.real)
_unary("Reciprocal", Complex.reciprocal)
_unary("Sqrt", Complex.sqrt)
_unary("Square", lambda z: z * z)

_binary("Complex", Complex)
_binary("Div RealDiv", Complex.__truediv__)
_binary("DivNoNan", lambda x, y: complex_numbers.where(y.is_zero(), y.map(ops.zeros_like), x / y))
_binary("Mul", Complex.__mul__)
_binary("Pow", Complex.__pow__)


@converts_complex("ConjugateTranspose")
def conjugate_transpose(z: Complex, order: Expr) -> Complex:
    return z.conjugate().map(lambda part: transpose(part, order))


@converts_complex("MatMul")
def mat_mul(a: Complex, b: Complex, *, transpose_a: bool, transpose_b: bool) -> Complex:
    return multilinear(partial(matmul, transpose_a=transpose_a, transpose_b=transpose_b), a, b)


@converts_complex("BatchMatMulV2")
def batch_mat_mul(a: Complex, b: Complex, *, adj_x: bool, adj_y: bool) -> Complex:
    def adjoint(z: Complex) -> Complex:
        return z.conjugate().map(lambda part: move_axis(part, -1, -2))

    return multilinear(product, adjoint(a) if adj_x else a, adjoint(b) if adj_y else b)


@converts_complex("Einsum")
def einsum(block: Builder, /, operands: Sequence[Complex], *, equation: str) -> Complex:
    return multilinear(lambda *parts: products.einsum(block, parts, equation=equation), *operands)
