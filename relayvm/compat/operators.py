"""Operators as Python functions, with TVM's signatures.

Most follow from the operator's definition. The functions below are those whose signature differs
in TVM, and those that exist only in Python.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from relayvm import dtypes
from relayvm._lazy import ModuleHooks
from relayvm.compat.builders import TupleWrapper
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem, const
from relayvm.ir.layouts import LAYOUT_KEYS, in_plain_layouts
from relayvm.ir.op import all_ops, get_op
from relayvm.ir.types import TupleType
from relayvm.ops.core import Array
from relayvm.ops.core.operator import Operator
from relayvm.ops.reduction import Axes
from relayvm.sizes import Size
from relayvm.target import Device

# A Python number takes the dtype of the operand beside it, and a list or array becomes a constant.
Operand: TypeAlias = Expr | float | Array | np.generic | Sequence[float] | Sequence[Sequence[float]]
Shape: TypeAlias = Size | Sequence[Size | Expr] | Expr | Array

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SPECIAL: dict[str, Callable[..., Any]] = {}

LONE_SIZES = ("shape", "newshape", "reps")  # Attributes for which `n` means `[n]`.

# How many results a call has, for when its operands have no types yet. None is a lone tensor.
RESULT_COUNTS: dict[str, Callable[[Call], int | None]] = {
    "dft": lambda call: 2,
    "meshgrid": lambda call: len(x.fields) if isinstance(x := call.args[0], Tuple) else None,
    "nn.batch_norm": lambda call: 3,
    "sparse_reshape": lambda call: 2,
    "split": lambda call: _count_parts(call.attrs.indices_or_sections),
    "topk": lambda call: 2 if call.attrs.ret_type == "both" else None,
    "vision.get_valid_counts": lambda call: 3,
    "vision.non_max_suppression": lambda call: 2 if call.attrs.return_indices else None,
}

get = get_op  # As `relayvm.op` calls it.


def namespace(module_name: str, prefix: str) -> ModuleHooks:
    """A `__getattr__` and `__dir__` for the operators under `prefix`, users' own included."""
    module = sys.modules[module_name]

    def names() -> list[str]:
        inside = [name for name in (*all_ops(), *_SPECIAL) if name.startswith(prefix)]
        short = {*vars(module), *(name.removeprefix(prefix) for name in inside)}
        return sorted(name for name in short if "." not in name and not name.startswith("_"))

    def find(name: str) -> Any:
        if name == "__all__":
            return names()
        if name not in names():
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        setattr(module, name, _SPECIAL.get(prefix + name) or _plain(prefix + name))
        return getattr(module, name)

    return find, names


def build(name: str, /, *args: Any, **keywords: Any) -> Call:
    """A call of an operator, or of its `dyn.` form if an attribute is given as an expression."""
    op = _operator(name)
    try:
        bound = _signature(op).bind(*args, **keywords)
    except TypeError as error:
        raise TypeCheckError(f"{name}{_signature(op)}: {error}") from None
    bound.apply_defaults()
    given = bound.arguments
    for key in op.attributes:
        given[key] = _as_attribute(key, given[key])
    if computed := [key for key in op.attributes if isinstance(given[key], Expr)]:
        op, given = _dynamic_form(op, given, computed)
    for input_ in op.inputs:
        if isinstance(operand := given[input_.name], np.ndarray):
            given[input_.name] = Constant(operand.copy())
        elif not input_.is_tuple and isinstance(operand, list | tuple):
            given[input_.name] = const(operand)
    if given.keys() & LAYOUT_KEYS:
        operands = [given.pop(input_.name) for input_ in op.inputs]
        return cast(Call, in_plain_layouts(op, operands, given))
    return cast(Call, op(**given))


def _results(name: str, call: Call) -> Call | TupleWrapper:
    if isinstance(call.known_type, TupleType):
        return TupleWrapper(call, len(call.known_type.fields))
    count = RESULT_COUNTS[name](call) if name in RESULT_COUNTS else None
    return call if count is None else TupleWrapper(call, count)


def _operator(name: str) -> Operator:
    op = get_op(name)
    assert isinstance(op, Operator)
    return op


@cache
def _signature(op: Operator) -> inspect.Signature:
    """Inputs and then attributes. An attribute with no default may follow one that has one."""
    parameter = inspect.Parameter
    names = [*(input_.name for input_ in op.inputs), *op.attributes]
    defaults = [op.python_defaults.get(name, parameter.empty) for name in names]
    listed = [
        parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=default)
        for name, default in zip(names, defaults, strict=True)
    ]
    return inspect.Signature(listed, __validate_parameters__=False)


