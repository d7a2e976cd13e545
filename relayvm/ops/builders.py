"""Operators as Python functions, with TVM's signatures.

Most follow from the operator's definition. The functions below are those whose signature differs
in TVM, and those that exist only in Python.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.ir.builders import TupleWrapper
from relayvm.ir.expr import Constant, Expr, Tuple, const
from relayvm.ir.op import all_ops, get_op
from relayvm.ir.types import TupleType
from relayvm.ops.core.operator import Operator
from relayvm.target import Device

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SPECIAL: dict[str, Callable[..., Any]] = {}

# How many results a call has, for when its operands have no types yet. None is a lone tensor.
_RESULT_COUNTS: dict[str, Callable[[Mapping[str, Any]], int | None]] = {
    "dft": lambda given: 2,
    "meshgrid": lambda given: len(given["data"]) if isinstance(given["data"], Sequence) else None,
    "nn.batch_norm": lambda given: 3,
    "nn.dropout": lambda given: 2,
    "nn.sparse_transpose": lambda given: 3,
    "sparse_fill_empty_rows": lambda given: 3,
    "sparse_reshape": lambda given: 2,
    "split": lambda given: _count_parts(given["indices_or_sections"]),
    "topk": lambda given: 2 if given["ret_type"] == "both" else None,
    "unique": lambda given: 5 if given["return_counts"] else 4,
    "vision.all_class_non_max_suppression": lambda given: 2 + (given["output_format"] != "onnx"),
    "vision.get_valid_counts": lambda given: 3,
    "vision.non_max_suppression": lambda given: 2 if given["return_indices"] else None,
}


def builders_under(prefix: str) -> dict[str, Callable[..., Any]]:
    """The functions of one namespace, such as "nn.", by their names within it."""
    inside = [name for name in (*all_ops(), *_SPECIAL) if name.startswith(prefix)]
    return {
        name.removeprefix(prefix): _SPECIAL.get(name) or _plain(name)
        for name in inside
        if "." not in name.removeprefix(prefix)
    }


def build(name: str, /, *args: Any, **keywords: Any) -> Any:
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
        if not input_.is_tuple and isinstance(given[input_.name], list | tuple):
            given[input_.name] = const(given[input_.name])

    call = op(**given)
    if isinstance(call.known_type, TupleType):
        return TupleWrapper(call, len(call.known_type.fields))
    count = _RESULT_COUNTS[name](given) if name in _RESULT_COUNTS else None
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


@cache
def _plain(name: str) -> Callable[..., Any]:
    def builder(*args: Any, **keywords: Any) -> Any:
        return build(name, *args, **keywords)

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
    is_lone_size = key in ("shape", "newshape", "reps") and isinstance(value, int | np.integer)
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
        elif key not in inputs and isinstance(value, Expr):
            raise TypeCheckError(f"{op.name} needs a constant for {key}")
    for key in given.keys() - {*inputs, *dynamic.attributes}:
        if given.pop(key) != op.python_defaults[key]:
            raise TypeCheckError(f"{op.name} takes no {key} when {computed[0]} is computed")
    return dynamic, given


def _count_parts(indices_or_sections: Any) -> int:
    is_list = isinstance(indices_or_sections, Sequence | np.ndarray)
    return len(indices_or_sections) + 1 if is_list else int(indices_or_sections)


def _special(namespace: str = "") -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        name = namespace + function.__name__
        _SPECIAL[name] = function
        return function

    return register


def _tensor(value: Any, dtype: str) -> Any:
    return value if isinstance(value, Expr) else const(value, dtype)


# Creation, shape and indexing


@_special()
def arange(start: Any, stop: Any = None, step: Any = None, dtype: str = "float32") -> Any:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to a lone bound."""
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    own = [x.dtype for x in bounds if isinstance(x, Expr) and x.known_type is not None]
    if dtype in dtypes.INTEGERS and any(isinstance(x, float) and x % 1 for x in bounds):
        raise TypeCheckError(f"arange needs whole numbers for a result of {dtype}")
    return build("arange", *(_tensor(x, own[0] if own else dtype) for x in bounds), dtype)


