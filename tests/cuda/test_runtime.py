"""Placement, transfers and faults, through the real VM."""

import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import relayvm
from relayvm import cuda, nd, vm
from tests.cuda.c_host import CHost, dl_tensor
from tests.cuda.fixtures import Gpu
from tests.cuda.stand_in import counted
from tests.frontend.oracle import normal

close = np.testing.assert_allclose
X, W = normal(5, 8), normal(8, 8)
EXP = "def @main(%x: Tensor[(n, 8), float32]) { exp(%x) }"
TAKE = """def @main(%x: Tensor[(n, 8), float32], %i: Tensor[(m), int64]) {
    nn.softmax(take(%x, %i, axis=0, mode="raise"))
}"""
LOOP = """
def @steps(%n: int64, %h: Tensor[(b, 8), float32], %x: Tensor[(b, 8), float32],
           %w: Tensor[(8, 8), float32]) -> Tensor[(b, 8), float32] {
    if (%n == 0i64) { %h } else { @steps(%n - 1i64, tanh(nn.dense(%h, %w) + %x), %x, %w) }
}
def @main(%x: Tensor[(b, 8), float32], %n: int64, %w: Tensor[(8, 8), float32]) {
    @steps(%n, zeros_like(%x), %x, %w)
}"""


def test_results_stay_on_the_gpu_and_outlive_the_machine(gpu):
    machine = gpu.machine(EXP)
    once = machine.run(X)
    twice = machine.run(once)
    del machine
    assert (twice.device, twice.shape) == (cuda(0), (5, 8))
    close(twice.numpy(), np.exp(np.exp(X)), rtol=1e-5)
    close(pickle.loads(pickle.dumps(once)), np.exp(X), rtol=1e-6)


def test_arrays(gpu):
    array = nd.array(X, cuda(0))
    array[1] = 7
    other = array.copyto(nd.empty((5, 8), device=cuda(0)))
    array.copyfrom(X)
    assert other.numpy()[1].tolist() == [7] * 8
    assert np.array_equal(array.copyto(relayvm.cpu()), X)
    assert "cuda(0)" in repr(array)
    with pytest.raises(relayvm.InputError, match=r"is on cuda\(0\)"):
        vm.VirtualMachine(vm.compile(relayvm.parse(EXP))).run(array)
    with pytest.raises(relayvm.InputError, match="not on the host"):
        gpu.machine(EXP).run_into(array, X)


def test_an_input_or_a_constant_that_is_returned_is_a_copy(gpu):
    x = relayvm.var("x", shape=(5, 8))
    machine = gpu.machine(relayvm.Function([x], relayvm.Tuple([x, relayvm.const(W)])))
    given = nd.array(X, cuda(0))
    for _ in range(2):
        results = machine.run(given)
        assert all(map(np.array_equal, results, (X, W)))
        for result in results:
            result[:] = 0


def test_a_loop_waits_once_and_uploads_no_weights(emulated):
    machine = emulated.machine(LOOP, params={"w": W})
    want = np.zeros_like(X)
    for _ in range(9):
        want = np.tanh(want @ W.T + X)
    work = counted(emulated.driver.state, lambda: machine.run(X, 9))
    assert (work["launches"], work["waits"], work["downloads"], work["used"]) == (10, 1, 0, 0)
    assert work["uploaded_bytes"] <= 2 * X.nbytes
    close(machine.run(X, 9).numpy(), want, atol=1e-4)


def test_copies_are_counted_by_direction(emulated):
    work = counted(emulated.driver.state, lambda: nd.array(X, cuda(0)).copyto(cuda(0)).numpy())
    assert work["uploaded_bytes"] == work["downloaded_bytes"] >= X.nbytes


UPLOADS = """
def @steps(%n: int64, %h: Tensor[(b, 8), float32], %sum: Tensor[(b, 8), float32])
        -> Tensor[(b, 8), float32] {
    if (%n == 0i64) { %sum } else {
        let %next = %h + 1f;
        let %copy = device_copy(%next, src_virtual_device="cpu", dst_virtual_device="cuda");
        @steps(%n - 1i64, %next, %sum + %copy)
    }
}
def @main(%x: Tensor[(b, 8), float32], %n: int64) { @steps(%n, %x, %x) }"""


def test_what_the_host_computed_lasts_until_it_is_uploaded(gpu):
    machine = gpu.machine(UPLOADS)
    for rows, steps in [(64, 100), (2100, 4)]:  # Many small uploads, and a few large ones.
        x = np.arange(8 * rows, dtype="float32").reshape(rows, 8)
        want = (steps + 1) * x + sum(range(steps + 1))
        assert np.array_equal(machine.run(x, steps), want)
    if gpu.driver:
        assert counted(gpu.driver.state, lambda: machine.run(X, 20))["waits"] == 1


