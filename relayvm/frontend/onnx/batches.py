"""Broadcasting the inputs' batches at the start of a model, where that changes no answer.

A mask meets the data only in the first layer's attention. If their batches are namesakes, the batch
may grow there, and so the first layer would need kernels of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.namesakes import broadcast_parts
from relayvm.frontend.recipes.reshaping import expanded
from relayvm.ir.blocks import BlockBuilder, flatten, is_atom, operand_count
from relayvm.ir.expr import Call, Expr, Tuple, TupleGetItem, Var
from relayvm.ir.types import TensorType, substitute_sizes, walk_type
from relayvm.kernel import traversal
from relayvm.kernel.nest import Filled
from relayvm.kernel.scalar import Load, Reduce, Scalar, extent_of
from relayvm.kernel.tensor import Tensor
from relayvm.ops.core.operator import Composite, Primitive
from relayvm.ops.vm.checks import checks_of
from relayvm.sizes import Compound, Size, Symbol


def broadcast_at_start(block: Builder, inputs: Sequence[Var], results: Sequence[Expr]) -> None:
    """Rewrite the block, if its results have one batch and no step mixes the rows of a smaller."""
    batch = next((shape[0] for shape in _shapes(*results) if shape), 1)
    whole = {part: batch for part in broadcast_parts(batch) if isinstance(part, Symbol)}
    if not isinstance(batch, Compound) or not isinstance(sizes.tied(batch), Symbol):
        return

    def grows(*values: Expr) -> bool:
        return any(sizes.substitute(x, whole) != x for shape in _shapes(*values) for x in shape)

    steps = block.bindings
    if grows(*results) or any(operand_count(x) < len(x.children()) for _, x in steps):
        return
    if any(grows(x) and not _is_batched(x, whole) for x in inputs):
        return
    growing = {var: x for var, x in steps if grows(var, *_operands(x))}
    others = [x for x in growing.values() if not isinstance(x, TupleGetItem)]
    parts = [part for value in others for part in _primitives(value)]
    if not all(_keeps_rows_apart(part, whole) for part in parts):
        return

    block.bindings = []
    new: dict[Expr, Expr] = {
        x: block.emit(expanded(x, (batch, *x.shape[1:]))) for x in inputs if grows(x)
    }
    for var, value in steps:
        if var in growing:
            # What does not fit must still fail, though the larger operands would fit.
            for check in (x for part in _primitives(value) for x in checks_of(part)):
                block.emit(check)
            value = _on(value, new, whole)
            if grows(var):
                new[var] = var = Var(var.name_hint, substitute_sizes(var.checked_type, whole))
        block.bind(var, value)


def _shapes(*values: Expr) -> list[list[Size]]:
    types = (part for value in values for part in walk_type(value.checked_type))
    return [[x for x in t.shape if x is not None] for t in types if isinstance(t, TensorType)]


def _is_batched(value: Expr, batches: Mapping[Symbol, Size]) -> bool:
    return value.shape[0] in batches and sizes.symbols(*value.shape[1:]).isdisjoint(batches)


def _operands(value: Expr) -> list[Expr]:
    return [value] if is_atom(value) else flatten(value.children())


def _primitives(value: Expr) -> Iterator[Expr]:
    """A step, or those that its operator is made of."""
    if isinstance(value, Call) and isinstance(value.op, Composite):
        inner = BlockBuilder()
        inner.span = value.span
        inner.emit(value.op.expand(inner, value.args, value.attrs))
        for _, step in inner.bindings:
            yield from _primitives(step)
    else:
        yield value


def _on(value: Expr, new: Mapping[Expr, Expr], whole: Mapping[Symbol, Size]) -> Expr:
    if isinstance(value, Call):
        args = [_on(x, new, whole) for x in value.args]
        return Call(value.op, args, value.attrs.substitute(whole), span=value.span)
    if isinstance(value, Tuple | TupleGetItem):
        return value.with_children([_on(x, new, whole) for x in value.children()])
    return new.get(value, value)


def _keeps_rows_apart(step: Expr, batches: Mapping[Symbol, Size]) -> bool:
    """Whether each row of a result follows from that row of the operands, at any size of batch."""
    if not (isinstance(step, Call) and isinstance(step.op, Primitive) and step.op.is_pure):
        return False
    trace = step.op.trace([arg.checked_type for arg in step.args], step.attrs)
    return all(_is_by_row(result, set(batches)) for result in trace.results)


def _is_by_row(result: Tensor, batches: set[Symbol]) -> bool:
    if isinstance(result, Filled) or not result.rank:
        return False
    row, batch = result.index[0], broadcast_parts(result.shape[0])

    def sizes_within_a_row(node: Scalar) -> list[Size]:
        if isinstance(node, Load) and batches & sizes.symbols(*node.buffer.shape[:1]):
            rows, *others = node.buffer.shape
            if not broadcast_parts(rows) <= batch:
                return [rows]
            own_row = row if rows == result.shape[0] else row * (1 - sizes.equal(rows, 1))
            return [node.offset - own_row * sizes.product(others), *others]
        extents = map(extent_of, node.axes) if isinstance(node, Reduce) else ()
        return [*(part for part in node.parts() if not isinstance(part, Scalar)), *extents]

    found = [size for node in traversal.walk(result.body) for size in sizes_within_a_row(node)]
    used = {atom for size in (*found, *result.shape[1:]) for atom in sizes.atoms(size)}
    return batch <= batches and used.isdisjoint({row, *batches})
