"""Preparing features: scaling, filling in, encoding and choosing them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from relayvm import dtypes
from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.converters.ml import DOMAIN
from relayvm.frontend.onnx.converters.ml.scores import as_rows
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes.reductions import euclidean_norm
from relayvm.frontend.recipes.reshaping import flat, merge_axes
from relayvm.frontend.recipes.slicing import concatenate
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import reduction
from relayvm.ops.core import Array, require_choice
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.indexing import non_negative, take
from relayvm.ops.nn.padding import padded
from relayvm.ops.shape import expand_dims
from relayvm.ops.sorting import searchsorted


def _each_feature(block: Builder, x: Expr, values: Sequence[float], dtype: str) -> Expr:
    """One value for all the features of `x`, or one for each."""
    if len(values) == 1:
        return constant(values[0], dtype)
    return block.expect(constant(values, dtype), x.shape[-1:])


@converts("Scaler", domain=DOMAIN)
def scaler(
    block: Builder, /, x: Expr, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)
) -> Expr:
    x = x if x.dtype == "float64" else in_dtype(x, "float32")
    centre, factor = (_each_feature(block, x, values, x.dtype) for values in (offset, scale))
    return in_dtype((x - centre) * factor, "float32")


@converts("Normalizer", domain=DOMAIN)
def normalizer(x: Expr, *, norm: str) -> Expr:
    """As in ONNX Runtime, the greatest feature keeps its sign."""
    require_choice(norm, ["MAX", "L1", "L2"], "norm")
    x = in_dtype(x, "float32")
    if norm == "L2":
        size = euclidean_norm(x, (-1,), True)
    else:
        size = (
            reduction.max_(x, [-1], True)
            if norm == "MAX"
            else reduction.sum_(ops.abs_(x), [-1], True)
        )
    return ops.where(ops.equal(size, 0), x, x / size)


@converts("Imputer", domain=DOMAIN)
def imputer(
    block: Builder,
    /,
    x: Expr,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Expr:
    is_float = x.dtype in dtypes.FLOATS
    missing = replaced_value_float if is_float else replaced_value_int64
    if not (values := imputed_value_floats if is_float else imputed_value_int64s):
        raise ParseError(f"it has no values to impute for {x.dtype}")
    is_missing = ops.isnan(x) if math.isnan(missing) else ops.equal(x, missing)
    return ops.where(is_missing, _each_feature(block, x, values, x.dtype), x)


@converts("Binarizer", domain=DOMAIN)
def binarizer(x: Expr, *, threshold: float) -> Expr:
    real = x if x.dtype in dtypes.FLOATS else x.astype("float64")
    return (real > threshold).astype(x.dtype)


@converts("OneHotEncoder", domain=DOMAIN)
def one_hot_encoder(block: Builder, /, x: Expr, *, cats_int64s: Sequence[int], zeros: bool) -> Expr:
    is_hot = ops.equal(expand_dims(in_dtype(x, "int64"), -1), constant(cats_int64s, "int64"))
    if x.dtype in dtypes.FLOATS:  # A missing value is in no category.
        is_hot = ops.logical_and(is_hot, expand_dims(ops.equal(x, x), -1))
    if not zeros:
        is_known = reduction.all_(reduction.any_(is_hot, [-1]))
        is_hot = block.checked(is_hot, is_known, "a value is in none of the categories")
    return is_hot.astype("float32")


@converts("LabelEncoder", domain=DOMAIN, since=2)
def label_encoder(
    node: Node,
    /,
    x: Expr,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: Array | None = None,
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: Array | None = None,
    default_int64: int,
    default_float: float,
    default_string: str,
    default_tensor: Array | None = None,
) -> Expr:
    """As in ONNX Runtime, the first of two equal keys counts, and NaN is one from opset 4 on."""
    keys = _listed(keys_int64s, keys_floats, keys_tensor)
    values = _listed(values_int64s, values_floats, values_tensor)
    if len(keys) != len(values) or keys.dtype.name != x.dtype:
        raise ParseError(f"it needs keys of {x.dtype}, and a value for each")
    usual = default_float if values.dtype.kind == "f" else default_int64
    default = constant(
        usual if default_tensor is None else default_tensor.item(), values.dtype.name
    )
    keys, firsts = np.unique(keys, return_index=True)
    place = searchsorted(Constant(keys), x)
    nearest, value = (take(Constant(each), place, mode="clip") for each in (keys, values[firsts]))
    is_found = ops.equal(nearest, x)
    if x.dtype in dtypes.FLOATS and node.opset >= 4:
        is_found = ops.logical_or(is_found, ops.logical_and(ops.isnan(nearest), ops.isnan(x)))
    return ops.where(is_found, value, default)


def _listed(ints: Sequence[int], floats: Sequence[float], tensor: Array | None) -> Array:
    if tensor is not None:
        return tensor.ravel()
    return np.array(ints, np.int64) if ints else np.array(floats, np.float32)


@converts("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(x: Expr, indices: Expr) -> Expr:
    rows = in_shape(x, (1, *x.shape)) if x.rank == 1 else x
    return take(rows, non_negative(flat(indices)), axis=-1, mode="raise")


@converts("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(*inputs: Expr, inputdimensions: Sequence[int]) -> Expr:
    """Each input is cut to its number of features, or filled up with zeros."""
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = as_rows(merge_axes(x, 1, x.rank) if x.rank > 2 else x)
        parts.append(padded(rows, [(0, 0), (0, width - rows.shape[1])]))
    return concatenate(parts, 1)
