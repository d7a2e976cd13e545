"""Layout choice.

Convolutions run with channels last, on weights packed for the register-tiled schedule. What lies
between them follows suit, so that an image is transposed only on its way in and on its way out.
"""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.compiler.analysis.access import access_of
from relayvm.compiler.layout.blocks import product_by_blocks
from relayvm.compiler.layout.channel_groups import follow_groups, groups_channels
from relayvm.compiler.layout.packing import (
    depthwise_by_dots,
    packed_convolution,
    packed_product,
    product_of_variables,
)
from relayvm.compiler.layout.winograd import winograd_convolution
from relayvm.compiler.passes.simplify import viewed
from relayvm.compiler.passes.weights import Coded
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Constant, Expr, Function
from relayvm.ir.folding import fold
from relayvm.ir.module import IRModule
from relayvm.ir.passes import Pass, compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType
from relayvm.ops import reduction
from relayvm.ops.core import normalize_axes, normalize_axis
from relayvm.ops.core.operator import Primitive
from relayvm.ops.image.resizing import resample
from relayvm.ops.indexing import take
from relayvm.ops.nn import pooling
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.nn.matmul import MATRIX_PRODUCTS, dense, swapped
from relayvm.ops.nn.normalization import standardize
from relayvm.ops.nn.padding import pad
from relayvm.ops.nn.pooling import ADAPTIVE_AVG_POOLS, ADAPTIVE_MAX_POOLS
from relayvm.ops.nn.windows import layout_order, spatial_letters
from relayvm.ops.qnn.conversions import dequantize, is_single, quantize
from relayvm.ops.shape import broadcast_to, concatenate, permutation, reshape, transpose
from relayvm.ops.slices import strided_slice
from relayvm.ops.vm.checks import checks_of
from relayvm.ops.vm.tables import look_up
from relayvm.target import Processor

_POOLS = (*pooling.MAX_POOLS.values(), *pooling.AVG_POOLS.values())
_POOLS += (pooling.global_max_pool2d, pooling.global_avg_pool2d)
_POOLS += (*ADAPTIVE_MAX_POOLS.values(), *ADAPTIVE_AVG_POOLS.values())
_REDUCTIONS = (reduction.sum_, reduction.mean, reduction.max_, reduction.min_)
# A lone filter over fewer channels fills no vector, and is faster in a panel that is nearly empty.
_MIN_VECTOR_CHANNELS = 16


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


class _Layout(Rewriter):
    def __init__(self, processor: Processor, function: Function) -> None:
        super().__init__()
        self._processor = processor
        # Whoever quantised a part of a model wants all of it to stay small.
        self._is_quantised = any(
            isinstance(x, Call) and x.op in (quantize, dequantize) for x in post_order(function)
        )
        self._images: dict[Expr, Expr] = {}  # A channel-first value's channel-last form.
        self._grouped: dict[Expr, Expr] = {}  # The same, for a view that puts channels in groups.

    def rewrite(self, value: Expr) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, Primitive)):
            return value
        if value.op in (*MATRIX_PRODUCTS, *CONVOLUTIONS.values()):
            # Packing rounds sizes up, so the packed forms accept some that the original does not.
            for check in checks_of(value):
                self.block.emit(check)
        if value.op in MATRIX_PRODUCTS:
            return self._matmul(value)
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

    def _weight(self, given: Expr, order: Sequence[int]) -> tuple[Expr, Constant | Coded | None]:
        """A weight with its axes in this order, and what it is stored as if it is constant."""
        if coded := Coded.of(self.block.definition(given)):
            return transpose(given, order), coded.transposed(order)
        weight = transpose(given, order)
        weight = fold(weight) or weight
        return weight, weight if isinstance(weight, Constant) else None

    def _matmul(self, call: Call) -> Expr:
        (data, given), attrs = call.args, call.attrs
        order = list(range(given.rank))
        if call.op is dense or attrs.get("transpose_b"):
            order[-2:] = order[-1], order[-2]
        data = swapped(data) if attrs.get("transpose_a") else data
        if call.shape[-1] in (0, 1):
            return call
        weight, stored = self._weight(given, order)
        if stored is None or weight.rank > 2:
            return product_of_variables(data, weight, attrs.out_dtype, self._processor) or call
        if isinstance(stored, Coded):
            if stored.has_blocks_across_rows:
                return call
            rows, is_float32 = self.block.definition(data), call.dtype == "float32"
            if is_float32 and (result := product_by_blocks(rows, stored, self._processor)):
                return result
        return packed_product(data, weight, call.attrs.out_dtype, self._processor)

    def _convolution(self, call: Call) -> Expr:
        attrs, letters = call.attrs, spatial_letters(call.rank - 2)
        last, out_layout = f"N{letters}C", attrs.out_layout or attrs.data_layout
        data = transpose(call.args[0], layout_order(attrs.data_layout, last))
        order = layout_order(attrs.kernel_layout, f"{letters}IO")
        weight, stored = self._weight(call.args[1], order)
        outputs = weight.shape[-1]
        if not isinstance(outputs, int) or outputs == 0:
            return call
        is_thin = outputs == 1 and sizes.prove(data.shape[-1] < _MIN_VECTOR_CHANNELS)
        if outputs == attrs.groups and not is_thin:
            # With one filter to a group, as when depthwise, there is no panel to fill.
            layouts = {"data_layout": last, "kernel_layout": f"{letters}IO", "out_layout": ""}
            plain = Call(call.op, [data, weight], {**attrs, **layouts})
            result = depthwise_by_dots(data, weight, attrs, self._processor) or plain
        else:
            size = tuple(call.shape[out_layout.index(letter)] for letter in letters)
            fast = stored and winograd_convolution(
                data, stored, attrs, size, self._processor, keeps_size=self._is_quantised
            )
            result = fast or packed_convolution(data, weight, attrs, self._processor)
        return self._restore(result, layout_order(last, out_layout))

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
            if attrs["block_size"] or not all(x.rank < 2 or is_single(x) for x in call.args[1:]):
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