@_special()
def reverse_reshape(data: Expr, newshape: Any) -> Any:
    """`reshape`, with the codes applied from the right."""
    return build("contrib_reverse_reshape", data, newshape)


@_special()
def gather(data: Expr, axis: int, indices: Expr) -> Any:
    """For each of `indices`, the element of `data` at that position along `axis`."""
    return build("gather", data, indices, axis)


@_special()
def strided_set(data: Expr, v: Expr, begin: Any, end: Any, strides: Any = None) -> Any:
    """`data` with `v` in place of a slice."""
    begin = _tensor(begin, "int64")
    strides = build("ones_like", begin) if strides is None else strides
    return build("strided_set", data, v, begin, end, strides)


@_special()
def trilu(data: Expr, k: Any, upper: bool = True) -> Any:
    """Each matrix with 0 below its diagonal `k`, or else above it."""
    return build("trilu", data, _tensor(k, "int32"), upper)


@_special()
def matrix_set_diag(data: Expr, diagonal: Expr, k: Any = 0, align: str = "RIGHT_LEFT") -> Any:
    """Each matrix with new values on diagonal `k`, or on the band between a pair of diagonals."""
    band, sides = list(k) if isinstance(k, Sequence) else [k], align.split("_")
    if len(band) not in (1, 2) or len(sides) != 2 or not set(sides) <= {"LEFT", "RIGHT"}:
        raise TypeCheckError('matrix_set_diag needs one or two k, and an align like "RIGHT_LEFT"')
    is_right = [side == "RIGHT" for side in sides]
    return build("matrix_set_diag", data, diagonal, band[0], band[-1], *is_right)


@_special()
def sparse_to_dense(
    sparse_indices: Expr, output_shape: Any, sparse_values: Expr, default_value: Any = 0
) -> Any:
    """A tensor of `default_value`, with `sparse_values` at `sparse_indices`."""
    if not isinstance(default_value, Expr):
        default_value = build("cast_like", _widest(default_value), sparse_values)
    return build("sparse_to_dense", sparse_indices, sparse_values, default_value, output_shape)


def _widest(number: float) -> Constant:
    return Constant(np.array(number))


@_special()
def unique(data: Expr, is_sorted: bool = True, return_counts: bool = False) -> Any:
    """The distinct values, their first indices, the inverse, their number, and perhaps counts."""
    return build("unique", data, is_sorted, return_counts)


