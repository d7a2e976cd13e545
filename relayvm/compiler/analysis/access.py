"""How an operator call reads its operands, worked out from its definition."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import accumulate
from typing import TypeGuard
from weakref import WeakKeyDictionary

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.patterns import find_contraction, find_product
from relayvm.compiler.analysis.space import Space, reductions_in, stride_of, volume
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.ir.folding import decodes
from relayvm.ir.types import TensorType
from relayvm.kernel import traversal
from relayvm.kernel.nest import Filled
from relayvm.kernel.scalar import Buffer, Checked, Choice, Guard, Load, Lookup, Scalar, flat_index
from relayvm.kernel.tensor import Stored, Tensor, axes_of
from relayvm.ops.core.operator import Primitive, Trace
from relayvm.ops.core.shapes import Elementwise
from relayvm.ops.devices import MARKS
from relayvm.ops.shape import reshape
from relayvm.ops.vm.packed import pack_panels
from relayvm.ops.vm.sequences import GROWING
from relayvm.sizes import Size


class Kind(Enum):
    VIEW = auto()  # One operand's elements, in the same order.
    MOVE = auto()  # One operand's elements, evenly spaced along each axis.
    GENERATOR = auto()  # Made from sizes and single values.
    MAP = auto()
    REDUCTION = auto()
    CONTRACTION = auto()
    TRANSFORM = auto()  # Makes a block of elements at a time.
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
    rearranges_rows: bool = False  # Whether it only permutes or splits the axes before the last.
    is_elementwise: bool = False  # Whether it means the same in any order of axes.
    is_product: bool = False  # Whether it is one sum of products, even with a single row.
    can_fail: bool = False  # On some data, such as an index that is out of range.
    only_moves: bool = False  # Whether each element is one of those of its operands of that dtype.
    outer_axes: frozenset[int] = frozenset()  # The result's axes that its reductions depend on.

    @staticmethod
    def operands(call: Expr) -> list[Expr]:
        return flatten(call.children())


_known: WeakKeyDictionary[Tensor, Access] = WeakKeyDictionary()


def access_of(value: Expr) -> Access:
    if (
        not (isinstance(value, Call) and isinstance(value.op, Primitive))
        or value.op in (*GROWING, *MARKS)
        or not value.op.is_pure
    ):
        return Access(Kind.OPAQUE)
    trace = value.op.trace([arg.checked_type for arg in value.args], value.attrs)
    if not isinstance(trace.type, TensorType) or isinstance(trace.results[0], Filled):
        return Access(Kind.OPAQUE)
    if trace.results[0] not in _known:
        can_fail = any(isinstance(node, Checked) for node in traversal.walk(trace.results[0].body))
        only_moves = _is_copy(trace.results[0].body)
        access = _analyze(trace)
        if value.op is reshape and access.kind is not Kind.VIEW and trace.inputs[0].shape:
            # Only the run's check of the counts shows that each element keeps its place.
            access = Access(Kind.VIEW, access.reads, 0, is_affine=False)
        _known[trace.results[0]] = replace(access, can_fail=can_fail, only_moves=only_moves)
    return _known[trace.results[0]]


def _is_copy(value: Scalar) -> bool:
    match value:
        case Guard(_, then, otherwise):
            return _is_copy(then) and _is_copy(otherwise) and not _reads_floats(value.condition)
        case Load():
            return not _reads_floats(*traversal.children(value))
    return False


def _reads_floats(*values: Scalar) -> bool:
    return any(load.dtype in dtypes.FLOATS for load in traversal.loads(*values))


def continues_decoding(value: Expr, earlier: Container[Expr]) -> TypeGuard[Call]:
    """Whether a step is part of the decoding of narrow weights, given the `earlier` such steps."""
    if not (isinstance(value, Call) and isinstance(value.op, Primitive)):
        return False
    operands = flatten(value.args)
    if not all(isinstance(x, Constant) or x in earlier for x in operands):
        return False
    if decodes(value):
        return True
    is_move = value.op is pack_panels or access_of(value).only_moves
    return is_move and any(x in earlier for x in operands)


def _analyze(trace: Trace) -> Access:
    (result,) = trace.results
    body, reductions = result.body, reductions_in(result.body)
    outer = frozenset(
        a for a, i in enumerate(result.index) if any(i in r.symbols for r in reductions)
    )
    reads = tuple(_reads(result, buffer, outer if reductions else None) for buffer in trace.inputs)
    if reductions:
        space = Space.of([result], [Buffer("", result.shape, result.dtype)])
        kind = Kind.CONTRACTION if find_contraction(space) else Kind.REDUCTION
        return Access(kind, reads, is_product=find_product(space) is not None, outer_axes=outer)
    nodes = list(traversal.walk(body))
    if any(isinstance(node, Choice) for node in nodes):
        return Access(Kind.TRANSFORM, reads)
    if isinstance(body, Load) and (move := _as_move(trace, body, reads)):
        return move
    is_tiny = len(nodes) < 3
    if not trace.inputs or (is_tiny and all(buffer.size == 1 for buffer in trace.inputs)):
        return Access(Kind.GENERATOR, reads)
    operands = result.operands if isinstance(result, Elementwise) else ()
    buffers = [operand.buffer for operand in operands if isinstance(operand, Stored)]
    return Access(Kind.MAP, reads, is_elementwise=buffers == list(trace.inputs))


def _as_move(trace: Trace, load: Load, reads: tuple[Reads, ...]) -> Access | None:
    (result,), buffer = trace.results, load.buffer
    strides = [stride_of(load.offset, axis) for axis in axes_of(result.index)]
    if None in strides or traversal.lookups(load.offset):
        return None
    source, has_same_rows = (
        trace.inputs.index(buffer),
        buffer.shape[-1:] == result.shape[-1:] != (1,),
    )
    holds_all = buffer.size == result.size or _counts_are_checked(trace, buffer)
    if holds_all and load.offset == flat_index(result.index, result.shape):
        is_affine = _counts(buffer.shape) <= _counts(result.shape)
        return Access(
            Kind.VIEW, reads, source, is_affine, rearranges_rows=is_affine and has_same_rows
        )
    keeps_rows = not strides or strides[-1] in (0, 1)
    is_transpose = Counter(buffer.shape) == Counter(result.shape) and 0 not in strides
    return Access(
        Kind.MOVE, reads, source, True, keeps_rows, keeps_rows and is_transpose and has_same_rows
    )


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
    is_aligned = all(_is_aligned(result, load, outer) for load in found)
    return Reads(is_direct and is_aligned and not _is_guarded(result, buffer), per_element)


def _is_guarded(result: Tensor, buffer: Buffer) -> bool:
    """What is read under a guard cannot leave a loop, so a sum there would run for each element."""
    guards = [node for node in traversal.walk(result.body) if isinstance(node, Guard)]
    arms = [arm for node in guards for arm in (node.then, node.otherwise)]
    return any(load.buffer is buffer for load in traversal.loads(*arms))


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
    if outer is None:
        return load.offset == start
    passes = [s for s in sizes.symbols(load.offset - start) if s.extent is not None]
    return set(passes).isdisjoint(result.index[:shared]) and volume(passes) in (
        1,
        sizes.product(shape[shared:]),
    )
