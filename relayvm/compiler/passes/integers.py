"""Running a quantised model in integers, by moving each `qnn.dequantize` towards the next quantise.

    product(dequantize(a), dequantize(w))   ->  dequantize(product(a, w)), with an exact int32 sum
    dequantize(sum) + dequantize(bias)      ->  dequantize(sum + bias)
    move or max_pool(dequantize(a))         ->  dequantize(move or max_pool(a))
    quantize(dequantize(a))                 ->  a, or one multiplication if the scales differ

What remains between the two is elementwise or a pool, and fusion keeps its floats in registers.
Every rounding that the model states still happens.
"""

from __future__ import annotations

import math

import numpy as np

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.access import access_of
from relayvm.compiler.passes.cleanup import Folder, swept
from relayvm.compiler.passes.simplify import producer
from relayvm.compiler.passes.uses import SharedValues, output_axis, where_used
from relayvm.compiler.passes.weights import with_same_moves
from relayvm.ir.blocks import BlockBuilder, flatten
from relayvm.ir.expr import Call, Constant, Expr, Function, If, Tuple, const
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ops.core.operator import Primitive
from relayvm.ops.core.shapes import Array, replaced
from relayvm.ops.creation import from_sizes
from relayvm.ops.elementwise import add, clip, relu
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.nn.matmul import MATRIX_PRODUCTS, swapped
from relayvm.ops.nn.pooling import MAX_POOLS, pool_windows
from relayvm.ops.nn.windows import Window, spatial_letters
from relayvm.ops.qnn.conversions import WHOLE, dequantize, is_single, quantize, spread_parameter
from relayvm.ops.qnn.products import BYTES, centred_convolution, centred_matmul, flip_sign, is_zero
from relayvm.ops.shape import concatenate

# A sum and its bias each get half of int32's range. A product that could pass that stays in floats.
_MAX_SUM = 2**30
_MIN_SCALE, _MAX_SCALE = 2.0**-60, 2.0**60  # Products and ratios of two such are normal numbers.


@compiler_pass("FakeQuantizationToInteger", opt_level=2)
def run_in_integers(module: IRModule) -> IRModule:
    """Turn the operators between dequantising and quantising into operators on the integers."""
    return swept(where_used(module, [dequantize], _Integers), module)


def _value(operand: Expr) -> float | None:
    if isinstance(operand, Constant) and operand.data.size == 1:
        return float(operand.data.astype(float).item())
    return None


def _is_ordinary(scale: Expr) -> bool:
    if not isinstance(scale, Constant) or scale.dtype == "float64":
        return False
    values = scale.data.astype(float)
    return bool(((values >= _MIN_SCALE) & (values <= _MAX_SCALE)).all())


def _grid(conversion: Call, dtype: str) -> tuple[float, float, str] | None:
    """The scale, zero point and dtype of a quantise or dequantise, if they are single and sound."""
    _, scale, zero = conversion.args
    step, origin = _value(scale), _value(zero)
    if step is None or origin is None or dtype not in WHOLE or dtypes.bits(dtype) > 16:
        return None
    low, high = dtypes.limits(dtype)
    is_sound = zero.dtype in WHOLE and low <= origin <= high and _is_ordinary(scale)
    return (step, origin, dtype) if is_sound else None


def _factors(scale: Expr) -> Array:
    assert isinstance(scale, Constant)
    return scale.data.astype("float32").reshape(() if is_single(scale) else scale.data.shape)


