# Generated from the definitions by `python -m tools.operator_page`.

from collections.abc import Sequence
from relayvm.compat.builders import TupleWrapper
from relayvm.compat.operators import Operand, Shape
from relayvm.ir.expr import Expr
from relayvm.ops.reduction import Axes
from relayvm.sizes import Size
from relayvm.target import Device
from typing import Any
from relayvm.compat.operators import arange as arange
from relayvm.compat.operators import gather as gather
from relayvm.compat.operators import logsumexp as logsumexp
from relayvm.compat.operators import matrix_set_diag as matrix_set_diag
from relayvm.compat.operators import mean_std as mean_std
from relayvm.compat.operators import mean_variance as mean_variance
from relayvm.compat.operators import reverse_reshape as reverse_reshape
from relayvm.compat.operators import sparse_fill_empty_rows as sparse_fill_empty_rows
from relayvm.compat.operators import sparse_to_dense as sparse_to_dense
from relayvm.compat.operators import std as std
from relayvm.compat.operators import stft as stft
from relayvm.compat.operators import strided_set as strided_set
from relayvm.compat.operators import trilu as trilu
from relayvm.compat.operators import unique as unique
from relayvm.compat.operators import variance as variance

def abs(data: Operand) -> Expr: ...
def acos(data: Operand) -> Expr: ...
def acosh(data: Operand) -> Expr: ...
def add(lhs: Operand, rhs: Operand) -> Expr: ...
def adv_index(inputs: Sequence[Expr] | Expr) -> Expr:
    """NumPy's `data[a, b, ...]`, given a tuple of the data and its integer indices."""
def all(data: Operand, axis: Axes = None, keepdims: bool = False,
        exclude: bool = False) -> Expr: ...
def any(data: Operand, axis: Axes = None, keepdims: bool = False,
        exclude: bool = False) -> Expr: ...
def argmax(data: Operand, axis: Axes = None, keepdims: bool = False, exclude: bool = False,
        select_last_index: bool = False, dtype: str = "int32") -> Expr:
    """The row-major position of the extreme within those axes. A NaN beats every number."""
def argmin(data: Operand, axis: Axes = None, keepdims: bool = False, exclude: bool = False,
        select_last_index: bool = False, dtype: str = "int32") -> Expr:
    """The row-major position of the extreme within those axes. A NaN beats every number."""
def argsort(data: Operand, axis: int = -1, is_ascend: bool = True, dtype: str = "int32") -> Expr:
    """The indices that sort `data` along an axis. Equal elements keep their order."""
def argwhere(condition: Operand, dtype: str = "int32") -> Expr:
    """The indices of the elements that are not zero, one to a row."""
def asin(data: Operand) -> Expr: ...
def asinh(data: Operand) -> Expr: ...
def atan(data: Operand) -> Expr: ...
def atan2(y: Operand, x: Operand) -> Expr:
    """The angle of the point (x, y), from -pi to pi."""
def atanh(data: Operand) -> Expr: ...
def bitwise_and(lhs: Operand, rhs: Operand) -> Expr: ...
def bitwise_not(data: Operand) -> Expr: ...
def bitwise_or(lhs: Operand, rhs: Operand) -> Expr: ...
def bitwise_xor(lhs: Operand, rhs: Operand) -> Expr: ...
def broadcast_to(data: Operand, shape: Shape) -> Expr:
    """`data`, repeated along new axes and those of size 1."""
def broadcast_to_like(data: Operand, broadcast_type: Operand) -> Expr:
    """`data`, broadcast to the shape of another tensor."""
def cast(data: Operand, dtype: str) -> Expr:
    """`data` as another dtype. A float saturates as an integer, and NaN becomes 0."""
def cast_like(data: Operand, dtype_like: Operand) -> Expr:
    """`data` in the dtype of `dtype_like`."""
def ceil(data: Operand) -> Expr: ...
def clip(a: Operand, a_min: float, a_max: float) -> Expr:
    """`a`, held between two bounds."""
def collapse_sum(data: Operand, shape: Shape) -> Expr:
    """`data`, summed down to a shape that broadcasts to it."""
