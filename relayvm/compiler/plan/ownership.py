"""Who releases each value. The last step to use one does, so its memory is soon free again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from relayvm.compiler.plan.data import Append, Block, Branch, Item, Plan, Region, Release, Step
from relayvm.ir.adt import Match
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
            own = (replace(s, releases=dying(s, (*s.inputs, *s.outputs))) for s in item.steps)
            items.append(replace(item, steps=tuple(own)))
        elif isinstance(item, Step):
            items += _owning(item, dying(item, item.inputs)), Release(dying(item, item.outputs))
    kept = tuple(item for item in items if not isinstance(item, Release) or item.values)
    return Block(kept, block.result, (block.result,) if block.result in owned else ())


def _owning(step: _Step, values: tuple[Expr, ...]) -> _Step:
    """A branch passes what it owns on to its arms, and an append keeps a stack that it owns."""
    if isinstance(step, Branch):
        clauses = step.value.clauses if isinstance(step.value, Match) else ()
        bound = [tuple(clause.lhs.variables()) for clause in clauses] or [()] * len(step.arms)
        pairs = zip(step.arms, bound, strict=True)
        return replace(step, arms=tuple(_with_releases(arm, values + own) for arm, own in pairs))
    if isinstance(step, Append) and step.inputs[0] in values:
        return replace(step, is_in_place=True, releases=values[1:])
    return replace(step, releases=values)
