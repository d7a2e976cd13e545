"""Finding all that is wrong with a graph's operators at once, before any is converted."""

from __future__ import annotations

from collections.abc import Iterable

from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend.failures import refuse_operators
from relayvm.frontend.tensorflow.graph import Node
from relayvm.frontend.tensorflow.registry import all_converters

_UPDATES = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update")
CHANGES_STATE = {
    *(f"Assign{how}{kind}" for how in ("", "Add", "Sub") for kind in ("", "VariableOp")),
    *(f"{r}Scatter{nd}{how}" for r in ("", "Resource") for nd in ("", "Nd") for how in _UPDATES),
    *("StridedSliceAssign", "ResourceStridedSliceAssign", "RngReadAndSkip", "CountUpTo"),
}
_UNFROZEN = ("Variable", "VariableV2", "VarHandleOp")
# These stand for inputs, or are rewritten before the walk.
_STRUCTURAL = ("_Arg", "Switch", "_SwitchN", "Merge", "Enter", "Exit", "NextIteration", "LoopCond")


def require_supported(nodes: Iterable[Node]) -> None:
    found: dict[str, list[str]] = {}
    for node in sorted(nodes, key=lambda node: node.name):
        if node.op in CHANGES_STATE or node.op.startswith(("Apply", "ResourceApply")):
            raise UnsupportedError(
                f'the graph changes its variables, at node "{node.name}" ({node.op}), but they '
                "become constants; trace it for inference, with any state as inputs and outputs"
            )
        if node.op not in all_converters() and node.op not in _STRUCTURAL:
            found.setdefault(node.op, []).append(node.name)
    variables = [name for op in _UNFROZEN for name in found.pop(op, ())]
    placeholders = found.pop("Placeholder", [])
    refuse_operators(found)
    if variables:
        raise InputError(
            f'the graph does not hold the value of its variable "{variables[0]}"; '
            "freeze it, or import the SavedModel"
        )
    if placeholders:
        raise UnsupportedError(
            f'the graph needs "{placeholders[0]}", which is neither an input nor a variable'
        )