def test_a_call_with_a_state_waits_once(emulated):
    machine = emulated.machine("""type Total { Total(Tensor[(5, 8), float32]) }
    def @initial_state(%x: Tensor[(5, 8), float32]) -> Total { Total(%x + %x) }
    def @main(%state: Total, %x: Tensor[(5, 8), float32]) {
        match (%state) { Total(%total) => (Total(%total + %x), sum(%total)) }
    }""")
    state = machine.new_state(X)
    assert counted(emulated.driver.state, lambda: state.run(X))["waits"] == 1
    close(state.run(X).numpy(), 3 * X.sum(), rtol=1e-5)


def test_a_c_host_waits_once_for_its_result_and_for_faults(emulated):
    source = """def @main(%x: Tensor[(n, 8), float32]) {
        take(%x, cast(sum(%x, axis=1), dtype="int64"), axis=0, mode="raise")
    }"""
    x, got = np.eye(8, dtype="float32"), np.zeros((8, 8), "float32")
    with CHost(emulated.compile(source)) as host:
        work = counted(emulated.driver.state, lambda: host.run_into(dl_tensor(got), dl_tensor(x)))
        assert work["waits"] == 1 and np.array_equal(got, x[[1] * 8])
        x[0, 0] = 8
        assert "index 8 is out of range" in host.run_into(dl_tensor(got), dl_tensor(x))


def test_an_operator_with_no_schedule_runs_between_copies(gpu):
    exe = gpu.compile("""def @main(%x: Tensor[(n, 8), float32]) {
        exp(cast(argwhere(%x > 0f), dtype="float32"))
    }""")
    (left,) = exe.stats["cpu_operators"]
    assert left.startswith("argwhere (")
    assert "device=host" in exe.bytecode and "exp:gpu" in exe.bytecode
    close(vm.VirtualMachine(exe).run(X).numpy(), np.exp(np.argwhere(X > 0)), rtol=1e-6)


def test_marks_are_honoured(gpu):
    x = relayvm.var("x", shape=("n", 8))
    first = relayvm.on_device(relayvm.exp(relayvm.nn.softmax(x)), relayvm.cpu())
    copied = relayvm.device_copy(relayvm.tanh(first), cuda(), relayvm.cpu())
    module = relayvm.IRModule.from_expr(relayvm.Function([x], relayvm.negative(copied)))
    exe = gpu.compile(module.astext())
    assert exe.stats["cpu_operators"][0].startswith("softmax_exp")
    assert [name.split()[0] for name in exe.stats["cpu_operators"][1:]] == ["negative"]
    want = -np.tanh(np.exp(np.exp(X) / np.exp(X).sum(1, keepdims=True)))
    for each in (exe, vm.compile(module)):
        close(vm.VirtualMachine(each).run(X).numpy(), want, rtol=1e-5)
    both = relayvm.on_device(y := relayvm.exp(x), "cpu") + relayvm.on_device(y, "cuda")
    with pytest.raises(relayvm.UnsupportedError, match="both devices"):
        gpu.compile(relayvm.Function([x], both))


def test_a_bad_index_raises_and_the_machine_goes_on(gpu):
    machine = gpu.machine(TAKE)
    for index in (5, -6, 2**62):
        with pytest.raises(relayvm.ExecutionError, match=f"take.*{index}"):
            machine.run(X, [0, index, 1])
        close(machine.run(X, [4, -1]).numpy().sum(1), 1, rtol=1e-6)


def test_limits_and_profiles(gpu):
    exe = gpu.compile(LOOP)
    with pytest.raises(relayvm.ExecutionError, match="memory_limit"):
        vm.VirtualMachine(exe, memory_limit=50_000).run(normal(4000, 8), 1, W)
    with pytest.raises(relayvm.ExecutionError, match="timeout"):
        vm.VirtualMachine(exe, timeout=0.05).run(X, 2**60, W)
    kernels = vm.VirtualMachine(exe).profile(X, 3, W).kernels
    assert [kernel.calls for kernel in kernels if "dense" in kernel.name] == [3]


def test_threads_share_a_machine(gpu):
    machine = gpu.machine(TAKE)

    def run(index):
        try:
            return machine.run(X, [index]).numpy().argmax()
        except relayvm.ExecutionError:
            return None

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, [*range(6)] * 9)) == [*X.argmax(1), None] * 9


def test_failing_each_driver_call_in_turn_leaks_nothing(emulated):
    exe = emulated.compile(TAKE.replace("nn.softmax(", "abs(argwhere(").replace('"))', '")))'))
    state = emulated.driver.state
    gc.collect()
    before, failures = (state.used, state.modules), 0
    while state.fail_after < 0:
        state.fail_after = failures
        try:
            vm.VirtualMachine(exe).run(X, [1]).numpy()
        except relayvm.Error as error:
            assert "out of memory" in str(error)
        failures += 1
        assert (state.used, state.modules) == before
    state.fail_after = -1
    assert failures > 10


