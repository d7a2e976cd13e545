"""The values of a SavedModel's variables, found by reading its restoring graph, not running it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from relayvm.errors import ParseError
from relayvm.frontend.tensorflow.graph import Node, Output, in_order, origin


def restore_variables(restore: Node, prefix: Path) -> Iterator[tuple[Node, np.ndarray[Any, Any]]]:
    """The node and the saved value of each variable that the node `restore` would set."""
    assignments = [(v, *place) for v, place in _assignments([restore], {}) if place]
    if not assignments:
        return
    try:
        checkpoint = tf.train.load_checkpoint(str(prefix))
        for variable, key, part in assignments:
            yield variable, np.asarray(checkpoint.get_tensor(key))[_slices(part)]
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise ParseError(f"cannot read the variables in {prefix.parent}: {error}") from error


def assigned_variables(ends: list[Node]) -> set[Node]:
    """The variables that running these nodes would write to."""
    return {variable for variable, _ in _assignments(ends, {})}


def _assignments(
    ends: list[Node], arguments: Mapping[Output, Output]
) -> Iterator[tuple[Node, tuple[str, str] | None]]:
    """Each variable that is written, with its key and part if the value is from the checkpoint."""

    def outer(output: Output) -> Output:
        return arguments.get(found := origin(output), found)

    for node in in_order(ends, Node.sources):
        if node.op.endswith("PartitionedCall") and (function := node.attrs["f"]):
            given = dict(zip(function.inputs, map(outer, node.inputs), strict=False))
            yield from _assignments(function.ends, given)
        elif node.op.startswith("Assign"):
            variable, (source, port) = map(outer, node.inputs)
            if source.op == "RestoreV2":
                key, part = (outer(x).node.attrs["value"][port].decode() for x in source.inputs[1:])
                yield variable.node, (key, part)
            else:
                yield variable.node, None


def _slices(part: str) -> Any:
    """A partitioned variable's share is written as in "10 4 0,5:-", with a start and a length."""
    if not part:
        return ...
    spans = [span.partition(",") for span in part.split()[-1].split(":")]
    return tuple(slice(int(a), int(a) + int(n)) if n else slice(None) for a, _, n in spans)
