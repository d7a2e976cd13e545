"""Passes that turn a convolution and the steps around it into one convolution."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from relayvm import sizes
from relayvm.compiler.passes.cleanup import swept
from relayvm.compiler.passes.simplify import producer
from relayvm.compiler.passes.uses import SharedValues, where_used
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ops.core import normalize_axis, replaced
from relayvm.ops.elementwise import add, multiply
from relayvm.ops.nn.blocks import batch_to_space_nd, space_to_batch_nd
from relayvm.ops.nn.convolution import CONVOLUTIONS, windows_of
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.windows import spatial_letters
from relayvm.ops.shape import expand_dims, squeeze


@compiler_pass("RestoreDilation", opt_level=1)
def restore_dilation(module: IRModule) -> IRModule:
    """Dilate each convolution that lies between `space_to_batch_nd` and its inverse."""
    return where_used(module, [batch_to_space_nd], lambda _: _Dilator())


class _Dilator(Rewriter):
    def rewrite(self, value: Expr) -> Expr:
        if isinstance(value, Call) and value.op is batch_to_space_nd:
            return self._dilated(value) or value
        return value

    def _dilated(self, end: Call) -> Expr | None:
        # The convolution may have one more axis than the blocks, of size 1.
        lowered = producer(self.block, end.args[0], squeeze)
        inner = producer(self.block, (lowered or end).args[0], *CONVOLUTIONS.values())
        lifted = inner and producer(self.block, inner.args[0], expand_dims)
        start = inner and producer(self.block, (lifted or inner).args[0], space_to_batch_nd)
        if not (inner and start) or start.attrs.block_shape != end.attrs.block_shape:
            return None
        if not _undoes(lowered, lifted) or not _is_plain(inner):
            return None
        if not all(sizes.prove(side >= 0) for pair in end.attrs.crops for side in pair):
            return None

        rest = start.rank - 1 - len(start.attrs.block_shape)
        steps = (1, *start.attrs.block_shape, *[1] * rest)
        added, cut = (
            [(0, 0), *each, *[(0, 0)] * rest] for each in (start.attrs.paddings, end.attrs.crops)
        )
        if lifted:
            axis = normalize_axis(lifted.attrs.axis, lifted.rank)
            steps = (*steps[:axis], 1, *steps[axis:])
        by_axis = dict(zip(inner.attrs.data_layout, steps, strict=True))
        channel = inner.attrs.data_layout.index("C") - inner.rank
        keeps_channels = by_axis["C"] == 1 and added[channel] == cut[channel] == (0, 0)
        if not keeps_channels or (lifted and channel != -1):
            return None
        widths = [(a - c, b - d) for (a, b), (c, d) in zip(added, cut, strict=True)]
        data = padded(start.args[0], widths, start.attrs.pad_value)
        attrs = {**inner.attrs, "dilation": [by_axis[a] for a in spatial_letters(inner.rank - 2)]}
        result = Call(
            inner.op, [lifted.with_children([data]) if lifted else data, inner.args[1]], attrs
        )
        return lowered.with_children([result]) if lowered else result


def _undoes(lowered: Call | None, lifted: Call | None) -> bool:
    """Whether a squeeze removes just the spatial axis that was added, or there is neither."""
    if lowered is None or lifted is None:
        return lowered is lifted
    axis = normalize_axis(lifted.attrs.axis, lifted.rank)
    is_same = lowered.shape == replaced(lowered.args[0].shape, axis)
    return is_same and lowered.rank == lifted.args[0].rank and 0 < axis < lifted.rank - 1


def _is_plain(convolution: Call) -> bool:
    layout, windows = convolution.attrs.data_layout, windows_of(convolution)
    keeps_layout = layout[0] == "N" and convolution.attrs.out_layout in ("", layout)
    return keeps_layout and {(w.stride, w.dilation, w.before, w.after) for w in windows} == {
        (1, 1, 0, 0)
    }


@compiler_pass("FoldScaleAxis", opt_level=3)
def fold_scales(module: IRModule) -> IRModule:
    """Fold the factors that follow a convolution into its weights, and the shifts into one bias."""
    return swept(where_used(module, CONVOLUTIONS.values(), _ScaleFolder), module)


class _Layer(NamedTuple):
    convolution: Call
    filters: np.ndarray[Any, Any]
    bias: np.ndarray[Any, Any] | None


class _ScaleFolder(SharedValues):
    def rewrite(self, value: Expr) -> Expr:
        if not isinstance(value, Call) or value.op not in (add, multiply):
            return value
        if value.dtype not in ("float32", "float64"):
            return value
        for data, other in (value.args, value.args[::-1]):
            if isinstance(other, Constant) and data.shape == value.shape:
                layer = self._layer(data)
                if layer and (folded := _folded(layer, other, is_factor=value.op is multiply)):
                    return folded
        return value

    def _layer(self, atom: Expr) -> _Layer | None:
        """The convolution and bias that `atom` is, if nothing else uses either."""
        bias = None
        if not self.is_shared(atom) and (biased := producer(self.block, atom, add)):
            atom, other = biased.args
            if not isinstance(other, Constant) or atom.shape != biased.shape:
                return None
            bias = other.data
        if self.is_shared(atom):
            return None
        made = producer(self.block, atom, *CONVOLUTIONS.values())
        if made is None or not isinstance(made.args[1], Constant) or made.attrs.out_dtype:
            return None
        return _Layer(made, made.args[1].data, bias)


def _folded(layer: _Layer, constant: Constant, *, is_factor: bool) -> Expr | None:
    call, bias, values = layer.convolution, layer.bias, constant.data
    axis = (call.attrs.out_layout or call.attrs.data_layout).index("C") - call.rank
    parts = [values] if bias is None else [values, bias]
    if any(n != 1 and at != axis for x in parts for at, n in enumerate(x.shape, -x.ndim)):
        return None
    with np.errstate(all="ignore"):
        if not is_factor:
            return None if bias is None else call + Constant(np.asarray(bias + values))
        per_filter = [-1 if letter == "O" else 1 for letter in call.attrs.kernel_layout]
        filters = layer.filters * values.reshape(per_filter)
        bias = None if bias is None else np.asarray(bias * values)
    if not np.isfinite(filters).all() or (bias is not None and not np.isfinite(bias).all()):
        return None
    scaled = call.with_children([call.args[0], Constant(filters, call.args[1].span)])
    return scaled if bias is None else scaled + Constant(bias)