class _Integers(SharedValues, Folder):
    keeps_small_weights = True

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._unsigned: dict[Expr, Expr] = {}  # For an int8 activation, the uint8 128 above it.
        self._sums: dict[Expr, bool] = {}  # The products made here, and whether they have a bias.

    def simplify(self, value: Expr) -> Expr:
        if (folded := super().simplify(value)) is not value:
            return folded
        if not (isinstance(value, Call) and isinstance(value.op, Primitive)):
            return value
        if value.op is quantize:
            return self._quantized(value) or value
        if value.op is dequantize:
            return self._from_unsigned(value) or value
        if not any(map(self._source, flatten(value.args))):
            return value
        if value.op in (*MATRIX_PRODUCTS, *CONVOLUTIONS.values()):
            product = self._product(value)
            return self._instead_of(value, product) if product else value
        if value.op is add:
            return self._biased(*value.args) or self._biased(*value.args[::-1]) or value
        return self._moved(value) or value

    def _source(self, atom: Expr) -> Call | None:
        """The plain dequantise that made `atom`."""
        made = producer(self.block, atom, dequantize)
        if made is None or made.dtype != "float32" or made.args[2].dtype not in WHOLE:
            return None
        return None if made.attrs.block_size or made.attrs.levels else made

    def _grid_of(self, atom: Expr) -> tuple[float, float, str] | None:
        source = self._source(atom)
        return _grid(source, source.args[0].dtype) if source else None

    # Products

    def _product(self, call: Call) -> Expr | None:
        left, right = map(self._source, call.args)
        if not (left and right and self._grid_of(call.args[0])) or call.dtype != "float32":
            return None
        weight, scale, zero = right.args
        if not ({left.args[0].dtype, weight.dtype} <= set(BYTES) and _is_ordinary(scale)):
            return None
        axis = output_axis(call)
        is_by_output = right.attrs.axis % weight.rank == axis
        if not all(is_single(x) or (x.rank == 1 and is_by_output) for x in (scale, zero)):
            return None
        if not isinstance(zero, Constant):
            return None
        others = replaced(weight.shape, axis)
        depth = others[-1] if call.op in MATRIX_PRODUCTS else sizes.product(others)
        distances = np.subtract.outer(dtypes.limits(weight.dtype), zero.data.astype(int))
        farthest = int(abs(distances).max(initial=1))
        fits = sizes.less(255 * farthest * depth, _MAX_SUM)
        if fits == 1 or (isinstance(weight, Constant) and _sums_fit(weight, zero, axis)):
            return self._in_integers(call, left, right)
        if fits == 0:
            return None
        with self.scope():
            exact = self.block.finish(self._in_integers(call, left, right))
        # Built apart, the floats are not seen here again. Only a run that needs them makes them.
        floats = BlockBuilder(self.block).finish(call.with_children([left, right]))
        return If(from_sizes([fits], (), "bool"), exact, floats)

    def _in_integers(self, call: Call, left: Call, right: Call) -> Expr:
        (data, data_scale, data_zero), (weight, scale, zero) = left.args, right.args
        data_zero, attrs = self.block.emit(in_shape(data_zero, ())), call.attrs
        if call.op in MATRIX_PRODUCTS:
            data = swapped(data) if attrs.get("transpose_a") else data
            matrix = weight if output_axis(call) == weight.rank - 1 else swapped(weight)
            zeros = in_shape(zero, () if is_single(zero) else zero.shape)
            total = centred_matmul(data, data_zero, self.block.emit(matrix), self.block.emit(zeros))
            channels = -1
        else:
            assert isinstance(call.op, Primitive)
            settings = {**attrs, "out_dtype": "int32"}
            total = centred_convolution(call.op, data, data_zero, weight, zero, settings)
            channels = (attrs.out_layout or attrs.data_layout).index("C")
        self._sums[total := self.block.emit(total)] = False
        both = Constant(np.asarray(_factors(data_scale) * _factors(scale)))
        return dequantize(total, both, const(0), channels)

    def _biased(self, product: Expr, bias: Expr) -> Expr | None:
        left, right = self._source(product), self._source(bias)
        if not (left and right) or self._sums.get(left.args[0], True):
            return None
        codes, scale, zero = right.args
        if not (isinstance(codes, Constant) and isinstance(scale, Constant) and is_zero(zero)):
            return None
        if codes.dtype != "int32" or abs(codes.data.astype(float)).max(initial=0) >= _MAX_SUM:
            return None
        own = _factors(left.args[1])
        later_axes = left.rank - 1 - left.attrs.axis % left.rank
        given = spread_parameter(_factors(scale), codes.data, right.attrs.axis, 0)
        wanted = own.reshape(-1, *[1] * later_axes)
        # A quantiser makes the bias's scale by the same product, perhaps rounded differently.
        if (product + bias).shape != product.shape or not np.allclose(given, wanted, 2.0**-22, 0):
            return None
        self._sums[total := self.block.emit(left.args[0] + codes)] = True
        return left.with_children([total, *left.args[1:]])

    # Moves

    def _moved(self, call: Call) -> Expr | None:
        if not (access_of(call).only_moves or _always_meets_data(call)):
            return None
        floats = [x for x in flatten(call.args) if x.dtype == call.dtype and _value(x) != 0]
        grids = set(map(self._grid_of, floats))
        if len(grids) != 1 or (grid := grids.pop()) is None:
            return None
        sources = {x: source for x in floats if (source := self._source(x))}
        if any(isinstance(source.args[0], Constant) for source in sources.values()):
            return None  # A table is decoded where it is read.
        _, origin, dtype = grid

        def codes(x: Expr) -> Expr:
            if isinstance(x, Tuple):
                return Tuple(list(map(codes, x.fields)))
            if x.dtype != call.dtype:
                return x
            return sources[x].args[0] if x in sources else in_shape(const(origin, dtype), x.shape)

        moved = with_same_moves(call, list(map(codes, call.args)), dtype)
        first = next(iter(sources.values()))
        return moved and first.with_children([moved, *first.args[1:]])

    # Quantising

    def _from_unsigned(self, call: Call) -> Expr | None:
        unsigned, grid = self._unsigned.get(call.args[0]), _grid(call, "int8")
        if unsigned is None or grid is None:
            return None
        return call.with_children([unsigned, call.args[1], const(grid[1] + 128, "uint8")])

    def _quantized(self, call: Call) -> Expr | None:
        data, scale, zero = call.args
        if (grid := _grid(call, call.dtype)) is None or data.dtype != "float32":
            return None
        step, origin, dtype = grid
        if dtype == "int8":
            # Dot products want one kind of byte, and here the change costs nothing.
            operands = [data, scale, const(origin + 128, "uint8")]
            unsigned = self.block.emit(
                Call(quantize, operands, {**call.attrs, "out_dtype": "uint8"})
            )
            self._unsigned[signed := self.block.emit(flip_sign(unsigned))] = unsigned
            return signed
        if self._grid_of(data) == grid and (source := self._source(data)):
            return source.args[0]
        made = self.block.definition(data)
        if isinstance(made, Call) and not self.is_shared(data):
            if _is_implied(made, step, origin, dtype):
                return call.with_children([made.args[0], scale, zero])
            if made.op is concatenate:
                parts = [call.with_children([x, scale, zero]) for x in made.args[0].children()]
                return made.with_children([Tuple(parts)])
        steps = None if step == 1 else self._in_steps(data, np.float32(step), is_sum=False)
        return steps and call.with_children([steps, const(1.0), zero])

    def _in_steps(self, real: Expr, step: np.float32, *, is_sum: bool) -> Expr | None:
        """`real / step`, if the division can join the scales of the terms that make up `real`."""
        if isinstance(real, Constant) and is_sum:
            with np.errstate(all="ignore"):
                steps = np.asarray(real.data / step)
            return Constant(steps) if np.isfinite(steps).all() else None
        if (source := self._source(real)) and _is_ordinary(source.args[1]):
            codes, scale, zero = source.args
            ratio = Constant(np.asarray(_factors(scale) / step))
            stays_finite = codes.dtype in WHOLE and _is_ordinary(ratio)
            is_wanted = stays_finite and (is_sum or codes in self._sums)
            return source.with_children([codes, ratio, zero]) if is_wanted else None
        made = None if self.is_shared(real) else producer(self.block, real, add, relu)
        if made is None:
            return None
        terms = [self._in_steps(x, step, is_sum=is_sum or made.op is add) for x in made.args]
        found = [term for term in terms if term is not None]
        return made.with_children(found) if len(found) == len(terms) else None


