"""Who releases each value. The last step to use one does, so its memory is soon free again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from relayvm.compiler.plan.data import (
    Append,
    Block,
    Branch,
    Item,
    Launch,
    Plan,
    Region,
    Release,
    Step,
)
from relayvm.ir.adt import Match
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Expr

_Step = TypeVar("_Step", bound=Step)


def assign_owners(plan: Plan) -> Plan:
    return Plan(tuple(replace(f, body=_with_releases(f.body, f.owned)) for f in plan.functions))


def _with_releases(block: Block, given: Sequence[Expr]) -> Block:
    """`given` holds the outer values that nothing needs after this block."""
    steps = list(block.steps())
    last_user: dict[Expr | None, Step | None] = {
        value: step for step in steps for value in (*step.inputs, *step.outputs)
    }
    last_user[block.result] = None
    owned = {*given, *(output for step in steps for output in step.outputs)}

    def dying(step: Step, values: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(x for x in dict.fromkeys(values) if x in owned and last_user[x] is step)

    items: list[Item] = [Release(tuple(x for x in given if x not in last_user))]
    for item in block.items:
        if isinstance(item, Region):
            own = (_owning(s, dying(s, (*s.inputs, *s.outputs))) for s in item.steps)
            items.append(replace(item, steps=tuple(own)))
        elif isinstance(item, Step):
            items += _owning(item, dying(item, item.inputs)), Release(dying(item, item.outputs))
    kept = tuple(item for item in items if not isinstance(item, Release) or item.values)
    return Block(kept, block.result, (block.result,) if block.result in owned else ())


def _owning(step: _Step, values: tuple[Expr, ...]) -> _Step:
    """A branch passes what it owns on to its arms, and an update keeps a tensor that it owns."""
    if isinstance(step, Branch):
        clauses = step.value.clauses if isinstance(step.value, Match) else ()
        bound = [tuple(clause.lhs.variables()) for clause in clauses] or [()] * len(step.arms)
        pairs = zip(step.arms, bound, strict=True)
        return replace(step, arms=tuple(_with_releases(arm, values + own) for arm, own in pairs))
    if isinstance(step, Append | Launch) and (changed := _changeable(step)) in values:
        others = tuple(value for value in values if value is not changed)
        return replace(step, is_in_place=True, releases=others)
    return replace(step, releases=values)


def _changeable(step: Append | Launch) -> Expr | None:
    """The input that the step updates, unless it also reads that as another operand."""
    if isinstance(step, Append):
        changed, operands = step.inputs[0], list(step.inputs)
    elif step.base is not None:
        given = dict[Expr, Expr](zip(step.group.params, step.inputs, strict=True))
        changed = step.inputs[step.base]
        operands = [given.get(x, x) for x in flatten(step.calls[0].args)]
    else:
        return None
    return changed if operands.count(changed) == 1 else None
