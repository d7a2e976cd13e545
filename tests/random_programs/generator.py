"""From a seed to a well-typed program, with several sets of inputs."""

from dataclasses import dataclass

from relayvm.ir.expr import Function, Tuple, Var
from relayvm.ir.graph_form import to_graph_form, uses_references
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.traversal import free_vars
from tests.random_programs.draft import Draft
from tests.random_programs.runs import runs_for
from tests.random_programs.steps import (
    control,
    elements,
    forests,
    functions,
    images,
    moves,
    numerics,
    products,
    quantised,
    samples,
    schedules,
    shortcuts,
    state,
    weights,
)

_STEPS = {
    step: weight
    for module in (elements, moves, products, images, samples, control)
    for step, weight in module.STEPS.items()
}
_QUANTISED_STEPS = _STEPS | quantised.STEPS | weights.STEPS
_QUANTISED_STEPS |= {step: 5 * weight for step, weight in control.STEPS.items()}
_AIMED_STARTS = schedules.STARTS | functions.STARTS | forests.STARTS | state.STARTS

# A program stops growing once it has so many calls. Most are short, as they compile much faster.
_MAX_CALLS = {1: 25, 2: 35, 3: 22, 5: 13, 10: 5}


@dataclass(frozen=True)
class Program:
    module: IRModule
    runs: list  # The inputs of each, in order.
    start: object = None  # Its first step.


def is_quantised(seed):
    return seed % 5 == 4


def has_large_product(seed):
    return seed % 10 == 3


def is_aimed(seed):
    return seed % 10 == 7


def generate(seed):
    draft = Draft(seed, _QUANTISED_STEPS if is_quantised(seed) else _STEPS)
    dice = draft.dice
    starts = {_first_input: 7, images.network: 0.8, samples.sample_call: 2.2} | numerics.STARTS
    first = dice.weighted(quantised.STARTS | weights.STARTS if is_quantised(seed) else starts)
    first = shortcuts.large_product if has_large_product(seed) else first
    first = dice.weighted(_AIMED_STARTS) if is_aimed(seed) else first
    while not draft.attempt(first):
        pass
    most_calls = dice.weighted(_MAX_CALLS)
    if first in numerics.STARTS or has_large_product(seed) or is_aimed(seed):
        draft.mark_rounded(*draft.values)
        most_calls = dice.one(0, 0, draft.calls + 1)  # Later steps could hide a small error.
    elif is_quantised(seed):
        most_calls = draft.calls + dice.one(0, 0, 0, 1, 1, 9)
    while draft.calls < most_calls:
        draft.grow(1)
    body = draft.block.finish(_results(draft))
    main = Function(list(draft.inputs), body)
    module = infer_types(IRModule({**draft.functions, "main": main}, draft.data_types))
    runs = runs_for(draft, module)
    if dice.chance(0.2) and not uses_references(module):
        module = module.map_functions(lambda function: to_graph_form(function, has_effects=False))
    return Program(infer_types(module), runs, first)


def _first_input(draft, _):
    shape = [draft.size() for _ in range(draft.dice.one(0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4))]
    return draft.input(shape, draft.dtype())


def _results(draft):
    """What nothing else uses, and now and then a value that something does."""
    used = {var for _, value in draft.block.bindings for var in free_vars(value)}
    values = list(dict.fromkeys(draft.values))
    ends = [x for x in values if isinstance(x, Var) and x not in used and draft.dice.chance(0.9)]
    results = ends or values[-1:]
    results += draft.dice.choices(values, k=draft.dice.one(0, 0, 0, 1, 1, 2))
    return Tuple(results) if len(results) > 1 else results[0]
