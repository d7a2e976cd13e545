"""Sorts, scatters and long running totals, at sizes on each side of their run-time choices."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.compiler.kernels.gpu import grid, scatters, sorting
from tests.cuda.test_schedules import agrees, launches, program
from tests.frontend.oracle import normal

pytestmark = pytest.mark.usefixtures("finding_races_if_full")
SM_80 = "-arch=sm_80"


def awkward(*shape, dtype="float32"):
    """Many ties, with both zeros, both infinities and NaNs of both signs among them."""
    data = (normal(*shape) * 9).round()
    for number, value in enumerate([np.nan, -np.nan, np.inf, -np.inf, -0.0]):
        data[data == number + 1] = value
    return data.astype(dtype)


def is_as_on_the_cpu(gpu, module, feeds):
    """Bit for bit, and also as the interpreter says."""
    machine = vm.VirtualMachine(agrees(gpu, module, feeds, flags=SM_80, tolerance=1e-3))
    host = vm.VirtualMachine(vm.compile(module))
    for feed in feeds:
        results = machine.run(*feed), host.run(*feed)
        for got, want in zip(*(x if isinstance(x, tuple) else [x] for x in results), strict=True):
            assert got.numpy().tobytes() == want.numpy().tobytes()
    return machine


@pytest.fixture
def small_tiles(monkeypatch):
    """So 4,700 keys take every kind of merge."""
    for name, value in {"_TILE": 512, "_FAN_IN": 2, "_MAX_MERGES": 3}.items():
        monkeypatch.setattr(sorting, name, value)


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("topk(%x, k=m)", "float32"),
        ('topk(%x, k=min(m, 5), dtype="int64", allowzero=True)', "float64"),
        ("topk(%x, k=min(m, 700), is_ascend=True, allowzero=True)", "float16"),
        ("argsort(transpose(%x), axis=0)", "float32"),
        ('sort(cast(%x, dtype="int8"), is_ascend=False)', "float32"),
        ('argsort(cast(%x, dtype="bool"))', "float32"),
    ],
)
@pytest.mark.sample(2)
def test_sorts_have_the_order_of_the_cpu(gpu, small_tiles, body, dtype):
    shapes = [(0, 5), (3, 0), (2, 1), (70, 9), (3, 512), (2, 513), (2, 1500), (1, 4700)]
    feeds = [[awkward(*shape, dtype=dtype)] for shape in shapes]
    machine = is_as_on_the_cpu(gpu, program(body, x=f"(n, m), {dtype}"), feeds)
    first, *others = (launches(machine, *feed) for feed in feeds[4:])
    assert [count - first for count in others] == [1, 2, 3]


@pytest.mark.full
@pytest.mark.parametrize("k", [50, 151_936])
def test_many_blocks_share_a_vocabulary(gpu, k):
    feed = [awkward(1, 151_936)]
    machine = is_as_on_the_cpu(gpu, program(f"topk(%x, k={k})", x="(1, 151936), float32"), [feed])
    assert launches(machine, *feed) == 4


def indices(limit, *shape):
    return np.random.default_rng(shape).integers(-limit, limit, shape)


@pytest.mark.parametrize("how", ["update", "add", "mean", "max"])
@pytest.mark.sample(1)
def test_scattered_elements_meet_in_order(gpu, small_tiles, how):
    module = program(
        f'scatter_elements(%x, %at, %new, axis=1, reduction="{how}")',
        x="(a, n, b), float32",
        at="(c, m, b), int64",
        new="(c, m, b), float32",
    )
    feeds = [
        [normal(3, n, b), indices(n, 2, m, b), normal(2, m, b)]
        for n, m, b in [(4, 0, 2), (4, 32, 3), (5, 33, 3), (900, 600, 1), (1, 40, 0)]
    ]
    machine = is_as_on_the_cpu(gpu, module, feeds)
    assert [launches(machine, *feed) for feed in feeds] == [0, 1, 2, 3, 0]


@pytest.mark.parametrize("how", ["update", "add"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.sample(1)
def test_scattered_slices_meet_in_order(gpu, small_tiles, how, dtype):
    module = program(
        f'scatter_nd(%x, %at, %new, mode="{how}")',
        x=f"(n, 3, w), {dtype}",
        at="(2, m, 2), int64",
        new=f"(m, 2, w), {dtype}",
    )
    feeds = [
        [normal(4, 3, w, dtype=dtype), indices(3, 2, m, 2), normal(m, 2, w, dtype=dtype)]
        for m, w in [(1, 300), (17, 5), (300, 2), (20, 0)]
    ]
    machine = is_as_on_the_cpu(gpu, module, feeds)
    for data, at, new in feeds:
        for bad in (4, -5, 2**40, -(2**63)):
            wrong = at.copy()
            wrong[0, len(new) // 2, 1] = bad
            with pytest.raises(relayvm.ExecutionError, match=f"scatter_nd: index {bad} is out of"):
                machine.run(data, wrong, new)


def test_few_long_running_totals_are_cut_in_parts(gpu):
    module = program(
        '(cumsum(%x, axis=1), cumsum(cast(%x * 9f, dtype="int32"), axis=1, exclusive=True))',
        x="(n, m, c), float32",
    )
    feeds = [[normal(*shape)] for shape in [(1, 2048, 1), (2, 2049, 1), (1, 2560, 2)]]
    machine = vm.VirtualMachine(agrees(gpu, module, feeds, flags=SM_80, tolerance=1e-7))
    assert [launches(machine, *feed) for feed in feeds] == [3, 7, 7]


@pytest.mark.full
@pytest.mark.parametrize("memory", ["shared", "global"])
def test_a_planted_race_is_found(emulated, finding_races, monkeypatch, capfd, memory):
    if memory == "shared":
        monkeypatch.setattr(grid.Grid, "barrier", lambda self: None)
    else:  # Each update gets a thread of its own.
        plan = scatters.plan_scatter
        monkeypatch.setattr(
            "relayvm.compiler.kernels.gpu.plan_scatter",
            lambda scatter: plan(scatter._replace(ordered=slice(0, 0))),
        )
    body = {"shared": "sort(%x)", "global": 'scatter_elements(%x, %at, %x, reduction="mul")'}
    machine = emulated.machine(program(body[memory], x="(7), float32", at="(7), int64"), SM_80)
    with pytest.raises(relayvm.ExecutionError):
        machine.run(normal(7), np.zeros(7, "int64"))
    emulated.driver.state.sticky_error = 0
    assert f"a race in {memory} memory" in capfd.readouterr().err
