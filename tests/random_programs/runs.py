"""The inputs of a finished program: ordinary ones, large ones, and some that it must refuse."""

import re

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType, walk_type
from relayvm.ops.vm.checks import requirements_of
from tests.random_programs import data
from tests.random_programs.draft import NAMED, OR_ONE, TWINS, K, M, N

_LARGE = 200_000  # So many elements make even a map long enough for the pool to share.


def runs_for(draft, module):
    """The inputs of each run, in order. A run costs little beside compiling."""
    dice = draft.dice
    conditions = [need.condition for x in post_order(module["main"]) for need in requirements_of(x)]
    chosen = list(draft.runs)
    if dice.chance(0.3):
        chosen += _large_sizes(draft, module, conditions)
    runs = [_inputs(draft, run) for run in chosen]
    for run in draft.runs[:3]:
        runs += _with_bad_data(draft, run)
        runs += _with_bad_sizes(draft, run, conditions)
    if dice.chance(0.2):
        runs += _with_a_misfit(draft, runs[0])
    return runs


def _range_in(run, within):
    return within and tuple(x if isinstance(x, float) else sizes.substitute(x, run) for x in within)


def _inputs(draft, run):
    style = draft.dice.weighted(data.STYLES)
    return [
        data.draw(
            draft.rng,
            [max(sizes.substitute(dim, run), 0) for dim in var.shape],
            var.dtype,
            draft.dice.choice(draft.styles[var] or [style]),
            _range_in(run, within),
        )
        for var, within in draft.inputs.items()
    ]


def _breaks(run, conditions):
    return any(sizes.substitute(condition, run) == 0 for condition in conditions)


def _large_sizes(draft, module, conditions):
    """The first run's sizes, grown as far as they can be, if they decide every tensor's."""
    types = (t for node in post_order(module["main"]) for t in walk_type(node.checked_type))
    shapes = {type_.shape for type_ in types if isinstance(type_, TensorType)}
    dims = {dim for shape in shapes for dim in shape}
    if draft.functions or None in dims or not sizes.symbols(*dims) <= {*NAMED}:
        return []
    if re.search("deform|grid_sample", module.astext()):  # The interpreter goes pixel by pixel.
        return []
    run = draft.runs[0]
    growing = [size for size in (N, M, K) if size in sizes.symbols(*dims) and run[size]]
    while growing:
        size = draft.dice.choice(growing)
        tied = [size, TWINS[size], *([OR_ONE[size]] if run.get(OR_ONE.get(size), 1) > 1 else [])]
        grown = run | dict.fromkeys(tied, run[size] + draft.dice.randint(1, run[size]))
        counts = (sizes.substitute(sizes.product(shape), grown) for shape in shapes)
        if max(grown[size], *counts) > _LARGE or _breaks(grown, conditions):
            growing.remove(size)
        else:
            run = grown
    return [] if run is draft.runs[0] else [run]


def _with_bad_sizes(draft, run, conditions):
    """Sizes that fit the inputs' types, but not what an operator needs."""
    dice, symbols = draft.dice, sizes.symbols(*conditions)
    used = [size for size in NAMED if size in symbols]
    for _ in range(10 if used else 0):
        size = dice.choice(used)
        changed = run | {size: max(dice.one(0, 1, run[size] - 1, run[size] + 1), 0)}
        if _breaks(changed, conditions) and _types_have_sizes(draft, changed):
            return [_inputs(draft, changed)]
    return []


def _types_have_sizes(draft, run):
    """The broadcast of sizes that clash may be any of them, so no input is sure to fit it."""
    return all(
        len({sizes.substitute(arg, run) for arg in atom.args} - {1}) < 2
        for var in draft.inputs
        for dim in var.shape
        for atom in sizes.atoms(dim)
        if isinstance(atom, sizes.Compound) and atom.operation == "broadcast"
    )


def _with_bad_data(draft, run):
    """One integer leaves its range, as an index past the end or a divisor of 0 does."""
    dice, inputs = draft.dice, _inputs(draft, run)
    ranged = [
        (array, _range_in(run, within))
        for array, (var, within) in zip(inputs, draft.inputs.items(), strict=True)
        if within and array.size and var.dtype in dtypes.INTEGERS
    ]
    if not ranged:
        return []
    array, (low, high) = dice.choice(ranged)
    outside = [0] if 0 in (low - 1, high) else [low - 1, high]
    if low == -high:  # Positions on an axis. These two are in range if high bits are lost.
        outside += [dice.one(2**32, -(2**63)) if array.dtype == np.int64 else -(2**31)]
    least, most = dtypes.limits(array.dtype.name)
    at = dice.one(0, -1, dice.randrange(array.size))
    array.flat[at] = min(max(dice.choice(outside), least), most)
    return [inputs]


def _with_a_misfit(draft, inputs):
    """One input is an element too short for its type."""
    dims = [dim for var in draft.inputs for dim in var.shape]
    places = [
        (at, axis)
        for at, var in enumerate(draft.inputs)
        for axis, dim in enumerate(var.shape)
        if inputs[at].shape[axis] and (dim not in NAMED or dims.count(dim) > 1)
    ]
    if not places:
        return []
    at, axis = draft.dice.choice(places)
    return [[*inputs[:at], np.delete(inputs[at], -1, axis), *inputs[at + 1 :]]]