def _plain(name: str) -> Callable[..., Any]:
    def builder(*args: Any, **keywords: Any) -> Any:
        return _results(name, build(name, *args, **keywords))

    builder.__name__ = builder.__qualname__ = name.rpartition(".")[2]
    builder.__doc__ = _operator(name).__doc__
    vars(builder)["__signature__"] = _signature(_operator(name))
    return builder


def _as_attribute(key: str, value: Any) -> Any:
    if isinstance(value, Device):
        return value.kind
    if isinstance(value, Constant):
        is_single = key in ("k", "depth") and value.data.size == 1
        value = value.data.item() if is_single else value.data.tolist()
    if isinstance(value, list | tuple):
        return [item.data.item() if _is_number(item) else item for item in value]
    is_lone_size = key in LONE_SIZES and isinstance(value, int | np.integer)
    return [value] if is_lone_size else value


def _is_number(item: Any) -> bool:
    return isinstance(item, Constant) and item.data.size == 1


def _dynamic_form(
    op: Operator, given: dict[str, Any], computed: Sequence[str]
) -> tuple[Operator, dict[str, Any]]:
    dynamic = all_ops().get(f"dyn.{op.name}")
    if not isinstance(dynamic, Operator):
        raise TypeCheckError(f"{op.name} needs a constant for {computed[0]}")
    if op.name == "squeeze":
        given["axes"] = given.pop("axis")
    elif op.name == "strided_slice" and given["strides"] is None:
        given["strides"] = build("ones_like", given[computed[0]])
    elif op.name == "image.resize2d" and given["roi"] is None:
        given["roi"] = [0.0] * 4
    inputs = [input_.name for input_ in dynamic.inputs]
    for key, value in list(given.items()):
        if key in inputs and key in op.attributes and not isinstance(value, Expr):
            given[key] = const(value, "float32" if key.startswith("scale") else None)
        elif (
            key in ("k", "reps", "size") and getattr(value.known_type, "dtype", "") in dtypes.FLOATS
        ):
            given[key] = value.astype("int64")
        elif key not in inputs and isinstance(value, Expr):
            raise TypeCheckError(f"{op.name} needs a constant for {key}")
    for key in given.keys() - {*inputs, *dynamic.attributes}:
        if given.pop(key) != op.python_defaults[key]:
            raise TypeCheckError(f"{op.name} takes no {key} when {computed[0]} is computed")
    return dynamic, given


def _count_parts(indices_or_sections: Any) -> int:
    is_list = isinstance(indices_or_sections, Sequence)
    return len(indices_or_sections) + 1 if is_list else int(indices_or_sections)


def _special(prefix: str = "") -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        _SPECIAL[prefix + function.__name__] = function
        return function

    return register


def _tensor(value: Operand, dtype: str) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


# Creation, shape and indexing