def collapse_sum_like(data: Operand, collapse_type: Operand) -> Expr:
    """`data`, summed down to the shape of another tensor that broadcasts to it."""
def collapse_sum_to(data: Operand, shape: Operand) -> Expr:
    """`collapse_sum`, with a tensor in place of the attribute."""
def concatenate(data: Sequence[Expr] | Expr, axis: int = 0) -> Expr:
    """The tensors joined along an axis."""
def contrib_reverse_reshape(data: Operand, newshape: Shape, allowzero: bool = False) -> Expr:
    """`reshape`, with its codes applied from the last axis to the first."""
def copy(data: Operand) -> Expr: ...
def copysign(lhs: Operand, rhs: Operand) -> Expr:
    """The magnitude of `lhs` with the sign of `rhs`."""
def cos(data: Operand) -> Expr: ...
def cosh(data: Operand) -> Expr: ...
def cumprod(data: Operand, axis: int | None = None, dtype: str | None = None,
        exclusive: bool | None = None) -> Expr:
    """The running product, with the attributes of `cumsum`."""
def cumsum(data: Operand, axis: int | None = None, dtype: str | None = None,
        exclusive: bool | None = None) -> Expr:
    """The running sum in `dtype` along an axis, or along all of the elements if there is none."""
def det(data: Operand) -> Expr:
    """The determinant of each matrix, by elimination with partial pivoting in float64."""
def device_copy(data: Operand, src_virtual_device: Device | str,
        dst_virtual_device: Device | str) -> Expr:
    """`data`, which is computed on one device, for operators on another."""
def dft(re_data: Operand, im_data: Operand, inverse: bool = False) -> Any:
    """The Fourier transform along the last axis, as real and imaginary parts. The inverse divides
    by the length."""
def diagonal(data: Operand, axis1: int = 0, axis2: int = 1) -> Expr:
    """The elements whose positions on two axes of equal size agree, along a new last axis."""
def divide(lhs: Operand, rhs: Operand) -> Expr:
    """The quotient. Integers stay integers, and round toward zero."""
def einsum(data: Sequence[Expr] | Expr, equation: str) -> Expr:
    """NumPy's `einsum`. The operands are multiplied two at a time, as matrices."""
def equal(lhs: Operand, rhs: Operand) -> Expr: ...
def erf(data: Operand) -> Expr: ...
def erfc(data: Operand) -> Expr:
    """`1 - erf(data)`, with its precision kept where that is tiny."""
def exp(data: Operand) -> Expr: ...
def expand_dims(data: Operand, axis: Expr | int, num_newaxis: int = 1) -> Expr:
    """`data` with new axes of size 1."""
def expm1(data: Operand) -> Expr: ...
def fft(re_data: Operand, im_data: Operand, inverse: bool = False) -> TupleWrapper:
    """`dft` for a length that has no prime factor above 5."""
def fixed_point_multiply(data: Operand, multiplier: int, shift: int) -> Expr:
    """`data * multiplier * 2**(shift - 31)`, rounded to the nearest integer, with halves up."""
def floor(data: Operand) -> Expr: ...
def floor_divide(lhs: Operand, rhs: Operand) -> Expr: ...
def floor_mod(lhs: Operand, rhs: Operand) -> Expr:
    """The remainder that has the sign of `rhs`, as in Python."""
def from_sizes(values: Sequence[Size], shape: Shape = (), dtype: str = "int64") -> Expr:
    """A short tensor whose elements are sizes."""
def full(fill_value: Operand, shape: Shape = (), dtype: str = "") -> Expr:
    """A tensor with one value throughout."""
def full_like(data: Operand, fill_value: Operand) -> Expr:
    """A tensor of `data`'s type with one value throughout."""
def gather_nd(data: Operand, indices: Operand, batch_dims: int = 0,
        index_rank: int | None = None) -> Expr:
    """The slices of `data` at the coordinates that run along the first axis of `indices`. A
    negative coordinate counts from the end, and one that is out of range fails the run."""