def test_running_out_of_memory(emulated, monkeypatch):
    machine = emulated.machine(EXP)
    monkeypatch.setattr(emulated.driver.state, "memory", emulated.driver.state.used + 10_000)
    with pytest.raises(relayvm.ExecutionError, match="out of memory on the GPU"):
        machine.run(normal(1000, 8))
    with pytest.raises(relayvm.errors.OutOfMemoryError, match="for an array on cuda"):
        nd.array(normal(1000, 8), cuda(0))
    assert machine.run(X).shape == (5, 8)


@pytest.mark.gpu
def test_a_real_gpu_that_runs_out_of_memory_goes_on():
    machine = Gpu(None).machine(
        "def @main(%x: Tensor[(n, 1), float32], %y: Tensor[(m), float32]) { %x + %y }"
    )
    with pytest.raises(relayvm.ExecutionError, match="out of memory on the GPU"):
        machine.run(normal(2**20, 1), normal(2**20))
    machine.trim()
    close(machine.run(X[:, :1], X[0]).numpy(), X[:, :1] + X[0])


@pytest.mark.parametrize(
    "target", ["cuda -arch=sm_60", "cuda -arch=80", "cuda -fast", ["cuda", "llvm"]]
)
def test_a_bad_target_is_refused(target):
    with pytest.raises(relayvm.Error, match="cuda"):
        vm.compile(relayvm.parse(EXP), target)


SCRIPT = """if True:
    import ctypes, os, sys, relayvm
    from tests.cuda.stand_in import StandIn
    folder, path, settings = sys.argv[1:]
    exe = relayvm.vm.load(path)
    if settings != "absent":
        driver = StandIn(folder)
        driver.prepare(exe)
        for name, value in eval(f"dict({settings})").items():
            setattr(driver.state, name, value)
    try:
        machine = relayvm.vm.VirtualMachine(exe)
        print(machine.run([[0.0] * 8]).numpy().sum(), "ptx", driver.state.loaded_ptx, flush=True)
        if os.fork() == 0:
            machine.run([[0.0] * 8])
        os.wait()
    except relayvm.Error as error:
        print(error)
    assert not {"llvmlite", "relayvm.compiler"} & set(sys.modules)"""


@pytest.fixture(scope="module")
def default_build(tmp_path_factory):
    path = tmp_path_factory.mktemp("default") / "model.rvm"
    vm.compile(relayvm.parse(EXP), "cuda").save(path)
    return path


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("capability=86", "8.0 ptx 0\nCUDA does not survive a fork"),
        ("capability=87", "8.0 ptx 1"),
        ("capability=103, version=13000", "8.0 ptx 0"),
        ("capability=121, version=13000", "8.0 ptx 0"),
        ("capability=110", "8.0 ptx 1"),
        ("capability=130, version=13000", 'upgrade it, or compile for "cuda -arch=sm_130"'),
        ("capability=75", "-arch=sm_75"),
        ("devices=0", "there is no GPU"),
        ("version=11000", "too old: it supports CUDA 11.0"),
        ("version=12080", "supports CUDA 12.8, but this needs 13.0"),
        ("absent", "there is no NVIDIA driver"),
    ],
)
def test_other_machines(emulated, default_build, settings, message):
    if settings == "absent" and Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has a driver")
    command = [sys.executable, "-c", SCRIPT, emulated.driver.folder, default_build, settings]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert all(line in output for line in message.splitlines())


@pytest.mark.full
def test_tensor_cores_and_attention_compile_for_every_default_gpu():
    module = relayvm.parse("""
    def @main(%x: Tensor[(n, 64), float32], %h: Tensor[(n, 64), float16]) {
        (nn.matmul(nn.softmax(nn.dense(%x, %x)), %x), nn.dense(%h, %h))
    }""")
    [variant] = (exe := vm.compile(module, "cuda"))._program.variants
    found = [(code.architecture, code.is_ptx) for code in variant.device_code]
    assert "multiply_stages" in exe.source
    assert found == [(120, False), (100, False), (90, False), (80, False), (80, True)]


def test_the_debugger_shows_a_kernel():
    from relayvm import debug

    module = relayvm.parse(TAKE)
    kernel = debug.kernels(module, "cuda")[-1]
    assert "expf" in str(kernel.cuda) and "shuffle" in str(kernel.nest)
    with pytest.raises(relayvm.InputError, match="runs on the GPU"):
        kernel.llvm  # noqa: B018


def test_the_page(emulated, monkeypatch):
    def compile_and_prepare(module, target):
        emulated.driver.prepare(exe := original(module, target))
        return exe

    original = vm.compile
    monkeypatch.setitem(vars(vm), "compile", compile_and_prepare)
    page = (Path(__file__).parents[2] / "docs" / "cuda.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
