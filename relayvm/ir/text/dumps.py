"""Making sense of what TVM's printer writes: its habits, and the data that it leaves out."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relayvm.errors import ParseError
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Var
from relayvm.ir.op import Op
from relayvm.ir.text.metadata import Opaque
from relayvm.ir.traversal import post_order, transform
from relayvm.ir.types import TensorType, Type

# Attributes that TVM prints although they repeat an input or are never read.
_IDLE_ATTRIBUTES = {
    "arange": ("start", "stop", "step"),
    "broadcast_to": ("dtype",),
    "collapse_sum_to": ("dtype",),
}
_MAX_LISTED = 3  # Parameters named in the warning.


class LostWeightsWarning(UserWarning):
    """Relay text refers to constants whose data it does not hold."""


def is_opaque(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(is_opaque, value))
    return isinstance(value, Opaque | Expr)


def describe(value: Any) -> str:
    """A value from the metadata, for a message."""
    if isinstance(value, tuple):
        return describe(next(filter(is_opaque, value), None))
    if not isinstance(value, Opaque):
        return f"a {type(value).__name__}"
    return value.description + " (the text has no #[metadata] section)" * value.is_lost


def is_idle_mark(op: Op, attrs: Mapping[str, Any]) -> bool:
    """Whether a call marks a value with one of TVM's device objects. Here the target decides."""
    return op.name in ("on_device", "device_copy") and any(map(is_opaque, attrs.values()))


def without_tvm_objects(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of a function or a call of one, less TVM's devices, executors and the like."""
    return {k: v for k, v in attrs.items() if not is_opaque(v) and k != "attrs_type_key"}


def operator_attrs(
    op: Op, attrs: Mapping[str, Any], printed_type: Callable[[], Type | None]
) -> dict[str, Any]:
    """The attributes that `op` takes, from those that TVM prints for it."""
    kept = {k: v for k, v in attrs.items() if k not in _IDLE_ATTRIBUTES.get(op.name, ())}
    if op.name.startswith("dyn."):  # It shows the static operator's attributes, unset.
        kept = {k: v for k, v in kept.items() if k in op.defaults or v not in (None, (), "")}
    if op.name == "split" and is_opaque(lost := kept.get("indices_or_sections")):
        kept["indices_or_sections"] = _split_points(lost, kept.get("axis", 0), printed_type())
    return kept


def _split_points(lost: Any, axis: Any, result: Type | None) -> Any:
    """`split`'s sections go to the metadata, but the type of its result tells them too."""
    parts = [part for part in (result.parts() if result else ()) if isinstance(part, TensorType)]
    if not isinstance(lost, tuple):
        return len(parts) or lost
    fitting = [part for part in parts[:-1] if axis in range(-part.rank, part.rank)]
    lengths = [length for part in fitting if isinstance(length := part.shape[axis], int)]
    return tuple(itertools.accumulate(lengths)) if len(lengths) == len(lost) else lost


def warn_of_lost_weights(weights: Sequence[Var], source_name: str) -> None:
    names = [f"%{weight.name_hint}" for weight in weights[:_MAX_LISTED]]
    warnings.warn(
        f"{source_name} has no #[metadata] section, so the data of {len(weights)} constants is "
        f"lost. They are now parameters: {', '.join(names)}{', ...' * (len(weights) > len(names))}."
        " To keep weights, write the text with mod.astext() instead of print(mod).",
        LostWeightsWarning,
        stacklevel=5,
    )


def pass_as_parameters(
    functions: Mapping[str, Function], weights: Sequence[Var]
) -> dict[str, Function]:
    """Give each function a last parameter for each weight that it or its callees use."""
    nodes = {name: set(post_order(function)) for name, function in functions.items()}
    callers: dict[str, set[str]] = {name: set() for name in functions}
    for name, used in nodes.items():
        for node in used:
            if isinstance(node, GlobalVar) and node.name_hint in callers:
                callers[node.name_hint].add(name)

    needs: dict[str, list[Var]] = {name: [] for name in functions}
    for weight in weights:
        pending = {name for name in functions if weight in nodes[name]}
        while pending:
            name = pending.pop()
            if weight not in needs[name][-1:]:
                needs[name].append(weight)
                pending |= callers[name]
    return {name: _with_weights(f, needs[name], needs) for name, f in functions.items()}


def _with_weights(
    function: Function, weights: Sequence[Var], needs: Mapping[str, Sequence[Var]]
) -> Function:
    own: dict[Expr, Var] = {w: Var(w.name_hint, w.type_annotation, w.span) for w in weights}

    def needed_by(callee: Expr) -> Sequence[Var]:
        return needs.get(callee.name_hint, ()) if isinstance(callee, GlobalVar) else ()

    def change(node: Expr) -> Expr:
        for operand in node.args if isinstance(node, Call) else node.children():
            if isinstance(operand, GlobalVar) and needed_by(operand):
                raise ParseError(
                    f"{node.span}: @{operand.name_hint} is used as a value, so the weights that "
                    "it has lost cannot become parameters; write the text with mod.astext()"
                )
        if isinstance(node, Call) and (extra := needed_by(node.op)):
            args = [*node.args, *(own[weight] for weight in extra)]
            return Call(node.op, args, node.attrs, node.type_args, node.span)
        return own.get(node, node)

    if not weights:
        return function
    changed = transform(function, change)
    assert isinstance(changed, Function)
    params = [*function.params, *own.values()]
    return Function(
        params, changed.body, function.ret_type, function.type_params, function.attrs, function.span
    )
