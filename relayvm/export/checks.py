"""The checks in an operator's definition, as conditions that an export can evaluate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from relayvm.kernel.nest import Assign, Block, Define, For, If, Statement, Store, While
from relayvm.kernel.scalar import (
    Checked,
    Choice,
    Guard,
    Reduce,
    Scalar,
    Variable,
    as_scalar,
    choose,
    guard,
    lane_of,
)
from relayvm.kernel.traversal import children, lookups, walk

PASSED = as_scalar(1, "bool")


def passes(root: Scalar) -> Scalar:
    """Whether evaluating `root` passes each check that it reaches."""
    found: dict[Scalar, Scalar] = {}
    for node in walk(root):
        parts = [found[child] for child in children(node)]
        if isinstance(node, Checked):
            parts.append(node.condition)
        elif any(part is not PASSED for part in parts):
            match node:
                case Guard():
                    parts = [parts[0], guard(node.condition, *parts[1:])]
                case Choice():
                    first = len(parts) - len(node.options)
                    parts = [*parts[:first], choose(node.index, parts[first:])]
                case Reduce():
                    parts = [Reduce("and", node.axes, parts[0], "bool")]
        conditions = [part for part in dict.fromkeys(parts) if part is not PASSED]
        found[node] = reduce(lambda a, b: a & b, conditions) if conditions else PASSED
    return found[root]


def recording(block: Block, passed: Variable) -> Block:
    """`block`, with statements that clear `passed` when a check fails."""
    return tuple(new for statement in block for new in _recording(statement, passed))


def _recording(statement: Statement, passed: Variable) -> Iterator[Statement]:
    evaluated: list[Scalar] = []
    match statement:
        case Assign():
            evaluated = [statement.value]
        case Define():
            evaluated = [atom.value for atom in lookups(statement.value)]
        case Store():
            evaluated = [statement.value, *(atom.value for atom in lookups(statement.offset))]
        case If() if lane_of(statement.condition) is None:
            evaluated = [statement.condition]
            then, otherwise = (recording(b, passed) for b in (statement.then, statement.otherwise))
            statement = replace(statement, then=then, otherwise=otherwise)
        case For() | While():
            statement = replace(statement, body=recording(statement.body, passed))
    for condition in map(passes, evaluated):
        if condition is not PASSED and lane_of(condition) is None:
            yield Assign(passed, passed & condition)
    yield statement
