"""How an operator call reads its operands, worked out from its definition."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate
from weakref import WeakKeyDictionary

from relayvm import sizes
from relayvm.compiler.schedule.contraction import find_contraction
from relayvm.compiler.schedule.space import Space, reductions_in, stride_of, volume
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Expr
from relayvm.ir.types import TensorType
from relayvm.kernel import traversal
from relayvm.kernel.nest import Filled
from relayvm.kernel.scalar import Buffer, Load, Lookup, flat_index
from relayvm.kernel.tensor import Tensor, axes_of
from relayvm.ops.core.operator import Primitive, Trace
from relayvm.ops.shape import append
from relayvm.sizes import Size


class Kind(Enum):
    VIEW = auto()  # One operand's elements, in the same order.
    MOVE = auto()  # One operand's elements, evenly spaced along each axis.
    GENERATOR = auto()  # Made from sizes and single values.
    MAP = auto()
    REDUCTION = auto()
    CONTRACTION = auto()
    OPAQUE = auto()


@dataclass(frozen=True)
class Reads:
    """How one operand is read."""

    is_aligned: bool  # At the result's own index, or along its row, or once for its row.
    per_element: Size  # The reads for each element of the result.


@dataclass(frozen=True)
class Access:
    kind: Kind
    reads: tuple[Reads, ...] = ()
    source: int = 0  # The operand of a view or move.
    is_affine: bool = True  # Whether a view only splits axes, so that its indices need no division.
    keeps_rows: bool = True  # Whether a move's last axis is contiguous in its operand.
    outer_axes: frozenset[int] = frozenset()  # The result's axes that its reductions depend on.

    @staticmethod
    def operands(call: Expr) -> list[Expr]:
        return flatten(call.children())


_known: WeakKeyDictionary[Tensor, Access] = WeakKeyDictionary()


def access_of(value: Expr) -> Access:
    if not (isinstance(value, Call) and isinstance(value.op, Primitive)) or value.op is append:
        return Access(Kind.OPAQUE)
    trace = value.op.trace([arg.checked_type for arg in value.args], value.attrs)
    if not isinstance(trace.type, TensorType) or isinstance(trace.results[0], Filled):
        return Access(Kind.OPAQUE)
    if trace.results[0] not in _known:
        _known[trace.results[0]] = _analyze(trace)
    return _known[trace.results[0]]


def _analyze(trace: Trace) -> Access:
    (result,) = trace.results
    body, axes = result.body, axes_of(result.index)
    reductions = reductions_in(body)
    outer = frozenset(
        a for a, i in enumerate(result.index) if any(i in r.symbols for r in reductions)
    )
    reads = tuple(_reads(result, buffer, outer if reductions else None) for buffer in trace.inputs)
    if reductions:
        space = Space.of([result], [Buffer("", result.shape, result.dtype)])
        return Access(
            Kind.CONTRACTION if find_contraction(space) else Kind.REDUCTION, reads, outer_axes=outer
        )
    if isinstance(body, Load) and not traversal.lookups(body.offset):
        source = trace.inputs.index(body.buffer)
        may_hold_all = body.buffer.size == result.size or _counts_are_checked(trace, body.buffer)
        if may_hold_all and body.offset == flat_index(result.index, result.shape):
            is_affine = _counts(body.buffer.shape) <= _counts(result.shape)
            return Access(Kind.VIEW, reads, source, is_affine)
        if all(stride_of(body.offset, axis) is not None for axis in axes):
            keeps_rows = not axes or stride_of(body.offset, axes[-1]) in (0, 1)
            return Access(Kind.MOVE, reads, source, keeps_rows=keeps_rows)
    is_generator = (
        all(buffer.size == 1 for buffer in trace.inputs) and len(list(traversal.walk(body))) < 3
    )
    return Access(Kind.GENERATOR if is_generator or not trace.inputs else Kind.MAP, reads)


def _counts(shape: tuple[Size, ...]) -> set[Size]:
    return set(accumulate(shape, operator.mul, initial=1))


def _counts_are_checked(trace: Trace, buffer: Buffer) -> bool:
    wanted = sizes.equal(buffer.size, trace.results[0].size)
    return any(requirement.condition == wanted for requirement in trace.requirements)


def _reads(result: Tensor, buffer: Buffer, outer: frozenset[int] | None) -> Reads:
    found = [load for load in traversal.loads(result.body) if load.buffer is buffer]
    reductions = reductions_in(result.body)
    per_element: Size = 0
    for load in found:
        per_element += volume(axis for r in reductions for axis in r.axes if axis in load.symbols)
    is_direct = not any(isinstance(symbol, Lookup) for load in found for symbol in load.symbols)
    return Reads(is_direct and all(_is_aligned(result, load, outer) for load in found), per_element)


def _is_aligned(result: Tensor, load: Load, outer: frozenset[int] | None) -> bool:
    shape = load.buffer.shape
    if len(shape) != result.rank:
        return False
    if outer is None:
        shared = max((axis + 1 for axis, dim in enumerate(shape) if dim != 1), default=0)
    else:
        shared = max(outer, default=-1) + 1
    start = flat_index((*result.index[:shared], *[0] * (result.rank - shared)), shape)
    if shape[:shared] != result.shape[:shared]:
        return False
    within_row = sizes.symbols(load.offset - start)
    return load.offset == start if outer is None else within_row.isdisjoint(result.index[:shared])