@_special()
def stft(
    data: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Any:
    """The short-time Fourier transform. By default, frames are flat and a quarter apart."""
    hop_length = n_fft // 4 if hop_length is None else hop_length
    win_length = n_fft if win_length is None else win_length
    if window is None:
        window = build("cast_like", build("ones", [win_length], "float32"), data)
    return build("stft", data, window, n_fft, hop_length, win_length, normalized, onesided)


# Statistics


@_special()
def variance(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Any:
    """The average squared distance from the mean, or from `with_mean`."""
    mean = build("mean", data, axis, True, exclude) if with_mean is None else with_mean
    return build("variance", data, mean, axis, keepdims, exclude, unbiased)


@_special()
def std(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Any:
    """The square root of `variance`."""
    return build("sqrt", variance(data, axis, keepdims, exclude, unbiased))


@_special()
def mean_variance(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TupleWrapper:
    """`mean` and `variance`."""
    mean = build("mean", data, axis, keepdims, exclude)
    return TupleWrapper(Tuple([mean, variance(data, axis, keepdims, exclude, unbiased)]), 2)


@_special()
def mean_std(
    data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False
) -> TupleWrapper:
    """`mean` and `std`."""
    mean = build("mean", data, axis, keepdims, exclude)
    return TupleWrapper(Tuple([mean, std(data, axis, keepdims, exclude)]), 2)


@_special()
def logsumexp(data: Expr, axis: Any = None, keepdims: bool = False) -> Any:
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
    units: Any = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    """The product with a matrix. It is `nn.dense` if only `tensor_b` is transposed."""
    if transpose_b and not transpose_a:
        return build("nn.dense", tensor_a, tensor_b, units, out_dtype)
    return build("nn.matmul", tensor_a, tensor_b, units, out_dtype, transpose_a, transpose_b)


@_special("nn.")
def sparse_dense(dense_mat: Expr, sparse_mat: Any, sparse_lhs: bool = False) -> Any:
    """The product with a sparse matrix: (data, indices, indptr), or an object with those fields."""
    if hasattr(sparse_mat, "indptr"):
        sparse_mat = sparse_mat.data, sparse_mat.indices, sparse_mat.indptr
    if not isinstance(sparse_mat, Sequence | TupleWrapper) or len(sparse_mat) != 3:
        raise TypeCheckError("nn.sparse_dense needs the data, indices and indptr of a matrix")
    return build("nn.sparse_dense", dense_mat, *(sparse_mat[i] for i in range(3)), sparse_lhs)


@_special("nn.")
def pad(data: Expr, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Any:
    """`data` with one (before, after) pair of margins on each axis."""
    return build("nn.pad", data, pad_value, pad_width, pad_mode)


@_special("nn.")
def dropout_raw(data: Expr, rate: float = 0.5) -> Any:
    """`data`, and a mask that keeps all of it."""
    return build("nn.dropout", data, rate)


@_special("nn.")
def dropout(data: Expr, rate: float = 0.5) -> Any:
    """`data`, as nothing is dropped at inference."""
    return dropout_raw(data, rate)[0]


def _add_global_pool(kind: str, count: int, default_layout: str) -> None:
    def pool(data: Expr, layout: str = default_layout, out_layout: str = "") -> Any:
        """Pools each channel to one value. The spatial axes stay, at size 1."""
        return build(f"nn.adaptive_{kind}_pool{count}d", data, [1] * count, layout, out_layout)

    pool.__name__ = pool.__qualname__ = f"global_{kind}_pool{count}d"
    _special("nn.")(pool)


for _kind in ("avg", "max"):
    _add_global_pool(_kind, 1, "NCW")
    _add_global_pool(_kind, 3, "NCDHW")


def _sparse_fields(matrix: Any) -> Sequence[Any]:
    """From a triple, or from an object such as a SciPy matrix."""
    return (matrix.data, matrix.indices, matrix.indptr) if hasattr(matrix, "indptr") else matrix


@_special("nn.")
def sparse_add(dense_mat: Expr, sparse_mat: Any) -> Any:
    """The sum of a dense matrix and one in CSR form."""
    return build("nn.sparse_add", dense_mat, *_sparse_fields(sparse_mat))


@_special("nn.")
def sparse_transpose(x: Any) -> Any:
    """The data, indices and row pointers of the transpose of a matrix in CSR form."""
    return build("nn.sparse_transpose", *_sparse_fields(x))


# vision


@_special("vision.")
def non_max_suppression(
    data: Expr,
    valid_count: Expr,
    indices: Expr,
    max_output_size: Any = -1,
    iou_threshold: Any = 0.5,
    *args: Any,
    **attributes: Any,
) -> Any:
    """The boxes that no better one overlaps: their indices and count, or the boxes themselves."""
    limits = _tensor(max_output_size, "int32"), _tensor(iou_threshold, "float32")
    name = "vision.non_max_suppression"
    return build(name, data, valid_count, indices, *limits, *args, **attributes)


@_special("vision.")
def all_class_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Any = -1,
    iou_threshold: Any = -1.0,
    score_threshold: Any = -1.0,
    output_format: str = "onnx",
) -> Any:
    """For each class, the boxes that no better one overlaps."""
    most = _tensor(max_output_boxes_per_class, "int32")
    limits = most, _tensor(iou_threshold, "float32"), _tensor(score_threshold, "float32")
    return build("vision.all_class_non_max_suppression", boxes, scores, *limits, output_format)
