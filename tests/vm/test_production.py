"""What a server that runs for months relies on."""

import ctypes
import errno
import multiprocessing
import os
import re
import signal
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from ctypes import byref, c_int64
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.errors import ExecutionError, OutOfMemoryError
from relayvm.serialize.writer import write
from relayvm.vm._native import core
from relayvm.vm.stepping import PausedRun
from tests.vm.assembly import (
    INT,
    VECTOR,
    doubling,
    identity,
    integer,
    machine,
    op,
    program,
    tensor,
    tuple_of,
)

reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8
TEXT = """
type Chain { Link(Tensor[(?, 64), float32], Chain), End }

def @main(%x: Tensor[(n, 64), float32], %w: Tensor[(64, 64), float32]) {
  nn.softmax(nn.matmul(tanh(nn.matmul(%x, %w)), %w))
}
def @chain(%x: Tensor[(?, 64), float32], %k: int32) -> Chain {
  if (%k == 0) { End } else { Link(%x, @chain(nn.softmax(%x * %x), %k - 1)) }
}
def @everything(%pair: (Tensor[(n, 64), float32], int32), %tail: Chain) {
  let %cell = ref(%pair.0);
  let %scale = fn (%k: float32) { ref_read(%cell) * %k };
  ref_write(%cell, %scale(2f));
  (%scale, @chain(%scale(3f), %pair.1), %tail, argwhere(%pair.0 > 0f), %pair.1)
}"""


@pytest.fixture(scope="module")
def exe():
    return vm.compile(relayvm.parse(TEXT), params={"w": WEIGHT})


def rows(n):
    return np.random.default_rng(n).standard_normal((n, 64), np.float32)


def is_right(model, n):
    # Not with `@`, as OpenBLAS can hang when another thread forks.
    hidden = np.tanh(np.einsum("ij,jk", rows(n).astype(np.float64), WEIGHT))
    scores = np.exp(np.einsum("ij,jk", hidden, WEIGHT))
    expected = scores / scores.sum(axis=1, keepdims=True)
    return np.allclose(model.run(rows(n)).numpy(), expected, rtol=1e-4, atol=0)


def test_threads_get_the_bits_that_one_caller_gets(exe):
    alone, shared = vm.VirtualMachine(exe, threads=1), vm.VirtualMachine(exe, threads=3)
    sizes = list(range(0, 400, 3))
    with ThreadPoolExecutor(6) as callers:
        found = callers.map(lambda n: shared.run(rows(n)).numpy().tobytes(), sizes)
        assert list(found) == [alone.run(rows(n)).numpy().tobytes() for n in sizes]
    assert is_right(shared, 300)


def test_a_call_in_progress_holds_up_no_other():
    code = [
        integer(1, 1),
        integer(2, 0),
        op("invoke_kernel", 0, 1, 2, 2, [0], [], []),
        op("get_element", 3, 0, 1),
        op("goto_unless", 3, 3),
        op("ret", 3),
    ]
    # It clears flags[0] to say that it has begun, and then waits for flags[1].
    waiting = program({"flags": tensor("int64", 2)}, INT, code, kernels=["clear"])
    model, flags = machine(waiting, threads=1, timeout=60), np.array([1, 0])
    with ThreadPoolExecutor(1) as caller:
        first = caller.submit(model.run, flags)
        while flags[0] and not first.done():
            os.sched_yield()
        assert model.run([1, 5]).numpy() == 5 and not first.done()
        flags[1] = 7
        assert first.result().numpy() == 7


def in_child(check):
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@forks
def test_workers_forked_from_a_busy_parent_serve(exe):
    model = vm.VirtualMachine(exe, threads=2)
    with ThreadPoolExecutor(2) as callers:
        busy = [callers.submit(is_right, model, 300 + n) for n in range(60)]
        assert all(in_child(lambda: is_right(model, 500)) for _ in range(3))
        assert all(call.result() for call in busy)


def kilobytes_mapped(exe):
    """What the system says of the pages that hold the image."""
    address = np.frombuffer(exe._image, np.uint8).ctypes.data
    for block in re.split(r"\n(?=\w+-\w+ )", Path("/proc/self/smaps").read_text()):
        start, end = (int(edge, 16) for edge in block.split()[0].split("-"))
        if start <= address < end:
            return {key: int(size) for key, size in re.findall(r"(\w+): +(\d+) kB", block)}
    raise LookupError(address)


