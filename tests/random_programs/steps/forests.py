"""Starts of programs with an ensemble of trees."""

import numpy as np

from relayvm.ir.expr import Constant
from relayvm.ops import trees
from tests.random_programs import data
from tests.random_programs.steps.schedules import edge


def _nodes(draft, leaves, levels, columns, dtype):
    """The table and each node's depth. A node has one child in the level below its own."""
    dice = draft.dice
    children, depths = [(at, at) for at in range(leaves)], [0] * leaves
    for level in range(levels):
        below = [at for at, depth in enumerate(depths) if depth == level]
        # With two such children, walks go all the way down.
        others = below if dice.chance(0.9) else range(len(depths))
        for _ in range(dice.randint(2, 4)):
            children.append(dice.sample([dice.choice(below), dice.choice(others)], 2))
            depths.append(level + 1)
    bounds = trees.sort_keys(data.draw(draft.rng, [len(depths)], dtype, "special"))
    tested = draft.rng.integers(columns, size=len(depths))
    table = np.column_stack([tested, bounds, np.array(children) * trees.NODE_WORDS])
    return table.astype(bounds.dtype), np.array(depths)


def forest(draft, _):
    """Deep walks stop to look whether they have ended, and many rows are cut into tasks."""
    dice, rng, dtype = draft.dice, draft.rng, draft.dice.one("float32", "float32", "float64")
    features, leaves, width = dice.one(1, 5, 17), dice.one(2, 7, 8, 9), dice.one(1, 1, 3)
    columns = rng.integers(-features, features, dice.one(1, 3, 8, 9))
    levels = dice.one(1, 4, 15, 16, 17, 20, 21, 25)
    nodes, depths = _nodes(draft, leaves, levels, len(columns), dtype)
    shape = dice.one(1, 1, 3), dice.one(1, 2, 3), dice.one(1, 2, 7, 15, 16)
    roots = np.maximum(*rng.integers(len(nodes), size=(2, *shape)))
    targets = width + dice.one(0, 0, 1, 2)
    tables = [
        *(columns, nodes, data.draw(rng, [leaves, width], "float32", "quarters")),
        (roots * trees.NODE_WORDS).astype(nodes.dtype),
        *(depths[roots].max(-1), rng.integers(targets - width + 1, size=shape[:2])),
    ]
    x = draft.input([edge(draft, (0, 1, 7, 8, 9, 17, 127, 128, 129, 300)), features], dtype)
    attrs = {"targets": targets, "combine": dice.one("add", *trees.COMBINATIONS)}
    return draft.call("tree_ensemble", x, *map(Constant, tables), **attrs)


STARTS = {forest: 2}