def greater(lhs: Operand, rhs: Operand) -> Expr: ...
def greater_equal(lhs: Operand, rhs: Operand) -> Expr: ...
def group_rows(rows: Operand, sorted: bool = True, dtype: str = "int32") -> TupleWrapper:
    """Numbers the distinct rows of a matrix, in sorted order or else as they first appear. It gives
    each group's first row, each row's group, the number of groups, and each group's size. The first
    and last are padded with 0 to the number of rows. All NaNs are equal."""
def implicit_cast(data: Operand, dtype: str) -> Expr:
    """Changes the stated dtype between float32 and half precision. Unlike `cast`, it never rounds.
    Importers use it where one foreign operator takes several steps."""
def invert_permutation(data: Operand) -> Expr:
    """The vector that holds `i` at position `data[i]`."""
def iota(length: Size, dtype: str = "int64") -> Expr:
    """0, 1, 2 and so on."""
def isfinite(data: Operand) -> Expr: ...
def isinf(data: Operand) -> Expr: ...
def isnan(data: Operand) -> Expr: ...
def layout_transform(data: Operand, src_layout: str, dst_layout: str) -> Expr:
    """`data` in another layout. In "NCHW8c", `8c` is a block of 8 from axis C, padded with 0."""
def left_shift(lhs: Operand, rhs: Operand) -> Expr: ...
def less(lhs: Operand, rhs: Operand) -> Expr: ...
def less_equal(lhs: Operand, rhs: Operand) -> Expr: ...
def lgamma(data: Operand) -> Expr:
    """The logarithm of the magnitude of the gamma function."""
def log(data: Operand) -> Expr: ...
def log10(data: Operand) -> Expr: ...
def log1p(data: Operand) -> Expr: ...
def log2(data: Operand) -> Expr: ...
def logcumsumexp(data: Operand, axis: int | None = None, exclusive: bool = False) -> Expr:
    """`log(cumsum(exp(data)))`, without overflow."""
def logical_and(lhs: Operand, rhs: Operand) -> Expr: ...
def logical_not(data: Operand) -> Expr: ...
def logical_or(lhs: Operand, rhs: Operand) -> Expr: ...
def logical_xor(lhs: Operand, rhs: Operand) -> Expr: ...
def max(data: Operand, axis: Axes = None, keepdims: bool = False,
        exclude: bool = False) -> Expr: ...
def maximum(lhs: Operand, rhs: Operand) -> Expr: ...
def mean(data: Operand, axis: Axes = None, keepdims: bool = False,
        exclude: bool = False) -> Expr: ...
def meshgrid(data: Sequence[Expr] | Expr, indexing: str = "ij") -> TupleWrapper:
    """Each vector, spread along its own axis of one grid. Indexing "xy" swaps the first two."""
def min(data: Operand, axis: Axes = None, keepdims: bool = False,
        exclude: bool = False) -> Expr: ...
def minimum(lhs: Operand, rhs: Operand) -> Expr: ...
def mod(lhs: Operand, rhs: Operand) -> Expr:
    """The remainder that has the sign of `lhs`, as in C."""
def multiply(lhs: Operand, rhs: Operand) -> Expr: ...
def narrow(data: Operand, axis: int, start: Size, length: Size) -> Expr:
    """`length` slices along an axis from `start` on, all of which must exist."""
def ndarray_size(data: Operand, dtype: str = "int32") -> Expr:
    """The number of elements in `data`."""
def negative(data: Operand) -> Expr: ...
def non_negative(indices: Operand) -> Expr:
    """`indices` as they are. A negative one fails the run."""
def not_equal(lhs: Operand, rhs: Operand) -> Expr: ...
def on_device(body: Operand, virtual_device: Device | str) -> Expr:
    """`body`, computed on that device, with all operators that it is connected to up to a mark."""
def one_hot(indices: Operand, on_value: Operand, off_value: Operand, depth: Expr | Size,
        axis: int = -1, dtype: str = "") -> Expr:
    """A new axis that has `on_value` at each index. An index out of range turns nothing on."""
def ones(shape: Shape, dtype: str) -> Expr:
    """A tensor of ones."""
def ones_like(data: Operand) -> Expr: ...
def power(lhs: Operand, rhs: Operand) -> Expr: ...
def prod(data: Operand, axis: Axes = None, keepdims: bool = False,
        exclude: bool = False) -> Expr: ...
