"""Folding around weights that are stored narrow, so that they stay so.

A *decoder* is a step that dequantises or widens a constant. What rearranges its result is done to
the stored codes instead, and a factor or a shift joins its scales or zero points. Only arithmetic
that makes new values of all the weights is evaluated in full.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relayvm import dtypes
from relayvm.compiler.analysis.access import Kind, access_of, continues_decoding
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Constant, Expr, Tuple
from relayvm.ir.folding import decodes, evaluate, is_large
from relayvm.ops.core.shapes import Array
from relayvm.ops.elementwise import multiply, subtract
from relayvm.ops.nn.padding import pad
from relayvm.ops.qnn.conversions import dequantize, spread_parameter
from relayvm.ops.shape import permutation, transpose
from relayvm.ops.vm.packed import pack_panels


@dataclass(frozen=True)
class Coded:
    """A constant as `qnn.dequantize` takes it. The parameters have the rank of the codes."""

    codes: Array
    scale: Array
    zero: Array
    axis: int = 0
    block_size: int = 0
    levels: Sequence[float] | None = None

    @classmethod
    def of(cls, decoder: Expr) -> Coded | None:
        if not decodes(decoder) or decoder.dtype != "float32":
            return None
        arrays = [x.data for x in decoder.args if isinstance(x, Constant)]
        if len(arrays) < len(decoder.args) or not (codes := arrays[0]).size:
            return None
        if decoder.op is not dequantize:
            if not access_of(decoder).is_elementwise:
                return None  # It unpacks or transforms, and is no cast.
            single = [1] * codes.ndim
            return cls(codes, np.ones(single, "float32"), np.zeros(single, "int8"))
        axis, block_size = decoder.attrs.axis % max(codes.ndim, 1), decoder.attrs.block_size
        scale, zero = (
            x if x.ndim == codes.ndim else _in_rank(spread_parameter(x, codes, axis, 0), codes.ndim)
            for x in arrays[1:]
        )
        if scale.dtype == float:
            return None
        return cls(codes, scale, zero, axis, block_size, decoder.attrs.levels)

    @property
    def is_cast(self) -> bool:
        return self.levels is None and bool((self.scale == 1).all() and not self.zero.any())

    def decoder(self) -> Expr:
        codes, parameters = Constant(self.codes), (self.scale, self.zero)
        if self.is_cast and self.codes.dtype.name not in dtypes.INTEGERS:
            return codes.astype("float32")
        varying = {axis for x in parameters for axis, size in enumerate(x.shape) if size != 1}
        block_size = self.block_size if self.axis in varying else 0
        axis, is_vector = self.axis, len(varying) == 1 and not block_size
        if is_vector:
            (axis,) = varying
        scale, zero = (
            Constant(x.reshape(()) if x.size == 1 else x.reshape(-1) if is_vector else x)
            for x in parameters
        )
        return dequantize(codes, scale, zero, axis, block_size=block_size, levels=self.levels)

    def values(self) -> Array:
        if self.is_cast and self.codes.dtype.name in dtypes.FLOATS:
            return self.codes.astype("float32", copy=False)
        decoded = evaluate(self.decoder())
        assert isinstance(decoded, Constant)
        return decoded.data

    def mapped(self, change: Callable[[Array], Array], axis: int) -> Coded:
        """After a change that leaves each axis whole. That of the blocks is then `axis`."""
        codes, scale, zero = map(change, (self.codes, self.scale, self.zero))
        return replace(self, codes=codes, scale=scale, zero=zero, axis=axis)

    def transposed(self, order: Sequence[int]) -> Coded:
        axis = list(order).index(self.axis) if order else 0
        return self.mapped(lambda x: x.transpose(order), axis)

    @property
    def has_blocks_across_rows(self) -> bool:
        """Whether blocks lie along the last axis, where panels would cut them."""
        return bool(self.block_size) and self.axis == self.codes.ndim - 1

    def in_panels(self, width: int) -> Coded | None:
        if self.has_blocks_across_rows:
            return None

        def packed(values: Array) -> Array:
            if values.size == 1:
                return values[None]
            whole = np.broadcast_to(values, (*values.shape[:-1], self.codes.shape[-1]))
            return np.asarray(pack_panels.reference(whole, width))

        return self.mapped(packed, self.axis + (self.axis > 0))

    def spread(self, values: Array) -> Array:
        """A parameter for each code."""
        each = spread_parameter(values, self.codes, self.axis, self.block_size)
        return np.broadcast_to(each, self.codes.shape)


def as_float32(stored: Constant | Coded) -> Array:
    if isinstance(stored, Coded):
        return stored.values()
    return np.asarray(stored.data, "float32")


def _in_rank(values: Array, rank: int) -> Array:
    return values.reshape((1,) * (rank - values.ndim) + values.shape)


class WeightFolder:
    """Folds one function's steps whose operands are constants and decoders."""

    def __init__(self) -> None:
        self._unfolded: dict[Expr, Call] = {}  # Decoders, and moves that could not go before them.

    def note(self, atom: Expr, value: Expr) -> None:
        if continues_decoding(value, self._unfolded):
            self._unfolded[atom] = value

    def _is_of_weights(self, value: Expr) -> bool:
        operands = flatten(value.args) if isinstance(value, Call) else []
        is_known = all(isinstance(x, Constant) or x in self._unfolded for x in operands)
        return is_known and (decodes(value) or any(x in self._unfolded for x in operands))

    def folded(self, value: Expr, *, keeps_small: bool) -> Expr | None:
        if not self._is_of_weights(value) or not isinstance(value, Call) or value.attrs.symbols:
            return None
        operands = flatten(value.args)
        if value.op is pad and (padded := self._padded(value)):
            return padded.decoder()
        is_move = access_of(value).only_moves or value.op is pack_panels
        if is_move and (moved := self._moved(value)):
            return moved.decoder()
        if is_move or decodes(value):
            is_as_wide = value.op is dequantize and dtypes.bits(operands[0].dtype) >= 32
            if keeps_small or (is_large(value) and not is_as_wide):
                return None
        elif is_large(value) and (scaled := self._scaled(value)):
            return scaled.decoder()
        return self._evaluated(value)

    def _evaluated(self, value: Expr) -> Expr | None:
        value = self._unfolded.get(value, value)
        if isinstance(value, Constant):
            return value
        operands = [x for x in map(self._evaluated, value.children()) if x is not None]
        if len(operands) < len(value.children()):
            return None
        whole = value.with_children(operands)
        return whole if isinstance(whole, Tuple) else evaluate(whole)

    def _coded(self, atom: Expr) -> Coded | None:
        return Coded.of(self._unfolded.get(atom, atom))

    def _scaled(self, call: Call) -> Coded | None:
        """Dequantising, as a program spells it with a cast, a difference and a product."""
        if call.op not in (multiply, subtract):
            return None
        first, other = call.args
        if call.op is multiply and isinstance(first, Constant):
            first, other = other, first
        coded = self._coded(first)
        if not (coded and isinstance(other, Constant) and first.shape == call.shape):
            return None
        values = _in_rank(other.data, call.rank)
        if coded.block_size or (coded.scale != 1).any() or values.size == coded.codes.size:
            return None
        if call.op is multiply:
            return replace(coded, scale=values)
        return None if coded.zero.any() else replace(coded, zero=values)

    def _padded(self, call: Call) -> Coded | None:
        """Zeros around the weights, on axes along which their parameters stay the same."""
        (data, fill), widths = call.args, call.attrs.pad_width
        coded, is_zero = self._coded(data), isinstance(fill, Constant) and fill.data == 0
        if not (coded and is_zero and call.attrs.pad_mode == "constant") or coded.levels:
            return None
        shape = np.broadcast_shapes(coded.scale.shape, coded.zero.shape)
        zero = coded.zero.astype(coded.codes.dtype)
        is_even = all(
            size == 1 or not any(sides) for size, sides in zip(shape, widths, strict=True)
        )
        if not (is_even and np.min(widths, initial=0) >= 0 and np.isfinite(coded.scale).all()):
            return None
        if coded.block_size or not np.array_equal(zero.astype(float), coded.zero.astype(float)):
            return None
        codes = np.broadcast_to(zero, call.tensor_type.concrete_shape).copy()
        codes[
            tuple(slice(a, a + n) for (a, _), n in zip(widths, coded.codes.shape, strict=True))
        ] = coded.codes
        return replace(coded, codes=codes)

    def _moved(self, call: Call) -> Coded | None:
        sources = {x: self._coded(x) for x in flatten(call.args) if x.dtype == call.dtype}
        parts = {x: coded for x, coded in sources.items() if coded}
        if not parts or len(parts) < len(sources):
            return None
        first = next(iter(parts.values()))
        if call.op is pack_panels:
            return first.in_panels(call.attrs.width)
        if call.op is transpose:
            return first.transposed(permutation(call.attrs.axes, call.rank))
        if access_of(call).kind is Kind.VIEW and call.shape == (1, *first.codes.shape):
            return first.mapped(lambda x: x[None], first.axis + 1)
        kinds = {(x.codes.dtype, x.scale.dtype, x.zero.dtype, x.levels) for x in parts.values()}
        return _moved_apart(call, parts) if len(kinds) == 1 else None


