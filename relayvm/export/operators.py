"""One operator call as nodes: by a rule if ONNX has the operator, or else from its definition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relayvm import sizes
from relayvm.export.definitions import from_definition
from relayvm.export.graph import Value, require_dtype
from relayvm.export.nests import from_nest
from relayvm.export.rules import RULES
from relayvm.export.scope import Scope
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Tuple
from relayvm.ir.types import TensorType, Type
from relayvm.kernel.nest import Filled
from relayvm.ops.core.operator import Operator, Primitive
from relayvm.ops.core.shapes import Elementwise


def export_call(scope: Scope, call: Call, operands: Sequence[Value], result: Type) -> list[Value]:
    """`operands` has the call's tuples opened, and so has the answer."""
    assert isinstance(call.op, Operator)
    atoms = flatten(call.args)
    typed = {atom: replace(x, shape=atom.shape) for atom, x in zip(atoms, operands, strict=True)}
    types = [part for part in result.parts() or [result] if isinstance(part, TensorType)]
    for dtype in [*(x.dtype for x in operands), *(type_.dtype for type_ in types)]:
        require_dtype(dtype)
    # Runtimes and the checker refuse many nodes that are sure to give nothing.
    if all(0 in t.shape and sizes.symbols(*t.sizes) <= scope.known.keys() for t in types):
        empty = [scope.expand(scope.constant(0, t.dtype), t.sizes) for t in types]
        return [replace(value, shape=t.sizes) for value, t in zip(empty, types, strict=True)]

    found = None
    if rule := RULES.get(call.op.name):
        args = [
            [typed[x] for x in a.fields] if isinstance(a, Tuple) else typed[a] for a in call.args
        ]
        found = rule(scope, result, *args, **call.attrs)
    if found is None:
        found = _from_kernel(scope, call, [typed[atom] for atom in atoms])

    values = [found] if isinstance(found, Value) else found
    return [
        replace(scope.cast(value, type_.dtype), shape=type_.sizes)
        for value, type_ in zip(values, types, strict=True)
    ]


def _from_kernel(scope: Scope, call: Call, operands: Sequence[Value]) -> list[Value]:
    assert isinstance(call.op, Primitive)
    trace = call.op.trace([arg.checked_type for arg in call.args], call.attrs)
    inputs = dict(zip(trace.inputs, operands, strict=True))
    # ONNX's own operators check that sizes broadcast, but an index that we compute is clamped.
    for needed in [] if isinstance(trace.results[0], Elementwise) else trace.requirements:
        if sizes.symbols(needed.condition) <= scope.known.keys():
            holds = scope.cast(scope.size(needed.condition), "bool")
            scope.graph.require(holds, f"{call.op.name} {needed.message.replace('{}', '?')}")
    failure = f"{call.op.name} was given a bad index or value"
    filled = [result for result in trace.results if isinstance(result, Filled)]
    if filled:
        return from_nest(scope, filled, inputs, failure)
    return [from_definition(scope, result, inputs, failure) for result in trace.results]
