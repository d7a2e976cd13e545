"""Layout choice.

Convolutions run with channels last, on weights packed for the register-tiled schedule. What lies
between them follows suit, so that an image is transposed only on its way in and on its way out.
"""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.compiler.analysis.access import access_of
from relayvm.compiler.layout.channel_groups import follow_groups, groups_channels
from relayvm.compiler.layout.products import ProductChooser
from relayvm.compiler.passes.simplify import viewed
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Expr, Function
from relayvm.ir.module import IRModule
from relayvm.ir.passes import Pass, compiler_pass
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType
from relayvm.ops import reduction
from relayvm.ops.core import normalize_axes, normalize_axis
from relayvm.ops.core.operator import Primitive
from relayvm.ops.image.resizing import resample
from relayvm.ops.indexing import take
from relayvm.ops.nn import pooling
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.nn.matmul import MATRIX_PRODUCTS
from relayvm.ops.nn.normalization import standardize
from relayvm.ops.nn.padding import pad
from relayvm.ops.nn.pooling import ADAPTIVE_AVG_POOLS, ADAPTIVE_MAX_POOLS
from relayvm.ops.nn.windows import layout_order, spatial_letters
from relayvm.ops.qnn.conversions import dequantize, is_single, quantize
from relayvm.ops.shape import broadcast_to, concatenate, permutation, reshape, transpose
from relayvm.ops.slices import strided_slice
from relayvm.ops.vm.checks import checks_of
from relayvm.ops.vm.shortcuts import roundable
from relayvm.ops.vm.tables import look_up
from relayvm.target import Processor

_POOLS = (*pooling.MAX_POOLS.values(), *pooling.AVG_POOLS.values())
_POOLS += (pooling.global_max_pool2d, pooling.global_avg_pool2d)
_POOLS += (*ADAPTIVE_MAX_POOLS.values(), *ADAPTIVE_AVG_POOLS.values())
_REDUCTIONS = (reduction.sum_, reduction.mean, reduction.max_, reduction.min_)
_MIN_FILTERS_PER_TAP, _MAX_TAPS_FIRST = 4, 9


def choose_layouts(processor: Processor) -> Pass:
    @compiler_pass("AlterOpLayout", opt_level=3)
    def run(module: IRModule) -> IRModule:
        return module.map_functions(
            lambda function: _Layout(processor, function).function(function)
        )

    return run


def _to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def _takes_slices(call: Call) -> bool:
    """Whether a `take` only picks positions on one axis, as resizing does."""
    return call.attrs.axis is not None and call.attrs.batch_dims == 0 and call.args[1].rank == 1


