"""From fused Relay to a plan in which all runs on the host, and nothing is released or shared."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from relayvm.compiler.analysis.access import Kind, access_of
from relayvm.compiler.analysis.groups import operator_calls, primitive_call
from relayvm.compiler.plan.data import (
    Append,
    Block,
    Branch,
    Function,
    Item,
    Iterate,
    Launch,
    Operation,
    Plan,
    Region,
    SizeScalar,
    Step,
    TailCall,
    View,
)
from relayvm.compiler.plan.loops import find_loop, is_call_of
from relayvm.ir import expr
from relayvm.ir.adt import Match
from relayvm.ir.blocks import (
    Binding,
    flatten,
    is_function_call,
    is_primitive,
    split_block,
    tail_step,
)
from relayvm.ir.expr import Call, Expr, GlobalVar, If, Tuple, TupleGetItem, Var
from relayvm.ir.module import IRModule
from relayvm.ir.traversal import free_vars, post_order
from relayvm.ir.types import TensorType, TupleType, walk_type
from relayvm.kernel.nest import Filled
from relayvm.ops.core.operator import Primitive
from relayvm.ops.creation import from_sizes
from relayvm.ops.devices import MARKS
from relayvm.ops.vm.sequences import GROWING


def build_plan(module: IRModule) -> Plan:
    nodes = (node for function in module.definitions.values() for node in post_order(function))
    called = {node.name_hint for node in nodes if isinstance(node, GlobalVar)}
    return Plan(
        tuple(
            Function(name, f.params, _block(f.body, name), find_loop(name, f), name in called)
            for name, f in module.definitions.items()
        )
    )


def _block(body: Expr, returns_from: str | None) -> Block:
    """`returns_from` names the function, if the block is in its tail position."""
    bindings, result = split_block(body)
    tail = tail_step(bindings, result)
    if returns_from is not None and tail and (leaving := _leaving(tail.value, returns_from)):
        return Block((*_in_regions(_steps(bindings[:-1], leaving.inputs)), leaving), None)
    return Block(tuple(_in_regions(_steps(bindings, [result]))), result)


def _leaving(value: Expr, function: str) -> Branch | TailCall | Iterate | None:
    inputs = tuple(free_vars(value))
    if isinstance(value, If | Match):
        return Branch(value, inputs, (), tuple(_block(x, function) for x in value.children()[1:]))
    if is_function_call(value):
        return (Iterate if is_call_of(function, value) else TailCall)(value, inputs, ())
    return None


def _steps(bindings: Sequence[Binding], needed: Sequence[Expr]) -> list[Step]:
    fields = {
        (value.tuple_value, value.index): var
        for var, value in reversed(bindings)
        if isinstance(value, TupleGetItem)
    }
    steps: list[Step] = []
    under: dict[Expr, Expr] = {}  # The tensor that each view is of.
    made: set[Var] = set()
    tuples: set[Expr] = set()  # A launch's several outputs, made a tuple only if that is used.
    for var, value in bindings:
        access = access_of(value)
        source = access.operands(value)[access.source] if access.kind is Kind.VIEW else None
        if var in made:
            continue
        if isinstance(value, Call) and source is not None and source.rank and var.rank:
            under[var] = under.get(source, source)
            steps.append(View(value, (under[var],), (var,)))
        elif call := _as_group(Binding(var, value)):
            outputs: tuple[Var, ...] = (var,)
            if isinstance(var.checked_type, TupleType):
                types = enumerate(var.checked_type.fields)
                outputs = tuple(fields.get((var, i)) or Var("", type_) for i, type_ in types)
            made.update(outputs)
            inputs = tuple(under.get(x, x) for x in call.args)
            steps.append(Launch(call, inputs, outputs, var, base=_base_of(call)))
            if var not in outputs:
                tuples.add(var)
                steps.append(Operation(Tuple(outputs), outputs, (var,)))
        else:
            steps.append(_without_kernel(var, value))
    return _without_unused(steps, set(needed), tuples)


def _as_group(binding: Binding) -> Call | None:
    value = binding.value
    if not isinstance(value, Call) or value.op in (*GROWING, *MARKS) or _is_size_scalar(value):
        return None
    if isinstance(value.op, Primitive):
        return primitive_call([binding], [binding.var])
    return value if is_primitive(value.op) else None


def _base_of(group: Call) -> int | None:
    """The position of the input that the group's nest writes into, if there is one."""
    assert isinstance(group.op, expr.Function)
    call = operator_calls(group.op)[0]
    assert isinstance(call.op, Primitive)
    trace = call.op.trace([arg.checked_type for arg in call.args], call.attrs)
    result = next(iter(trace.results), None)
    if not isinstance(result, Filled) or result.base is None:
        return None
    operand = flatten(call.args)[trace.inputs.index(result.base)]
    return group.op.params.index(operand) if isinstance(operand, Var) else None


def _is_size_scalar(call: Call) -> bool:
    return call.op is from_sizes and call.rank == 0 and call.dtype in ("int64", "bool")


def _without_kernel(var: Var, value: Expr) -> Step:
    inputs, outputs = tuple(free_vars(value)), (var,)
    if isinstance(value, If | Match):
        return Branch(value, inputs, outputs, tuple(_block(x, None) for x in value.children()[1:]))
    if isinstance(value, Call) and _is_size_scalar(value):
        return SizeScalar(value, inputs, outputs)
    if isinstance(value, Call) and value.op in GROWING:
        return Append(value, value.args, outputs)
    return Operation(value, inputs, outputs)


def _without_unused(steps: Sequence[Step], used: set[Expr], tuples: set[Expr]) -> list[Step]:
    kept = []
    for step in reversed(steps):
        is_unused = used.isdisjoint(step.outputs)
        if is_unused and isinstance(step, View):
            step = replace(step, inputs=(), outputs=())
        if not (is_unused and tuples.intersection(step.outputs)):
            used.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def _in_regions(steps: Sequence[Step]) -> Iterator[Item]:
    """A region ends where the sizes of later steps may depend on data."""
    run: list[Launch | View | SizeScalar] = []
    for step in steps:
        if isinstance(step, Launch | View | SizeScalar):
            run.append(step)
        is_trimmed = isinstance(step, Launch) and _has_unknown_sizes(step)
        if run and (is_trimmed or step is not run[-1] or step is steps[-1]):
            yield Region(tuple(run), is_trimmed)
            run = []
        if isinstance(step, Operation | Append | Branch):
            yield step


def _has_unknown_sizes(launch: Launch) -> bool:
    types = (t for call in launch.calls for t in walk_type(call.checked_type))
    return any(isinstance(t, TensorType) and None in t.shape for t in types)
