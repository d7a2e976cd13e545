"""Threads, memory and time."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from relayvm.errors import ExecutionError
from relayvm.vm._native import core
from tests.vm.assembly import (
    CONS,
    INT,
    NIL,
    VECTOR,
    data,
    doubling,
    function,
    integer,
    machine,
    new_tensor,
    op,
    program,
    tensor,
    tuple_of,
)

HEAVY = 100_000  # A cost for each task that is worth the pool.
INTEGERS = tensor("int64", None)


def visitor(threads):
    """Gives each task's scratch address and number of visits."""
    code = [
        integer(3, 100),
        integer(4, 0),
        new_tensor(5, "int64", [0]),
        new_tensor(6, "int64", [0]),
        op("invoke_kernel", 0, 0, 4, 4, [6], [], []),
        op("invoke_kernel", 1, 0, 1, 3, [5, 6, 2], [], []),
        op("alloc_tuple", 0, [5, 6]),
        op("ret", 0),
    ]
    inputs = {"tasks": INT, "cost": INT, "iterations": INT}
    result = tuple_of(INTEGERS, INTEGERS)
    return machine(program(inputs, result, code, kernels=["clear", "visit"]), threads=threads)


def uses_workers(visiting):
    """Whether a task ever runs on a second thread, given many chances."""
    return any(len(set(visiting.run(16, HEAVY, 10**6)[0].numpy())) > 1 for _ in range(500))


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_every_task_runs_once(threads):
    visiting = visitor(threads)
    for tasks in [*range(70), 1001] * 5:
        scratch, visits = (array.numpy() for array in visiting.run(tasks, HEAVY, 100))
        assert visits.tolist() == [1] * tasks
        addresses = np.unique(scratch)
        assert len(addresses) <= threads
        assert not (addresses % 64).any() and (np.diff(addresses) >= 100).all()


def test_only_large_work_starts_workers():
    visiting = visitor(2)
    assert len(set(visiting.run(16, 10, 10**6)[0].numpy())) == 1
    assert uses_workers(visiting)


@pytest.mark.parametrize(("threads", "launches", "most"), [(2, 2, 1), (2, 500, 2), (8, 500, 3)])
def test_short_kernels_are_shared_only_once_they_add_up(threads, launches, most):
    """Each is 10,000 cycles, and each visits every task."""
    code = [
        *(integer(register, value) for register, value in enumerate([100, 0, 625], 2)),
        *(new_tensor(register, "int64", [0]) for register in (5, 6)),
        op("invoke_kernel", 0, 0, 3, 3, [6], [], []),
        *[op("invoke_kernel", 1, 0, 4, 2, [5, 6, 1], [], [])] * launches,
        op("ret", 6),
    ]
    inputs = {"tasks": INT, "iterations": INT}
    visiting = machine(program(inputs, INTEGERS, code, kernels=["clear", "visit"]), threads=threads)
    for _ in range(20):
        assert visiting.run(16, 1000).numpy().tolist() == [launches] * 16
    assert max(kernel.threads for kernel in visiting.profile(16, 1).kernels) <= most


def test_the_lowest_tasks_fault_is_reported():
    code = [
        op("get_dim", 2, 0, 0),
        integer(3, HEAVY),
        integer(4, 0),
        op("invoke_kernel", 0, 2, 3, 4, [0, 1], [], [0]),
        op("ret", 1),
    ]
    checker = machine(program({"x": INTEGERS, "n": INT}, INT, code, kernels=["bound"]), threads=4)
    indices = np.arange(1000)
    for bound in range(0, 1000, 7):
        with pytest.raises(ExecutionError, match=f"index {bound} is past {bound}$"):
            checker.run(indices, bound)
    assert checker.run(indices, 1000).numpy() == 1000


@pytest.mark.parametrize(("threads", "cost"), [(1, 1000), (3, 1000), (3, HEAVY)])
def test_a_repeated_kernel_that_runs_backward_reports_the_same_fault(threads, cost):
    """The bound falls by 45 on each iteration, so that only the second fails."""
    code = [
        op("get_dim", 2, 0, 0),
        *(integer(register, value) for register, value in enumerate([cost, 0, 45], 3)),
        op("invoke_kernel", 0, 2, 3, 4, [0, 1], [], [0]),
        op("subtract", 1, 1, 5),
        op("goto", 4),
    ]
    looping = program({"x": INTEGERS, "n": INT}, INT, code, kernels=["bound"])
    checker = machine(looping, threads=threads)
    for bound in range(40):
        with pytest.raises(ExecutionError, match=f"index {bound} is past {bound}$"):
            checker.run(np.arange(40), bound + 45)