def _moved_apart(call: Call, parts: dict[Expr, Coded]) -> Coded | None:
    """Moves the codes and a parameter for each, and looks for the parameters' new pattern."""

    def moved(pick: Callable[[Coded], Array]) -> Array | None:
        def operand(x: Expr) -> Expr:
            if isinstance(x, Tuple):
                return Tuple(list(map(operand, x.fields)))
            return Constant(pick(parts[x])) if x in parts else x

        changed = with_same_moves(call, list(map(operand, call.args)), pick(first).dtype.name)
        result = changed and evaluate(changed)
        return result.data if isinstance(result, Constant) else None

    first = next(iter(parts.values()))
    codes = moved(lambda x: x.codes)
    scale, zero = moved(lambda x: x.spread(x.scale)), moved(lambda x: x.spread(x.zero))
    if codes is None or scale is None or zero is None or not codes.size:
        return None
    scale, zero = _without_repeats(scale), _without_repeats(zero)
    runs = [np.gcd.reduce(_changes(scale, a) + _changes(zero, a) + [0]) for a in range(codes.ndim)]
    axis = int(np.argmax(runs)) if codes.ndim else 0
    is_vector = sum(size > 1 for size in np.broadcast_shapes(scale.shape, zero.shape)) < 2
    block_size = 0 if is_vector and codes.ndim > 1 else int(max(runs, default=0))
    if block_size > 1:
        scale, zero = (x.take(range(0, x.shape[axis], block_size), axis) for x in (scale, zero))
    if scale.size == codes.size > 1 and first.scale.size < first.codes.size and is_large(call):
        return None
    return Coded(codes, scale, zero, axis, block_size if block_size > 1 else 0, first.levels)


def _changes(values: Array, axis: int) -> list[int]:
    """The positions on an axis whose slices differ from the one before."""
    if values.strides[axis] == 0:
        return []
    slices = np.moveaxis(values.view(f"u{values.itemsize}"), axis, 0)
    differs = (slices[1:] != slices[:-1]).any(tuple(range(1, values.ndim)))
    return list(map(int, np.flatnonzero(differs) + 1))


def _without_repeats(values: Array) -> Array:
    for axis in range(values.ndim):
        values = values if _changes(values, axis) else values.take([0], axis)
    return values


def with_same_moves(call: Call, operands: Sequence[Expr], dtype: str) -> Expr | None:
    """A call that only moves elements, on operands of another dtype, if its operator takes that."""
    try:
        changed = call.with_children(operands)
        return changed if changed.dtype == dtype else None
    except TypeCheckError:
        return None