def ravel_rows(indices: Operand, shape: Shape, count: Size) -> Expr:
    """The row-major position of each row of coordinates in `shape`, which must hold `count`."""
def reinterpret(data: Operand, dtype: str) -> Expr:
    """The same bits as another dtype of the same width."""
def repeat(data: Operand, repeats: Size, axis: int | None) -> Expr:
    """`data` with each element repeated along an axis. With no axis, it is flattened first."""
def reshape(data: Operand, newshape: Shape, allowzero: bool = False) -> Expr:
    """The same elements in another shape. 0 copies a size, -1 is whatever is left, -2 copies all
    remaining sizes, -3 merges the next two, and -4 splits one into the two entries that follow. A
    symbolic entry is always a plain size."""
def reshape_like(data: Operand, shape_like: Operand, lhs_begin: int = 0, lhs_end: int | None = None,
        rhs_begin: int = 0, rhs_end: int | None = None) -> Expr:
    """`data` reshaped, with a range of its sizes replaced by a range of `shape_like`'s."""
def reverse(data: Operand, axis: int) -> Expr:
    """`data` in the opposite order along an axis."""
def reverse_sequence(data: Operand, seq_lengths: Operand, seq_axis: int = 1,
        batch_axis: int = 0) -> Expr:
    """`data` with the first elements of each sequence reversed. The lengths are clamped."""
def right_shift(lhs: Operand, rhs: Operand) -> Expr: ...
def round(data: Operand) -> Expr:
    """The nearest whole number. Halves go away from zero."""
def round_even(data: Operand) -> Expr:
    """The nearest whole number. Halves go to the even one."""
def rsqrt(data: Operand) -> Expr:
    """`1 / sqrt(data)`."""
def running_max(data: Operand, axis: int) -> Expr:
    """The greatest element so far along an axis. From a NaN on, it is NaN."""
def running_min(data: Operand, axis: int) -> Expr:
    """The least element so far along an axis. From a NaN on, it is NaN."""
def scatter_elements(data: Operand, indices: Operand, updates: Operand, axis: int = 0,
        reduction: str = "update") -> Expr:
    """`data` with each update at its own position, except on `axis`, where its index says.
    `reduction` is "update", "add", "mul", "min", "max", or "mean", which averages each update with
    what it finds. A negative index counts from the end, and one out of range fails the run."""
def scatter_nd(data: Operand, indices: Operand, updates: Operand, mode: str = "update") -> Expr:
    """`data` with slices written at the coordinates that run along the first axis of `indices`.
    `mode` is "update", "add", "mul", "min" or "max". A negative coordinate counts from the end, and
    one that is out of range fails the run."""
def searchsorted(sorted_sequence: Operand, values: Operand, right: bool = False,
        dtype: str = "int32") -> Expr:
    """Where each value belongs in its sorted row: before its equals, or with `right` after them."""
def segment_sum(data: Operand, segment_ids: Operand, num_segments: Size | None = None) -> Expr:
    """For each segment, the sum of the rows of `data` that have its id."""
def sequence_mask(data: Operand, valid_length: Operand, mask_value: float = 0,
        axis: int = 0) -> Expr:
    """`data` with `mask_value` past the end of each sequence. `axis` is time's, 0 or 1."""
def set_slice(data: Operand, v: Operand, begin: Sequence[Size], end: Sequence[Size],
        strides: Sequence[Size]) -> Expr:
    """`data` with `v` in place of a slice, whose bounds are those of `strided_slice`."""
def shape_of(data: Operand, dtype: str = "int32") -> Expr:
    """The sizes of `data`'s axes."""
def sigmoid(data: Operand) -> Expr:
    """`1 / (1 + exp(-data))`."""
def sign(data: Operand) -> Expr: ...
def sin(data: Operand) -> Expr: ...
def sinh(data: Operand) -> Expr: ...
def slice_like(data: Operand, shape_like: Operand, axes: Sequence[int] | None = None) -> Expr:
    """`data`, cropped to the sizes of `shape_like` on some axes, or on all that they share."""