@_special()
def arange(
    start: Operand, stop: Operand | None = None, step: Operand | None = None, dtype: str = "float32"
) -> Expr:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to a lone bound."""
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    own = [x.dtype for x in bounds if isinstance(x, Expr) and x.known_type is not None]
    if any(isinstance(x, float | np.floating) and x % 1 for x in bounds):
        if dtype in dtypes.INTEGERS:
            raise TypeCheckError(f"arange needs whole numbers for a result of {dtype}")
        if own and own[0] in dtypes.INTEGERS:
            bounds, own = [x.astype(dtype) if isinstance(x, Expr) else x for x in bounds], []
    return build("arange", *(_tensor(x, own[0] if own else dtype) for x in bounds), dtype)


@_special()
def reverse_reshape(data: Expr, newshape: Shape) -> Expr:
    """`reshape`, with the codes applied from the right."""
    return build("contrib_reverse_reshape", data, newshape)


@_special()
def gather(data: Expr, axis: int, indices: Expr) -> Expr:
    """For each of `indices`, the element of `data` at that position along `axis`."""
    return build("gather", data, indices, axis)


@_special()
def strided_set(
    data: Expr, v: Expr, begin: Operand, end: Operand, strides: Operand | None = None
) -> Expr:
    """`data` with `v` in place of a slice."""
    begin = _tensor(begin, "int64")
    strides = build("ones_like", begin) if strides is None else strides
    return build("strided_set", data, v, begin, end, strides)


@_special()
def trilu(data: Expr, k: Operand, upper: bool = True) -> Expr:
    """Each matrix with 0 below its diagonal `k`, or else above it."""
    return build("trilu", data, _tensor(k, "int32"), upper)


@_special()
def matrix_set_diag(
    data: Expr, diagonal: Expr, k: int | Sequence[int] = 0, align: str = "RIGHT_LEFT"
) -> Expr:
    """Each matrix with new values on diagonal `k`, or on the band between a pair of diagonals."""
    band, sides = list(k) if isinstance(k, Sequence) else [k], align.split("_")
    if len(band) not in (1, 2) or len(sides) != 2 or not set(sides) <= {"LEFT", "RIGHT"}:
        raise TypeCheckError('matrix_set_diag needs one or two k, and an align like "RIGHT_LEFT"')
    is_right = [side == "RIGHT" for side in sides]
    return build("matrix_set_diag", data, diagonal, band[0], band[-1], *is_right)


@_special()
def sparse_to_dense(
    sparse_indices: Expr, output_shape: Shape, sparse_values: Expr, default_value: Expr | float = 0
) -> Expr:
    """A tensor of `default_value`, with `sparse_values` at `sparse_indices`."""
    if not isinstance(default_value, Expr):
        default_value = build("cast_like", Constant(np.array(default_value)), sparse_values)
    return build("sparse_to_dense", sparse_indices, sparse_values, default_value, output_shape)


@_special()
def sparse_fill_empty_rows(
    sparse_indices: Expr, sparse_values: Expr, dense_shape: Expr, default_value: Expr
) -> Tuple:
    """Coordinates and values with an entry at the start of each empty row, and which were empty."""
    operands = sparse_indices, sparse_values, dense_shape, default_value
    return Tuple(TupleWrapper(build("sparse_fill_empty_rows", *operands), 3))


@_special()
def unique(data: Expr, is_sorted: bool = True, return_counts: bool = False) -> TupleWrapper:
    """The distinct values, their first indices, the inverse, their number, and perhaps counts."""
    return TupleWrapper(build("unique", data, is_sorted, return_counts), 5 if return_counts else 4)


@_special()
def stft(
    data: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Expr:
    """The short-time Fourier transform. By default, frames are flat and a quarter apart."""
    hop_length = n_fft // 4 if hop_length is None else hop_length
    win_length = n_fft if win_length is None else win_length
    if window is None:
        window = build("ones", [win_length], "float32")
    window = build("cast_like", window, data)
    return build("stft", data, window, n_fft, hop_length, win_length, normalized, onesided)


# Statistics


@_special()
def variance(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Expr:
    """The average squared distance from the mean, or from `with_mean`."""
    mean = build("mean", data, axis, True, exclude) if with_mean is None else with_mean
    return build("variance", data, mean, axis, keepdims, exclude, unbiased)


@_special()
def std(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Expr:
    """The square root of `variance`."""
    return build("sqrt", variance(data, axis, keepdims, exclude, unbiased))


@_special()
def mean_variance(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TupleWrapper:
    """`mean` and `variance`."""
    mean = build("mean", data, axis, keepdims, exclude)
    return TupleWrapper(Tuple([mean, variance(data, axis, keepdims, exclude, unbiased)]), 2)


@_special()
def mean_std(
    data: Expr, axis: Axes = None, keepdims: bool = False, exclude: bool = False
) -> TupleWrapper:
    """`mean` and `std`."""
    mean = build("mean", data, axis, keepdims, exclude)
    return TupleWrapper(Tuple([mean, std(data, axis, keepdims, exclude)]), 2)


@_special()
def logsumexp(data: Expr, axis: Axes = None, keepdims: bool = False) -> Expr:
    """`log(sum(exp(data)))`, without overflow."""
    peak = build("max", data, axis, True)
    shift = build("where", build("isfinite", peak), peak, build("zeros_like", peak))
    total = build("log", build("sum", build("exp", data - shift), axis, True)) + shift
    return total if keepdims else build("sum", total, axis)  # Each of those axes has size 1.


# nn


@_special("nn.")
def matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    units: Size | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Expr:
    """The product with a matrix. It is `nn.dense` if only `tensor_b` is transposed."""
    if transpose_b and not transpose_a:
        return build("nn.dense", tensor_a, tensor_b, units, out_dtype)
    return build("nn.matmul", tensor_a, tensor_b, units, out_dtype, transpose_a, transpose_b)


@_special("nn.")
def sparse_dense(dense_mat: Expr, sparse_mat: Any, sparse_lhs: bool = False) -> Expr:
    """The product with a sparse matrix: (data, indices, indptr), or an object with those fields."""
    fields = _sparse_fields(sparse_mat)
    if not isinstance(fields, Sequence) or len(fields) != 3:
        raise TypeCheckError("nn.sparse_dense needs the data, indices and indptr of a matrix")
    return build("nn.sparse_dense", dense_mat, *fields, sparse_lhs)


@_special("nn.")
def pad(
    data: Expr,
    pad_width: Sequence[Sequence[Size]] | Expr,
    pad_value: Operand = 0,
    pad_mode: str = "constant",
) -> Expr:
    """`data` with one (before, after) pair of margins on each axis."""
    if isinstance(pad_value, Constant) and pad_value.data.size == 1:
        pad_value = Constant(pad_value.data.reshape(())) if pad_value.rank else pad_value
    return build("nn.pad", data, pad_value, pad_width, pad_mode)


@_special("nn.")
def contrib_conv2d_nchwc(data: Expr, kernel: Expr, *args: Any, **attrs: Any) -> Expr:
    """`nn.conv2d`, by default on channels in blocks of 8."""
    return build("nn.conv2d", data, kernel, *args, **{"data_layout": "NCHW8c", **attrs})


@_special("nn.")
def dropout_raw(data: Expr, rate: float = 0.5) -> TupleWrapper:
    """`data`, and a mask that keeps all of it."""
    return TupleWrapper(build("nn.dropout", data, rate), 2)


@_special("nn.")
def dropout(data: Expr, rate: float = 0.5) -> Expr:
    """`data`, as nothing is dropped at inference."""
    return TupleGetItem(build("nn.dropout", data, rate), 0)


def _add_global_pool(kind: str, count: int, default_layout: str) -> None:
    def pool(data: Expr, layout: str = default_layout, out_layout: str = "") -> Expr:
        """Pools each channel to one value. The spatial axes stay, at size 1."""
        return build(f"nn.adaptive_{kind}_pool{count}d", data, [1] * count, layout, out_layout)

    pool.__name__ = pool.__qualname__ = f"global_{kind}_pool{count}d"
    _special("nn.")(pool)


for _kind in ("avg", "max"):
    _add_global_pool(_kind, 1, "NCW")
    _add_global_pool(_kind, 3, "NCDHW")


def _sparse_fields(matrix: Any) -> Sequence[Any]:
    """The data, indices and indptr of a triple, or of an object such as a SciPy matrix."""
    return (matrix.data, matrix.indices, matrix.indptr) if hasattr(matrix, "indptr") else matrix


@_special("nn.")
def sparse_add(dense_mat: Expr, sparse_mat: Any) -> Expr:
    """The sum of a dense matrix and one in CSR form."""
    return build("nn.sparse_add", dense_mat, *_sparse_fields(sparse_mat))


@_special("nn.")
def sparse_transpose(x: Any) -> TupleWrapper:
    """The data, indices and row pointers of the transpose of a matrix in CSR form."""
    return TupleWrapper(build("nn.sparse_transpose", *_sparse_fields(x)), 3)


@_special("qnn.")
def leaky_relu(
    x: Expr,
    alpha: float,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
) -> Expr:
    """`nn.leaky_relu` of the real values, quantised in the dtype of `x`."""
    grids = input_scale, input_zero_point, output_scale, output_zero_point
    return build("qnn.leaky_relu", x, *grids, alpha)


# vision


@_special("vision.")
def non_max_suppression(
    data: Expr,
    valid_count: Expr,
    indices: Expr,
    max_output_size: Operand = -1,
    iou_threshold: Operand = 0.5,
    *args: Any,
    **attributes: Any,
) -> Any:
    """The boxes that no better one overlaps: their indices and count, or the boxes themselves."""
    limits = _tensor(max_output_size, "int32"), _tensor(iou_threshold, "float32")
    name = "vision.non_max_suppression"
    return _results(name, build(name, data, valid_count, indices, *limits, *args, **attributes))


@_special("vision.")
def all_class_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Operand = -1,
    iou_threshold: Operand = -1.0,
    score_threshold: Operand = -1.0,
    output_format: str = "onnx",
) -> TupleWrapper:
    """For each class, the boxes that no better one overlaps."""
    max_boxes = _tensor(max_output_boxes_per_class, "int32")
    limits = max_boxes, _tensor(iou_threshold, "float32"), _tensor(score_threshold, "float32")
    call = build("vision.all_class_non_max_suppression", boxes, scores, *limits, output_format)
    return TupleWrapper(call, 2 if output_format == "onnx" else 3)
