"""Random programs that start with a sort, a scatter or a running total that many blocks share."""

from functools import partial

import pytest

from tests.cuda import stand_in
from tests.cuda.conftest import FINDING_RACES
from tests.cuda.test_random_programs import set_up
from tests.random_programs import generator
from tests.random_programs.draft import M
from tests.random_programs.steps.schedules import edge
from tests.random_programs.worker import Worker

LENGTHS = (1, 31, 32, 33, 65, 2047, 2048, 2049, 4097, 16_385)


def lines(draft, dtype, within=None):
    """Some lines, and the axis that they lie along."""
    shape, axis = (
        [edge(draft, (1, 1, 1, 2, 2, 3), M), edge(draft, LENGTHS)],
        draft.dice.one(1, 1, 0),
    )
    return draft.input(shape if axis else shape[::-1], dtype, within), axis


def ordered(draft):
    (x, axis), dice = lines(draft, draft.dtype()), draft.dice
    how = {"axis": axis, "is_ascend": dice.chance(0.5)}
    if dice.chance(0.5):
        return draft.call(dice.one("sort", "argsort"), x, **how)
    return draft.call("topk", x, k=dice.one(1, 1, 9, 31, 2047), **how)


def scattered(draft):
    dice, places = draft.dice, draft.dice.one(1, 7, 3000)
    (at, axis), dtype = lines(draft, "int64", (-places, places)), dice.one("int32", "int8")
    how = dice.one("update", "add", "mul", "min", "max")
    if dice.chance(0.5):
        shape = [3, places] if axis else [places, 3]
        data, new = draft.input(shape, dtype), draft.input(at.shape, dtype)
        return draft.call("scatter_elements", data, at, new, axis, how)
    data, new = draft.input([places, 2], dtype), draft.input([*at.shape, 2], dtype)
    return draft.call("scatter_nd", data, draft.call("expand_dims", at, 0), new, how)


def running(draft):
    x, axis = lines(draft, draft.dice.one("float32", "float16", "int32", "int8"))
    if draft.dice.chance(0.3):
        return draft.call("running_max", x, axis=axis)
    return draft.call("cumsum", x, axis=axis, exclusive=draft.dice.chance(0.5))


def start(draft, _):
    with draft.room_for(110_000):
        return draft.dice.one(ordered, scattered, running)(draft)


def aim(folder):
    generator._AIMED_STARTS = {start: 1}
    stand_in.FOR_KERNELS = FINDING_RACES
    set_up(folder, cuda_graphs=False)


@pytest.mark.full
def test_the_gpu_agrees(gpu):
    seeds = list(filter(generator.is_aimed, range(300)))
    with Worker("cuda -arch=sm_80", partial(aim, gpu.driver and gpu.driver.folder)) as worker:
        failures = {seed: worker.check(seed) for seed in seeds}
    assert not [f"seed {seed}: {failure}" for seed, failure in failures.items() if failure]
    assert worker.counts["compared runs"] > len(seeds)
    assert all(worker.counts[f"operator {name}"] for name in ("topk", "scatter_nd", "cumsum"))
