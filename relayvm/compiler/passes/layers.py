"""Telling a module's layers apart. What shares weights is one layer, so they are stored once."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from relayvm import dtypes
from relayvm.compiler.passes.uses import output_axis
from relayvm.compiler.passes.weights import Coded
from relayvm.ir.expr import Call, Constant, Expr, Let
from relayvm.ir.module import IRModule
from relayvm.ir.traversal import post_order
from relayvm.ops.core.shapes import Array
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import MATRIX_PRODUCTS

_SAMPLED = 8  # So many places along each axis tell most weights apart.


def stored_weights(definition: Expr) -> Coded | None:
    """What a constant of floats, or a decoder, is stored as."""
    if isinstance(definition, Constant) and definition.dtype in ("float32", *dtypes.HALVES):
        single = [1] * definition.rank
        return Coded(definition.data, np.ones(single, "float32"), np.zeros(single, "int8"))
    return Coded.of(definition)


def reads_rows(call: Call) -> bool:
    return call.op is take and call.args[0].rank == 2 and call.attrs.axis in (0, -2)


class LayerNumbers:
    """Numbers layers in the order in which they are asked about."""

    def __init__(self, module: IRModule) -> None:
        self._seen: dict[Hashable, list[Array]] = {}
        self._numbers: dict[Hashable, int] = {}
        nodes = [x for function in module.definitions.values() for x in post_order(function)]
        made: dict[Expr, Expr] = {x.var: x.value for x in nodes if isinstance(x, Let)}
        tables, matrices = set[Hashable](), set[Hashable]()
        for call in (x for x in nodes if isinstance(x, Call)):
            if reads_rows(call) or (call.op in MATRIX_PRODUCTS and call.dtype == "float32"):
                weight = call.args[call.op is not take]
                if stored := stored_weights(made.get(weight, weight)):
                    (tables if call.op is take else matrices).add(self._key(call, stored))
        self._tied = tables & matrices

    def number(self, call: Call, stored: Coded | None) -> int:
        key = self._key(call, stored) if stored else object()
        return self._numbers.setdefault(key, len(self._numbers))

    def is_tied(self, call: Call, stored: Coded) -> bool:
        """Whether the weights are both a table and a product's."""
        return bool(self._tied) and self._key(call, stored) in self._tied

    def _key(self, call: Call, stored: Coded) -> Hashable:
        is_turned = call.op in MATRIX_PRODUCTS and output_axis(call) == 1
        codes = stored.codes.T if is_turned else stored.codes
        sample = codes[tuple(slice(None, None, size // _SAMPLED + 1) for size in codes.shape)]
        alike = self._seen.setdefault(key := (codes.shape, codes.dtype, sample.tobytes()), [])
        for position, other in enumerate(alike):
            if _is_same(codes, other):
                return key, position
        alike.append(codes)
        return key, len(alike) - 1


def _is_same(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    is_view = (a.ctypes.data, a.strides) == (b.ctypes.data, b.strides)
    return is_view or np.array_equal(a.view(bits), b.view(bits))
