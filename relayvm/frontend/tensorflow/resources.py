"""What a graph holds outside its tensors: variables and tables, which all become constants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from relayvm.errors import ParseError
from relayvm.frontend.tensorflow.graph import (
    Graph,
    Node,
    Output,
    origin,
    reachable,
    unchanged_input,
)
from relayvm.frontend.tensorflow.values import Changing, Opaque, Table

_Array: TypeAlias = np.ndarray[Any, Any]

_FILLS_TABLE = ("LookupTableImportV2", "InitializeTableV2")
WRITES_TABLE = (*_FILLS_TABLE, "LookupTableInsertV2", "LookupTableRemoveV2")


def freeze(node: Node, value: _Array | Opaque) -> None:
    if isinstance(value, Opaque):
        dtype = value.kind
    else:
        dtype = "string" if value.dtype.kind in "OS" else value.dtype.name
    node.op, node.inputs, node.attrs = "Const", [], {"value": value, "dtype": dtype}


def _steps(
    ends: Sequence[Node], arguments: Mapping[Output, Output] = {}
) -> Iterator[tuple[Node, list[Output]]]:
    """Each node that `ends` may run, with the outermost outputs that its inputs stand for."""
    for node in reachable(Graph((), (), ends), in_functions=False):
        operands = [arguments.get(found := origin(x), found) for x in node.inputs]
        yield node, operands
        for function in node.graphs:
            passed = operands[len(operands) - len(function.inputs) :]  # A branch has a test first.
            body = node.attrs.get("body")
            given = {
                place: operand
                for port, (place, operand) in enumerate(zip(function.inputs, passed, strict=False))
                if not body or (port < len(body.outputs) and unchanged_input(body, port) == port)
            }
            yield from _steps(function.ends, given)


def assigned_variables(ends: Sequence[Node]) -> set[Node]:
    """The variables that running these nodes would write to."""
    return {operands[0].node for node, operands in _steps(ends) if node.op.startswith("Assign")}


def drop_seed_updates(graph: Graph) -> None:
    """Keras advances a dropout's seed, a pair of integers, even where it drops nothing.

    Those writes go. Their variables can then only be passed around, so no result can miss them.
    """
    if not any(node.op == "AssignVariableOp" for node in reachable(graph)):
        return
    written: dict[Node, set[Node]] = {}
    for node, operands in _steps(graph.ends):
        if node.op == "AssignVariableOp":
            written.setdefault(node, set()).add(operands[0].node)
    seeds = {variable for found in written.values() for variable in found if _is_seed(variable)}
    for node, variables in written.items():
        if variables <= seeds:
            node.op, node.inputs, node.attrs = "NoOp", [], {}
    for variable in seeds:
        freeze(variable, Changing(variable.name, variable.attrs["value"]))


def _is_seed(node: Node) -> bool:
    value = node.attrs.get("value") if node.op == "Const" else None
    return isinstance(value, np.ndarray) and value.shape == (2,) and value.dtype.kind in "iu"


def freeze_live_tables(ends: Sequence[Node], handles: dict[Node, Any]) -> None:
    """Copy the tables that a function has captured. Only their readers know their dtypes."""
    for node, operands in list(_steps(ends)) if handles else ():
        if node.op == "LookupTableFindV2" and (table := operands[0].node) in handles:
            kinds = {"Tkeys": node.attrs["Tin"], "Tvalues": node.attrs["Tout"]}
            content = tf.raw_ops.LookupTableExportV2(table_handle=handles.pop(table), **kinds)
            freeze(table, Table(*(x.numpy() for x in content)))


def freeze_saved(ends: Sequence[Node], prefix: Path | None = None) -> None:
    """Give variables and tables the values that these nodes copy in from constants or a checkpoint.

    A table that they fill in any other way, or twice, stays as it is, and is refused if it is used.
    """
    steps = list(_steps(ends))
    writes = Counter(operands[0].node for node, operands in steps if node.op in WRITES_TABLE)
    saved = _checkpoint_values(steps, prefix) if prefix else {}
    for node, operands in steps:
        if node.op.startswith("Assign") and operands[1] in saved:
            freeze(operands[0].node, saved[operands[1]])
        elif node.op in _FILLS_TABLE and writes[operands[0].node] == 1:
            keys, values = (saved.get(x, _constant(x)) for x in operands[1:])
            if keys is not None and values is not None:
                freeze(operands[0].node, Table(keys, values))


def _constant(output: Output) -> Any:
    return output.node.attrs["value"] if output.node.op == "Const" else None


def _checkpoint_values(
    steps: Sequence[tuple[Node, list[Output]]], prefix: Path
) -> dict[Output, _Array]:
    """What each `RestoreV2` reads for a variable or a table."""
    writes = (x for node, x in steps if node.op.startswith("Assign") or node.op in _FILLS_TABLE)
    wanted = [x for operands in writes for x in operands[1:] if x.node.op == "RestoreV2"]
    places = {node: operands[1:] for node, operands in steps if node.op == "RestoreV2"}
    if not wanted:
        return {}
    values = {}
    try:
        checkpoint = tf.train.load_checkpoint(str(prefix))
        for output in wanted:
            key, part = (_constant(x)[output.port].decode() for x in places[output.node])
            values[output] = np.asarray(checkpoint.get_tensor(key))[_slices(part)]
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise ParseError(f"cannot read the variables in {prefix.parent}: {error}") from error
    return values


def _slices(part: str) -> Any:
    """A partitioned variable's share is written as in "10 4 0,5:-", with a start and a length."""
    if not part:
        return ...
    spans = [span.partition(",") for span in part.split()[-1].split(":")]
    return tuple(slice(int(a), int(a) + int(n)) if n else slice(None) for a, _, n in spans)