def test_one_machine_serves_many_threads():
    doubler = machine(doubling(HEAVY), threads=2)

    def is_right(size):
        x = np.arange(size, dtype=np.float32) + size
        return np.array_equal(doubler.run(x).numpy(), x + x)

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(is_right, range(3000)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_of_fork_gets_its_own_workers():
    visiting = visitor(2)
    assert uses_workers(visiting)
    with ThreadPoolExecutor(1) as caller:
        busy = caller.submit(visiting.run, 16, HEAVY, 10**7)
        child = os.fork()
        if child == 0:
            try:
                signal.alarm(60)
                is_right = uses_workers(visiting)
                del visiting
                os._exit(0 if is_right else 1)
            finally:
                os._exit(2)
        assert busy.result()[1].numpy().tolist() == [1] * 16
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="affinity is Linux's")
def test_the_default_thread_count_respects_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert machine(doubling()).threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "150000 100000"}, 2),
        ({"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"a/cpu.max": "300000 100000", "a/b/cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ({"cpu/d/cpu.cfs_quota_us": "200000", "cpu/d/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/d/e/cpu.cfs_quota_us": "300000", "cpu/d/e/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/c/cpu.cfs_quota_us": "300000", "cpu/c/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_container_quotas(files, expected, tmp_path):
    for name, text in {"membership": "2:cpuacct,cpu:/d/e\n1:cpuset:/c\n0::/a/b", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert core.cgroup_quota(tmp_path / "membership", tmp_path) == expected


def test_a_warm_run_calls_no_malloc():
    doubler = machine(doubling())
    arrays = [np.ones(size, np.float32) for size in (1, 1000, 1_000_000)]
    counts = []
    for _ in range(4):
        for array in arrays:
            doubler.run(array)
        counts.append(core.memory_statistics()["mallocs"])
    assert counts[1] == counts[3]


def test_cached_memory_is_capped_and_trimmed():
    allocator = machine(program({"n": INT}, INT, [new_tensor(1, "int8", [0]), op("ret", 0)]))
    allocator.trim()
    largest = 30 << 20
    for size in range(1, largest, 100_000):
        allocator.run(size)
        statistics = core.memory_statistics()
        assert statistics["cached"] <= 2 * (1.25 * largest + statistics["lent"])
    allocator.trim()
    assert core.memory_statistics()["cached"] == 0


def test_a_run_that_fails_at_any_allocation_frees_all_it_held(bytes_in_use):
    wrap = function("wrap", 2, [op("alloc_adt", 0, CONS, [0, 1]), op("ret", 0)], registers=40)
    code = [
        op("get_dim", 2, 0, 0),
        op("alloc_storage", 3, 0, [2], [4]),
        new_tensor(5, "float32", [2]),
        op("invoke_kernel", 0, 2, 2, 2, [0, 0, 5], [], []),
        op("reshape_tensor", 6, 5, [2]),
        op("get_element", 7, 0, 0),
        op("append", 6, 7, []),
        op("alloc_ref", 8, 6),
        op("alloc_closure", 9, 1, [6]),
        op("alloc_adt", 10, NIL, []),
        op("invoke_closure", 10, 9, [10]),
        op("ret", 10),
    ]
    inputs = {"x": tensor("float32", "n"), "y": data("List", VECTOR)}
    busy = program(inputs, data("List", VECTOR), code, functions=[wrap], kernels=["add"])
    before = bytes_in_use()
    outcomes = []
    for limit in range(8, 4000, 8):
        try:
            [result] = machine(busy, memory_limit=limit).run(np.ones(2, np.float32), [[1]])
            outcomes.append(result.numpy().tolist())
            del result
        except ExecutionError as error:
            assert f"memory_limit of {limit}" in str(error)
            outcomes.append(None)
    assert (outcomes[0], outcomes[-1]) == (None, [2, 2, 1])
    assert bytes_in_use() == before


@pytest.mark.parametrize(
    "forever", [op("goto", 0, source="loop"), op("tail_invoke", 0, [0], source="loop")]
)
def test_timeout_and_interrupt_stop_a_run(forever, bytes_in_use):
    code = [new_tensor(1, "int8", [0], "loop"), op("goto_unless", 0, 3, source="loop"), forever]
    endless = program({"n": INT}, INT, [*code, op("ret", 0)])
    limited, unlimited = machine(endless, timeout=0.02), machine(endless)
    before = bytes_in_use()
    with pytest.raises(ExecutionError, match=r"^loop: .*timeout of 0.02 seconds"):
        limited.run(1)
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            unlimited.run(1)
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
    assert bytes_in_use() == before
    assert limited.run(0).numpy() == unlimited.run(0).numpy() == 0


def test_the_process_exits_with_workers_alive():
    script = (
        "from tests.vm.assembly import doubling, machine\n"
        f"doubler = machine(doubling({HEAVY}), threads=3)\n"
        "print(doubler.run([1, 2, 3]).numpy().sum())"
    )
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root) == b"12.0\n"
