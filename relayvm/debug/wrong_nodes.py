"""Finding the first node that relayvm computes otherwise than its framework."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from relayvm.debug.differences import Judge
from relayvm.debug.graph import graph_of
from relayvm.debug.originals.base import Exposed
from relayvm.debug.running import Failure, outcome
from relayvm.errors import Error
from relayvm.ir.blocks import split_block
from relayvm.ir.expr import Constant, Expr, Tuple, Var
from relayvm.ir.halves import rounded
from relayvm.ir.interpreter import Interpreter, Place
from relayvm.ir.module import IRModule


class WrongNode(NamedTuple):
    names: tuple[str, ...]  # Its own, and then those of the loops, branches and calls around it.
    place: str  # The same in words.
    difference: str


def wrong_node(exposed: Exposed, judge: Judge) -> WrongNode | None:
    if not (differences := _differences(exposed, judge)):
        return None
    node = exposed.values[first := min(differences)]
    place = f'"{node.node}" ({node.operator})'
    with suppress(Error):  # Not every body runs by itself, and then the node that holds it will do.
        for when, inner in node.inside():
            if found := wrong_node(inner, judge):
                place = f"{found.place}, in {when} of {place}"
                return WrongNode((*found.names, node.node), place, found.difference)
    return WrongNode((node.node,), place, differences[first])


def _differences(exposed: Exposed, judge: Judge) -> dict[int, str]:
    """How the values that are wrong differ, by position.

    Each tensor is replaced by the framework's once it has been judged. So every node gets the
    framework's operands, and neither rounding nor a fault is passed on to be blamed on another.
    """
    graph, wanted = graph_of(exposed.module), [each.value for each in exposed.values]
    found: dict[int, str | None] = {}
    positions: dict[Expr, list[int]] = defaultdict(list)
    for position, atom in enumerate(_results(graph.module, len(wanted))):
        if isinstance(atom, Constant):
            found[position] = judge.difference(atom.data, wanted[position])
        else:
            positions[atom].append(position)

    def watch(var: Var, value: Any, place: Place) -> None:
        # A node that was imported as doing nothing shares its operand's variable.
        for position in positions.get(var, ()):
            want, type_ = wanted[position], var.checked_type
            got = interpreter.converter.to_python(rounded(value, type_), type_)
            found[position] = judge.difference(got, want)
            if isinstance(want, np.ndarray) and np.shape(value) == want.shape:
                value = cast(dict[Expr, Any], place.values)[var] = want.astype(value.dtype)

    interpreter = Interpreter(graph.module, watch=watch)
    feed = {
        param.name_hint: exposed.inputs[param.name_hint] for param in graph.module["main"].params
    }
    if isinstance(result := outcome(interpreter.invoke, "main", feed), Failure):
        missed = [n for n, x in enumerate(wanted) if n not in found and isinstance(x, np.ndarray)]
        found |= {n: judge.difference(result, wanted[n]) for n in missed[:1]}
    return {position: difference for position, difference in found.items() if difference}


def _results(module: IRModule, count: int) -> Sequence[Expr]:
    """The atoms that `main` returns."""
    bindings, result = split_block(module["main"].body)
    whole = dict[Expr, Expr](bindings).get(result, result)
    return whole.fields if count > 1 and isinstance(whole, Tuple) else [result]