class _Layout(ProductChooser):
    def __init__(self, processor: Processor, function: Function) -> None:
        super().__init__(processor, function)
        calls = (x.op for x in post_order(function) if isinstance(x, Call))
        self._has_one_convolution = sum(op in CONVOLUTIONS.values() for op in calls) == 1
        self._images: dict[Expr, Expr] = {}  # A channel-first value's channel-last form.
        self._grouped: dict[Expr, Expr] = {}  # The same, for a view that puts channels in groups.

    def rewrite(self, value: Expr) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, Primitive)):
            return value
        if value.op is roundable:
            return value
        if value.op in (*MATRIX_PRODUCTS, *CONVOLUTIONS.values()):
            # Packing rounds sizes up, so the packed forms accept some that the original does not.
            for check in checks_of(value):
                self.block.emit(check)
        if value.op in MATRIX_PRODUCTS:
            return self.matmul(value)
        if value.op in CONVOLUTIONS.values():
            return self._convolution(value)
        operands = flatten(value.args)
        if value.op is transpose and value.rank > 2 and operands[0] not in self._images:
            order = permutation(value.attrs.axes, value.rank)
            if order[1] == value.rank - 1:
                moved = transpose(operands[0], [order[axis] for axis in _to_last(value.rank)])
                return self._restore(moved, _to_first(value.rank))
        source = viewed(value)
        if source is not None and (image := self._images.get(source, self._grouped.get(source))):
            return self._view(value, image)
        image = self._grouped.get(operands[0]) if operands else None
        if image and (changed := follow_groups(value, image)):
            whole = self._restore(changed, _to_first(image.rank))
            return self._view(reshape(whole, value.shape, allowzero=True), self._images[whole])
        if isinstance(value.checked_type, TensorType) and any(x in self._images for x in operands):
            return self._follow(value, value.op) or value
        return value

    def _view(self, view: Expr, image: Expr) -> Expr:
        """`view` has the elements of the channel-first form of `image`, in order."""
        if view.rank > 2 and view.shape[:2] == (image.shape[0], image.shape[-1]):
            shape = [view.shape[axis] for axis in _to_last(view.rank)]
            return self._restore(reshape(image, shape, allowzero=True), _to_first(view.rank))
        if not groups_channels(view, image):
            return view
        self._grouped[result := self.block.emit(view)] = image
        return result

    def _convolution(self, call: Call) -> Expr:
        if self._stays_channel_first(call) or (result := self.convolution(call)) is None:
            return call
        last = f"N{spatial_letters(call.rank - 2)}C"
        wanted = call.attrs.out_layout or call.attrs.data_layout
        return self._restore(result, layout_order(last, wanted))

    def _stays_channel_first(self, call: Call) -> bool:
        """Whether it is a lone bank of short filters, for which transposing would be most work."""
        attrs, weight = call.attrs, call.args[1]
        is_first = (attrs.out_layout or attrs.data_layout).startswith("NC")
        outputs = weight.shape[attrs.kernel_layout.index("O")]
        is_short = sizes.prove(
            _MIN_FILTERS_PER_TAP * sizes.product(weight.shape) <= outputs * outputs
        )
        is_dense = attrs.groups == 1 and call.dtype == "float32"
        is_depthwise = attrs.groups == outputs == call.args[0].shape[1] and call.dtype == "float32"
        is_small = sizes.prove(sizes.product(weight.shape) <= _MAX_TAPS_FIRST * outputs)
        suits = (is_dense and is_short) or (is_depthwise and (is_small or call.rank == 3))
        return self._has_one_convolution and is_first and bool(suits)

    def _restore(self, channel_last: Expr, order: Sequence[int]) -> Expr:
        """The value in the layout that the program asked for. Unused, it is dropped."""
        image = self.block.emit(channel_last)
        result = self.block.emit(transpose(image, order))
        if list(order) == _to_first(image.rank):
            self._images[result] = image
        return result

    def _last(self, operand: Expr, rank: int) -> Expr:
        if operand.rank == 0:
            return operand
        widened = reshape(operand, (*[1] * (rank - operand.rank), *operand.shape), allowzero=True)
        return transpose(widened, _to_last(rank))

    def _follow(self, call: Call, op: Primitive) -> Expr | None:
        """The call on channel-last operands, for the operators that can run so."""
        attrs, rank = dict(call.attrs), max(x.rank for x in flatten(call.args))
        place = _to_first(rank)  # Where each channel-first axis now is.
        if not any(x in self._images and x.rank == rank for x in flatten(call.args)):
            return None
        if op in _POOLS and attrs["layout"].startswith("NC") and not attrs["out_layout"]:
            attrs["layout"] = f"N{attrs['layout'][2:]}C"
        elif op is pad:
            attrs["pad_width"] = [attrs["pad_width"][axis] for axis in _to_last(rank)]
        elif op is concatenate:
            attrs["axis"] = place[normalize_axis(attrs["axis"], rank)]
        elif op is standardize:
            attrs["axes"] = [place[axis] for axis in normalize_axes(attrs["axes"], rank)]
        elif op is broadcast_to and call.rank == rank:
            attrs["shape"] = [call.shape[axis] for axis in _to_last(rank)]
        elif op is resample or (op is take and _takes_slices(call)):
            attrs["axis"] = place[normalize_axis(attrs["axis"], rank)]
            return self._restore(op(self._last(call.args[0], rank), *call.args[1:], **attrs), place)
        elif op in (quantize, dequantize):
            are_vectors = all(x.rank < 2 or is_single(x) for x in call.args[1:])
            if attrs["block_size"] or not are_vectors or call.rank != rank:
                return None
            is_whole = all(map(is_single, call.args[1:]))
            attrs["axis"] = -1 if is_whole else place[normalize_axis(attrs["axis"], rank)]
            return self._restore(op(self._last(call.args[0], rank), *call.args[1:], **attrs), place)
        elif op is look_up:
            return self._restore(op(self._last(call.args[0], rank), call.args[1]), place)
        elif op is strided_slice:
            axes = range(rank) if attrs["axes"] is None else normalize_axes(attrs["axes"], rank)
            attrs["axes"] = [place[axis] for axis in axes]
        elif op in _REDUCTIONS:
            axes = reduction.reduced_axes(attrs["axis"], attrs["exclude"], rank)
            if not axes:
                return None
            if len(axes) == rank and not attrs["keepdims"]:
                return op(self._last(call.args[0], rank))  # With no view after it, it can fuse.
            reduced = op(self._last(call.args[0], rank), [place[a] for a in axes], keepdims=True)
            return reshape(self._restore(reduced, place), call.shape, allowzero=True)
        elif not access_of(call).is_elementwise:
            return None
        args = [
            [self._last(x, rank) for x in arg.children()]
            if op is concatenate
            else self._last(arg, rank)
            for arg in call.args
        ]
        return self._restore(op(*args, **attrs), place)
