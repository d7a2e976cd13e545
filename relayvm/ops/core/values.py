"""Small integer results, worked out as sizes from the operator's own definition.

This is what makes an exporter's Shape, Gather, Concat, Reshape chains vanish.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping
from functools import reduce

from relayvm import dtypes, sizes
from relayvm.ir.types import MAX_VALUES
from relayvm.kernel.scalar import (
    Apply,
    Buffer,
    Checked,
    Guard,
    Literal,
    Load,
    Reduce,
    Scalar,
    SizeValue,
    extent_of,
    identity_of,
)
from relayvm.kernel.tensor import Tensor
from relayvm.kernel.traversal import lookups
from relayvm.ops.core.requirements import collect_requirements, require
from relayvm.sizes import Size, Symbol

_WHOLE = ("bool", *dtypes.INTEGERS)


class _UnknownError(Exception):
    """The value cannot be written as a size."""


def _divide(a: Size, b: Size) -> Size:
    if not sizes.prove(b > 0):
        raise _UnknownError
    return sizes.select(a < 0, -(-a // b), a // b)


_ON_INTEGERS: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": lambda a: sizes.maximum(a, -a),
    "divide": _divide,
    "remainder": lambda a, b: a - _divide(a, b) * b,
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
    "equal": sizes.equal,
    "less": sizes.less,
    "less_equal": lambda a, b: 1 - sizes.less(b, a),
    "select": sizes.select,
    "cast": lambda a: a,
}
# These give the same low bits whether or not their operands have wrapped.
_WRAPPING = ("add", "subtract", "multiply", "negative", "select")
_ON_BOOLS: dict[str, Callable[..., Size]] = _ON_INTEGERS | {
    "and": sizes.minimum,
    "or": sizes.maximum,
    "xor": lambda a, b: 1 - sizes.equal(a, b),
    "not": lambda a: 1 - a,
}


def known_values(result: Tensor, inputs: Mapping[Buffer, tuple[Size, ...]]) -> list[Size] | None:
    """The elements of `result`, if they follow from the known elements of `inputs`."""
    if result.dtype not in _WHOLE:
        return None
    try:
        with collect_requirements() as needs:
            found = [_value(result[index], inputs, {}) for index in _each_index(result.shape)]
    except _UnknownError:
        return None
    for need in needs:
        require(need.condition, need.message, *need.details)
    return found


def _each_index(shape: tuple[Size, ...]) -> list[tuple[int, ...]]:
    known = [extent for extent in shape if isinstance(extent, int)]
    if len(known) < len(shape) or not sizes.prove(sizes.product(known) <= MAX_VALUES):
        raise _UnknownError
    return list(itertools.product(*map(range, known))) if all(known) else []


def _value(node: Scalar, inputs: Mapping[Buffer, tuple[Size, ...]], at: dict[Symbol, Size]) -> Size:
    def of(part: Scalar) -> Size:
        return _value(part, inputs, at)

    def of_size(size: Size) -> Size:
        return sizes.substitute(size, at | {atom: of(atom.value) for atom in lookups(size)})

    if node.dtype not in _WHOLE:
        raise _UnknownError
    operations = _ON_BOOLS if node.dtype == "bool" else _ON_INTEGERS
    match node:
        case Literal():
            return int(node.value)
        case SizeValue():
            return of_size(node.size)
        case Load() if node.buffer in inputs:
            offset, elements = of_size(node.offset), inputs[node.buffer]
            if isinstance(offset, int) and 0 <= offset < len(elements):
                return elements[offset]
        case Guard() if (chosen := sizes.prove(of(node.condition))) is not None:
            return of(node.then if chosen else node.otherwise)
        case Checked() if sizes.prove(of(node.condition)):
            return of(node.value)
        case Apply() if node.operation in operations:
            args = list(map(of, node.args))
            if node.operation not in _WRAPPING:
                for arg, value in zip(node.args, args, strict=True):
                    _require_unwrapped(value, arg.dtype)
            return _exact(operations[node.operation](*args), node.dtype)
        case Reduce():
            indices = _each_index(tuple(map(extent_of, node.axes)))
            found = [
                _value(node.body, inputs, at | dict(zip(node.axes, k, strict=True)))
                for k in indices
            ]
            for term in found if node.operation not in _WRAPPING else ():
                _require_unwrapped(term, node.dtype)
            if not found:
                return of(identity_of(node.operation, node.dtype))
            return _exact(reduce(operations[node.operation], found), node.dtype)
    raise _UnknownError


def _require_unwrapped(value: Size, dtype: str) -> None:
    """An int32 must not wrap. A lone symbol is taken to fit, so a loop's counter needs no check."""
    if dtype == "int32" and not isinstance(value, Symbol):
        fits = (value >= -(2**31)) & (value < 2**31)
        require(fits, "gets the size {}, which overflows int32; compute it in int64", value)


def _exact(value: Size, dtype: str) -> Size:
    """`value`, if it fits or looks like arithmetic on sizes. Kernels wrap, and sizes do not."""
    low, high = dtypes.limits(dtype)
    if dtype == "bool" or (low <= sizes.bounds(value)[0] and sizes.bounds(value)[1] <= high):
        return int(value) if isinstance(value, int) else value
    limit = 2**24 if dtype == "int64" else 2**12
    terms = sizes.terms(value).items()
    is_modest = all(abs(c) <= limit and len(set(factors)) == len(factors) for factors, c in terms)
    is_from_shapes = not any(symbol.signed for symbol in sizes.symbols(value))
    if isinstance(value, int) or not (is_modest and is_from_shapes and dtype in ("int32", "int64")):
        raise _UnknownError
    return value