@pytest.fixture
def four_megabytes(tmp_path):
    code = [op("load_const", 0, 0), op("ret", 0)]
    path = tmp_path / "model.rvm"
    path.write_bytes(write(program({}, VECTOR, code, constants=[np.ones(1 << 20, np.float32)])))
    return path


def shares_its_weights(exe):
    assert vm.VirtualMachine(exe).run().numpy().all()
    sizes = kilobytes_mapped(exe)
    return sizes["Shared_Clean"] + sizes["Shared_Dirty"] >= 4096


@reads_proc
@forks
def test_forked_workers_share_the_parents_copy(four_megabytes):
    exe = vm.load(four_megabytes)
    assert not shares_its_weights(exe)
    assert in_child(lambda: shares_its_weights(exe))


@reads_proc
@forks
def test_workers_that_map_a_file_share_its_pages(four_megabytes):
    exe = vm.load(four_megabytes, mapped=True)
    assert vm.VirtualMachine(exe).run().numpy().all()
    assert in_child(lambda: shares_its_weights(vm.load(four_megabytes, mapped=True)))


@reads_proc
@pytest.mark.parametrize("loader", ["relayvm_load_file", "relayvm_load_mapped"])
def test_a_c_host_maps_a_file_only_on_request(four_megabytes, loader):
    library = ctypes.CDLL(core.__file__)
    exe, error = ctypes.c_void_p(), ctypes.create_string_buffer(2056)
    assert not getattr(library, loader)(bytes(four_megabytes), 1, byref(exe), error)
    is_mapped = str(four_megabytes) in Path("/proc/self/maps").read_text()
    library.relayvm_free_executable(exe)
    assert is_mapped == (loader == "relayvm_load_mapped")


def test_an_executable_goes_to_another_process(exe):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert worker.submit(vm.Executable.save, exe).result() == exe.save()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@reads_proc
def test_memory_is_flat_over_100_000_calls(exe, bytes_in_use):
    model, x = vm.VirtualMachine(exe, threads=1), rows(24)
    rounds = np.random.default_rng(0).integers(0, 25, (11, 10_000)).tolist()
    before, mallocs, resident = bytes_in_use(), set(), []
    for sizes in rounds:
        for n in sizes:
            model.run(x[:n])
        mallocs.add(core.memory_statistics()["mallocs"])
        resident.append(resident_bytes())
    assert len(mallocs) == 1
    # A leak shows in every round. Linux may at any moment fill out a huge page, which is none.
    assert np.median(np.diff(resident)) <= 0
    assert bytes_in_use() == before


@reads_proc
def test_trim_gives_pages_back_to_the_system():
    doubler, x = machine(doubling()), np.ones(10_000, np.float32)
    results = [doubler.run(x) for _ in range(500)]
    kept = results[::50]  # These pin the top of the C library's heap.
    del results
    before = resident_bytes()
    doubler.trim()
    assert before - resident_bytes() > 400 * x.nbytes
    assert all((result.numpy() == 2).all() for result in kept)


def fail_each_allocation(call):
    """Yields what `call` gives or raises, as its first allocation fails, its second, and so on."""
    for number in count(1):
        core.fail_allocation_at(number)
        try:
            outcome = call()
        except (ExecutionError, OSError) as error:
            outcome = error.with_traceback(None)
        finally:
            was_reached = core.fail_allocation_at(0) == 0
        if not was_reached:
            return
        yield outcome


def plain(value):
    if isinstance(value, tuple | vm.ADT):
        return [plain(field) for field in value]
    return value.numpy().tolist()


def everything(model):
    tail = vm.ADT("Link", [rows(1), vm.ADT("End")])
    scale, *others = model.invoke("everything", (rows(2)[::-1], 3), tail)
    return plain((scale(5.0), *others))


def stepped(model):
    run = PausedRun(model, "chain", (rows(2), 2))
    copy = run.register(0, 0)
    run.resume()
    return plain((copy, run.result))


