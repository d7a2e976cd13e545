"""A fused group without its names, so that groups that differ only in those share kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from relayvm import sizes
from relayvm.compiler.analysis.access import access_of
from relayvm.ir.attrs import Attrs
from relayvm.ir.blocks import split_block
from relayvm.ir.expr import Call, Constant, Expr, Function, Tuple
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Buffer, Checked, Literal, Scalar
from relayvm.kernel.tensor import Stored, Tensor, compute
from relayvm.ops.core.operator import Primitive
from relayvm.sizes import Size, Symbol


@dataclass(frozen=True)
class Filler:
    """A constant of one element."""

    shape: tuple[Size, ...]
    value: Literal


# A number counts through the inputs, and then through the operators' results.
Operand: TypeAlias = "int | Filler | tuple[Operand, ...]"


class Operator(NamedTuple):
    op: Primitive
    attrs: Attrs
    operands: tuple[Operand, ...]
    can_fail: bool


@dataclass(frozen=True)
class CanonicalGroup:
    """With a target and a device, this is all that the group's kernels depend on."""

    inputs: tuple[tuple[tuple[Size, ...], str], ...]  # The shape and dtype of each.
    operators: tuple[Operator, ...]
    result: Operand

    @property
    def name(self) -> str:
        return "_".join(each.op.name.rpartition(".")[2] for each in self.operators)


class Instance(NamedTuple):
    """One use of a group: what each of its numbered sizes stands for there."""

    group: CanonicalGroup
    sizes: Mapping[Symbol, Size]


def canonicalize(function: Function) -> Instance:
    bindings, result = split_block(function.body)
    calls = [(var, value) for var, value in bindings if isinstance(value, Call)]
    mentioned = sizes.symbols(*(size for param in function.params for size in param.shape))
    mentioned = mentioned.union(*(call.attrs.symbols for _, call in calls))
    # Their order decides that of a polynomial's terms, so the numbering keeps it.
    in_order = sorted(mentioned, key=lambda symbol: symbol.order)
    numbered: dict[Symbol, Symbol] = {s: _numbered(n, s.signed) for n, s in enumerate(in_order)}
    numbers = {var: n for n, var in enumerate([*function.params, *(var for var, _ in calls)])}
    tuples: dict[Expr, Expr] = dict(bindings)

    def operand(atom: Expr) -> Operand:
        if isinstance(atom, Constant):
            return Filler(atom.shape, Literal(atom.data.tobytes(), atom.dtype))
        if isinstance(atom, Tuple):
            return tuple(map(operand, atom.fields))
        return numbers[atom] if atom in numbers else operand(tuples[atom])

    def operator(call: Call) -> Operator:
        assert isinstance(call.op, Primitive)
        attrs, operands = call.attrs.substitute(numbered), tuple(map(operand, call.args))
        return Operator(call.op, attrs, operands, access_of(call).can_fail)

    inputs = tuple(
        (tuple(sizes.substitute(size, numbered) for size in param.shape), param.dtype)
        for param in function.params
    )
    group = CanonicalGroup(inputs, tuple(operator(call) for _, call in calls), operand(result))
    return Instance(group, {new: old for old, new in numbered.items()})


@cache
def _numbered(number: int, signed: bool) -> Symbol:
    symbol = Symbol(f"s{number}", signed=signed)
    symbol.order = (0, "", number)  # Before every index that a schedule makes, as the original is.
    return symbol


def compose(group: CanonicalGroup) -> tuple[tuple[Buffer, ...], list[Tensor]]:
    """Buffers for the group's inputs, and its results as functions of those."""
    inputs = tuple(Buffer(f"p{n}", *type_) for n, type_ in enumerate(group.inputs))
    values: list[Any] = list(map(Stored, inputs))

    def value_of(operand: Operand) -> Any:
        if isinstance(operand, Filler):
            return compute(operand.shape, lambda index: operand.value)
        return values[operand] if isinstance(operand, int) else tuple(map(value_of, operand))

    for origin, (op, attrs, operands, can_fail) in enumerate(group.operators):
        made, _ = op.run_definition(value_of(operands), attrs)
        values.append(_with_origin(made, origin) if can_fail else made)
    results = value_of(group.result)
    return inputs, list(results) if isinstance(results, Sequence) else [results]


def _with_origin(tensor: Tensor, origin: int) -> Tensor:
    """Mark the operator's own checks, so that a failure can name its node."""

    def mark(node: Scalar) -> Scalar:
        if not isinstance(node, Checked) or node.origin is not None:
            return node
        return Checked(node.condition, node.value, node.message, node.details, origin, node.dtype)

    return compute(tensor.shape, lambda index: traversal.transform(tensor[index], mark))
