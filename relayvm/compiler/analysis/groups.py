"""A group of operator calls that is to run as one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from relayvm.compiler.analysis.access import Access, Kind, access_of
from relayvm.ir.blocks import Binding, flatten, join_block, split_block
from relayvm.ir.expr import Call, Constant, Expr, Function, Tuple, Var
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.traversal import free_vars
from relayvm.ops.core.operator import Primitive
from relayvm.ops.qnn.conversions import dequantize, quantize
from relayvm.ops.qnn.products import is_zero
from relayvm.sizes import Size


@dataclass(eq=False)
class Group:
    position: int  # That of its last step, in the block.
    shape: tuple[Size, ...]  # That of all its outputs.
    outputs: list[Var]
    members: dict[int, Binding] = field(default_factory=dict)  # By position.
    root: Access | None = None  # Its contraction, or one of its reductions.

    def in_order(self) -> list[Binding]:
        return [self.members[position] for position in sorted(self.members)]

    def inputs(self) -> list[Expr]:
        made = {var for var, _ in self.members.values()}
        used = (atom for _, value in self.in_order() for atom in flatten(value.children()))
        return [atom for atom in dict.fromkeys(used) if atom not in made]


def primitive_call(members: Sequence[Binding], outputs: Sequence[Var]) -> Call:
    """A call of a `Primitive` function of these operator calls. Single values stay inside it."""
    inside: dict[Expr, Expr] = {}
    params: dict[Expr, Var] = {}

    by_layer = {x for _, value in members for x in _layer_parameters(value)}

    def operand(atom: Expr) -> Expr:
        if isinstance(atom, Tuple):
            return Tuple(list(map(operand, atom.fields)))
        is_single = isinstance(atom, Constant) and atom.size == 1
        if atom not in inside and (atom in by_layer or not is_single):
            inside[atom] = params[atom] = Var(f"p{len(params)}", atom.checked_type)
        return inside.get(atom, atom)

    steps = []
    for var, value in members:
        call = value.with_children(list(map(operand, value.children())))
        inside[var] = copy = Var(var.name_hint, var.checked_type)
        steps.append(Binding(copy, call))
    results = [inside[output] for output in outputs]
    body = join_block(steps, results[0] if len(results) == 1 else Tuple(results))
    function = Function(list(params.values()), body, attrs={"Primitive": 1})
    return Call(function, list(params), span=members[-1].value.span)


def _layer_parameters(value: Expr) -> list[Expr]:
    """Scales and zero points differ in each layer, so as inputs they let layers share kernels."""
    if not (isinstance(value, Call) and value.op in (quantize, dequantize)):
        return []
    data, scale, zero = value.args
    found: list[Expr] = [scale] if isinstance(scale, Constant) and (scale.data != 1).any() else []
    is_code = zero.dtype in (data.dtype, value.dtype)
    return [*found, zero] if is_code and not is_zero(zero) else found


def operator_calls(group: Function) -> list[Call]:
    return [value for _, value in split_block(group.body)[0] if isinstance(value, Call)]


def is_one_kernel(function: Function) -> bool:
    """Whether it has the form that `primitive_call` gives, which is all that a schedule takes."""
    steps, result = split_block(to_normal_form(function).body)
    outputs = [result]
    if steps and steps[-1].var is result and isinstance(steps[-1].value, Tuple):
        outputs = list(steps.pop().value.children())
    return (
        all(isinstance(value, Call) and isinstance(value.op, Primitive) for _, value in steps)
        and (len(steps) == 1 or all(access_of(value).kind is not Kind.OPAQUE for _, value in steps))
        and set() < set(outputs) <= {var for var, _ in steps}
        and not free_vars(function)
    )