CALLS = {
    "parallel": lambda model: plain(model.run(rows(200))),
    "profiled": lambda model: len(model.profile(rows(2)).kernels),
    "nested": everything,
    "stepped": stepped,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_allocation_may_fail(exe, call, bytes_in_use):
    expected, before, failures = call(vm.VirtualMachine(exe)), bytes_in_use(), 0
    models = []

    def on_a_new_machine():  # So that the pool of threads is among the allocations.
        models[:] = [vm.VirtualMachine(exe, threads=2)]
        return call(models[0])

    for outcome in fail_each_allocation(on_a_new_machine):
        if isinstance(outcome, ExecutionError):
            assert isinstance(outcome, OutOfMemoryError) and "out of memory" in str(outcome)
            failures += 1
        else:
            assert outcome == expected  # Without a pool, the caller does the work.
        assert call(models[0]) == expected
        models[0].trim()
        assert core.memory_statistics()["lent"] == before
    assert failures >= 6


@pytest.mark.parametrize(("mapped", "count"), [(False, 5), (True, 6)])
def test_each_allocation_of_loading_may_fail(tmp_path, bytes_in_use, mapped, count):
    path, before = tmp_path / "model.rvm", bytes_in_use()
    path.write_bytes(write(replace(doubling(), constants=(WEIGHT, WEIGHT[0]))))
    outcomes = list(fail_each_allocation(lambda: vm.load(path, mapped=mapped)))
    assert [outcome.strerror for outcome in outcomes] == ["Cannot allocate memory"] * count
    assert bytes_in_use() == before


class Tensor(ctypes.Structure):
    """A DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def test_each_allocation_of_a_c_hosts_run_may_fail(bytes_in_use):
    library = ctypes.CDLL(core.__file__)  # It has the C interface too, and shares the hook.
    code = [op("alloc_tuple", 0, [0, 0]), op("ret", 0)]
    image = write(program({"x": VECTOR}, tuple_of(VECTOR, VECTOR), code))
    exe, model, error = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.create_string_buffer(2056)
    assert not library.relayvm_load_bytes(image, c_int64(len(image)), 1, byref(exe), error)
    assert not library.relayvm_create_machine(exe, None, byref(model), error)
    x, two = np.ones(4, np.float32), c_int64(2)
    shape = strides = ctypes.addressof(two)
    strided = Tensor(x.ctypes.data, (1, 0), 1, (2, 32, 1, 0), shape, strides, 0)
    outputs = (ctypes.POINTER(ctypes.c_void_p) * 2)()

    def call():
        status = library.relayvm_run(
            model, b"main", byref(strided), c_int64(1), outputs, two, error
        )
        for output in filter(None, outputs):
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(output[2])(output)  # Its deleter.
        return status, error.raw[4], error.raw[8:21], any(outputs)

    before = bytes_in_use()
    outcomes = list(fail_each_allocation(call))
    assert len(outcomes) >= 8 and set(outcomes) == {(4, errno.ENOMEM, b"out of memory", False)}
    assert call()[0] == 0 and bytes_in_use() == before
    library.relayvm_free_machine(model)
    library.relayvm_free_executable(exe)


def test_limits_leave_the_machine_working(exe):
    model = vm.VirtualMachine(exe, memory_limit=100_000)
    with pytest.raises(ExecutionError, match="memory_limit of 100000"):
        model.run(rows(1000))
    assert is_right(model, 10)


def test_an_input_too_large_to_copy_is_an_error():
    with pytest.raises(OutOfMemoryError, match='out of memory for a dense copy of input "x"'):
        identity(VECTOR).run(np.broadcast_to(np.float32(1), 2**58))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [1, 31, 32, 33, 1000])
def test_a_long_kernel_runs_each_task_once_in_its_slices(size, threads):
    x = np.arange(size, dtype=np.float32)
    doubler = machine(doubling(cost=2**40), threads=threads)
    np.testing.assert_array_equal(doubler.run(x).numpy(), x + x)
    assert [kernel.calls for kernel in doubler.profile(x).kernels] == [1]


def test_timeout_and_interrupt_stop_a_long_kernel():
    code = [
        op("get_dim", 2, 0, 0),
        integer(3, 2**40),
        integer(4, 8),
        op("invoke_kernel", 0, 2, 3, 4, [0, 0, 1], [], [], source="slow"),
        op("ret", 1),
    ]
    # The kernel writes to this input, which shows how far it came.
    slow = program(
        {"visits": tensor("int64", None), "iterations": INT}, INT, code, kernels=["visit"]
    )
    visits = np.zeros(20_000, np.int64)
    with pytest.raises(ExecutionError, match=r"^slow: .*timeout"):
        machine(slow, threads=1, timeout=0.02).run(visits, 10**6)
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            machine(slow, threads=2).run(visits, 10**6)
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
    assert visits[0] and not visits[-1]