def sliding_window(data: Operand, axis: int, window_shape: Sequence[Size],
        strides: Sequence[Size]) -> Expr:
    """Every window over the axes from `axis` on. The axes within a window come last."""
def sort(data: Operand, axis: int = -1, is_ascend: bool = True) -> Expr:
    """`data`, sorted along an axis."""
def sparse_reshape(sparse_indices: Operand, prev_shape: Operand,
        new_shape: Operand) -> TupleWrapper:
    """Rows of coordinates in another shape, which may hold one -1, and that shape in full."""
def split(data: Operand, indices_or_sections: int | Sequence[Size], axis: int = 0) -> TupleWrapper:
    """`data` in that many equal parts, or cut at those positions."""
def sqrt(data: Operand) -> Expr: ...
def squeeze(data: Operand, axis: Expr | int | Sequence[int] | None = None) -> Expr:
    """`data` without the given axes of size 1, or else without all of them."""
def stack(data: Sequence[Expr] | Expr, axis: int = 0) -> Expr:
    """The tensors joined along a new axis."""
def strided_slice(data: Operand, begin: Expr | Sequence[Size], end: Expr | Sequence[Size],
        strides: Expr | Sequence[Size] | None = None, axes: Sequence[int] | None = None,
        slice_mode: str = "end") -> Expr:
    """Python's slicing. In mode "size", `end` holds lengths, and -1 means the rest."""
def subtract(lhs: Operand, rhs: Operand) -> Expr: ...
def sum(data: Operand, axis: Axes = None, keepdims: bool = False,
        exclude: bool = False) -> Expr: ...
def take(data: Operand, indices: Operand, axis: int | None = None, batch_dims: int = 0,
        mode: str = "clip") -> Expr:
    """The slices of `data` at `indices` along an axis, or its elements if there is no axis. Mode
    "clip" clamps an index and "wrap" takes it modulo the size. "raise" and "fast" count a negative
    one from the end, and fail the run on one that is out of range."""
def tan(data: Operand) -> Expr: ...
def tanh(data: Operand) -> Expr: ...
def tile(data: Operand, reps: Shape) -> Expr:
    """Copies of the whole of `data`, that many along each of the last axes."""
def topk(data: Operand, k: Expr | Size = 1, axis: int = -1, ret_type: str = "both",
        is_ascend: bool = False, dtype: str = "int32", allowzero: bool = False) -> Any:
    """The `k` greatest elements along an axis, or the least, in order, and their indices.
    `ret_type` is "both", "values" or "indices". A `k` below 1 means all, unless `allowzero` is
    set."""
def transpose(data: Operand, axes: Sequence[int] | None = None) -> Expr:
    """`data` with its axes in another order, by default reversed."""
def tree_ensemble(data: Operand, columns: Operand, nodes: Operand, leaves: Operand, roots: Operand,
        depths: Operand, starts: Operand, targets: int, combine: str = "add") -> Expr:
    """The leaves that each row reaches in each part of a forest, combined into float64 `targets`.
    `columns` lists the features that are tested. NaN is the greatest value in feature `f`, and the
    least in `~f`. A node is four words: a position in `columns`, a bound as a sort key, where to go
    up to that bound, and where above it. A node goes by the position of its first word, and the
    first nodes are the `leaves`. `roots` is parts of groups of trees. Each group has a depth, and
    the target that its leaves' values start at."""
def trunc(data: Operand) -> Expr: ...
def trunc_divide(lhs: Operand, rhs: Operand) -> Expr:
    """The quotient, rounded toward zero."""
def trunc_mod(lhs: Operand, rhs: Operand) -> Expr:
    """The remainder that has the sign of `lhs`, as in C."""
def unravel_index(indices: Operand, shape: Operand) -> Expr:
    """The coordinates in `shape`, along a new first axis, of row-major positions."""
def where(condition: Operand, x: Operand, y: Operand) -> Expr:
    """`x` where `condition` holds, and `y` elsewhere."""
def zeros(shape: Shape, dtype: str) -> Expr:
    """A tensor of zeros."""
def zeros_like(data: Operand) -> Expr: ...