def _sums_fit(weight: Constant, zero: Constant, axis: int) -> bool:
    zeros = spread_parameter(zero.data.astype(int), weight.data, axis, 0)
    steps = np.moveaxis(abs(weight.data - zeros), axis, 0)
    return bool(255 * steps.sum(tuple(range(1, steps.ndim))).max(initial=0) < _MAX_SUM)


def _always_meets_data(call: Call) -> bool:
    """Whether it is a max pool with no window that lies wholly in the padding."""
    if call.op not in MAX_POOLS.values():
        return False
    attrs = call.attrs

    def meets_data(w: Window, letter: str) -> bool:
        length = call.args[0].shape[attrs.layout.index(letter)]
        misses_an_empty_axis = w.places((w.stride - 1) * attrs.ceil_mode) < 1
        return (w.before, w.after) == (0, 0) or bool(
            w.dilation == 1
            and sizes.prove(sizes.maximum(w.before, w.after) < w.size)
            and (sizes.prove(length > 0) or sizes.prove(misses_an_empty_axis))
        )

    windows = pool_windows(call.rank - 2, attrs)
    return all(map(meets_data, windows, spatial_letters(len(windows))))


def _is_implied(bounding: Call, step: float, origin: float, dtype: str) -> bool:
    """Whether quantising saturates wherever a `relu` or a `clip` before it would."""
    if bounding.op not in (relu, clip):
        return False
    attrs = bounding.attrs
    bounds = (0, math.inf) if bounding.op is relu else (attrs.a_min, attrs.a_max)
    low, high = (float(np.float32(bound)) / step + origin for bound in bounds)
    least, greatest = dtypes.limits(dtype)
    return low < least + 0.25 and high > greatest - 0.25
