"""Replaying kernels as CUDA graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import relayvm
from relayvm import cuda, nd, vm
from relayvm.cli import main
from relayvm.vm.stepping import PausedRun
from tests.cuda.c_host import CHost, dl_tensor
from tests.cuda.fixtures import Gpu
from tests.cuda.stand_in import counted
from tests.cuda.test_runtime import W, X, close
from tests.frontend.oracle import normal

ROWS = "Tensor[(n, 8), float32]"
# Level 0 fuses nothing, so each operator is a kernel.
PROGRAM = f"""
def @main(%x: {ROWS}) {{ tanh(tanh(tanh(tanh(tanh(%x)))) + %x) }}

def @pick(%x: {ROWS}, %i: Tensor[(m), int64]) {{
    tanh(tanh(tanh(take(tanh(%x), %i, axis=0, mode="raise"))))
}}
def @loop(%n: int64, %h: {ROWS}, %x: {ROWS}) -> {ROWS} {{
    if (%n == 0i64) {{ %h }} else {{
        @loop(%n - 1i64, tanh(%h * cast(%n, dtype="float32") + %x), %x)
    }}
}}
def @branches(%bits: int64, %x: {ROWS}) -> {ROWS} {{
    if (%bits == 1i64) {{ %x }} else {{
        let %half = %bits / 2i64;
        @branches(%half, if (%half * 2i64 == %bits) {{ tanh(%x) }} else {{ %x + %x }})
    }}
}}
def @keeper(%x: {ROWS}) {{
    let %kept = ref(%x);
    fn (%y: {ROWS}) -> {ROWS} {{
        let %old = ref_read(%kept);
        ref_write(%kept, tanh(tanh(tanh(tanh(%y)))));
        tanh(tanh(tanh(tanh(%old))))
    }}
}}"""


def tanh(x, times):
    return tanh(np.tanh(x), times - 1) if times else x


def chain(x):
    return np.tanh(tanh(x, 4) + x)


def loop(steps, x):
    h = x
    for n in range(steps, 0, -1):
        h = np.tanh(h * np.float32(n) + x)
    return h


def branches(bits, x):
    return x if bits == 1 else branches(bits // 2, x + x if bits % 2 else np.tanh(x))


@pytest.fixture
def exe(gpu):
    return shared_build(gpu.driver)


@cache
def shared_build(driver):
    return Gpu(driver).compile(PROGRAM, opt_level=0)


@pytest.fixture
def state(emulated):
    """Afterwards, nothing is left on the GPU."""
    state = emulated.driver.state
    gc.collect()
    before = (state.graphs, state.instances, state.used)
    yield state
    gc.collect()
    assert (state.graphs, state.instances, state.used) == before


@pytest.fixture
def new_machine(emulated):
    return lambda **options: vm.VirtualMachine(
        shared_build(emulated.driver), cuda_graphs=True, **options
    )


def test_results_are_the_same_as_sizes_and_addresses_change(exe):
    plain, replaying = vm.VirtualMachine(exe), vm.VirtualMachine(exe, cuda_graphs=True)
    inputs = [normal(rows, 8) + shift for shift, rows in enumerate((5, 5, 5, 300, 0, 1, 300, 5))]
    results = [replaying.run(x) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        assert np.array_equal(result, plain.run(x))
        close(result.numpy(), chain(x), atol=1e-6)


def test_a_graph_is_built_the_second_time_and_then_only_updated(state, new_machine):
    machine, x, other = new_machine(), nd.array(X, cuda(0)), nd.array(-X, cuda(0))

    def calls(given):
        work = counted(state, lambda: machine.run(given))
        assert work["waits"] == 1
        return [work[name] for name in ("launches", "instantiations", "node_updates", "replays")]

    assert calls(x) == [6, 0, 0, 0]
    assert calls(x) == [0, 1, 0, 1]
    assert calls(x) == [0, 0, 0, 1]
    assert calls(other) == [0, 0, 2, 1]  # The two kernels that read it.
    assert calls(normal(300, 8)) == [0, 0, 6, 1]
    assert counted(state, machine.trim)["instances"] == -1
    assert calls(x) == [6, 0, 0, 0]


def test_it_is_off_by_default_and_for_few_kernels(state, new_machine):
    plain, machine = vm.VirtualMachine(new_machine()._exe), new_machine()
    work = counted(state, lambda: [(plain.run(X), machine.invoke("branches", 8, X)) for _ in "abc"])
    assert (work["launches"], work["instantiations"]) == (3 * (6 + 3), 0)
    with pytest.raises(relayvm.InputError, match="True or False"):
        vm.VirtualMachine(plain._exe, cuda_graphs="no")


def test_layers_that_share_kernels_keep_their_own_weights(emulated, state):
    body, want = "%x", X
    copy = 'device_copy({}, src_virtual_device="{}", dst_virtual_device="{}")'
    for name, weight in zip("vw", (W, -W), strict=True):
        layer = f"tanh(tanh(tanh(nn.dense({body}, %{name}))))"
        body = copy.format(f"negative({copy.format(layer, 'cuda', 'cpu')})", "cpu", "cuda")
        want = -tanh(want @ weight.T, 3)
    square = "Tensor[(8, 8), float32]"
    source = f"def @main(%x: {ROWS}, %v: {square}, %w: {square}) {{ {body} }}"
    exe = emulated.compile(source, opt_level=0, params={"v": W, "w": -W})
    machine = vm.VirtualMachine(exe, cuda_graphs=True)
    for _ in range(2):
        close(machine.run(X).numpy(), want, atol=1e-5)
    work = counted(state, lambda: machine.run(X))
    assert (work["replays"], work["node_updates"]) == (2, 0)


def test_a_fault_in_a_graph_raises_and_the_machine_goes_on(exe):
    machine = vm.VirtualMachine(exe, cuda_graphs=True)
    for index in (5, -6, 2**62):
        close(machine.invoke("pick", X, [4, 0]).numpy(), tanh(X[[4, 0]], 4), atol=1e-6)
        with pytest.raises(relayvm.ExecutionError, match=f"take.*{index}"):
            machine.invoke("pick", X, [0, index])


def test_a_loop_replays_several_iterations_at_once(state, new_machine):
    machine, x = new_machine(), np.abs(X) / 1000
    work = counted(state, lambda: close(machine.invoke("loop", 200, x, x), loop(200, x), atol=1e-5))
    assert work["replayed_kernels"] >= 30 * work["replays"] > 90 * work["instantiations"] > 0
    assert work["launches"] + work["replayed_kernels"] == 600


def test_limits_and_profiles(exe):
    with pytest.raises(relayvm.ExecutionError, match="timeout"):
        vm.VirtualMachine(exe, timeout=0.05, cuda_graphs=True).invoke("loop", 2**60, X, X)
    machine = vm.VirtualMachine(exe, cuda_graphs=True)
    for _ in range(3):
        assert sum(kernel.calls for kernel in machine.profile(X).kernels) == 6


def test_a_run_can_be_stepped_and_abandoned(state, new_machine):
    machine = new_machine()
    finished, abandoned = (PausedRun(machine, "main", [X]) for _ in range(2))
    while not finished.is_finished:
        finished.step()
    close(finished.result.numpy(), chain(X), atol=1e-6)
    while not (work := counted(state, abandoned.step))["launches"]:
        pass
    assert work["waits"] == 1


@pytest.mark.full
def test_tokens_reuse_their_graphs_as_the_cache_grows(gpu):
    from tests.generation.models import assert_greedy, model_of, module_of, prompt

    machine = vm.VirtualMachine(gpu.compile(module_of("llama")), cuda_graphs=True)
    stream = relayvm.Generator(machine).stream(prompt(5), max_new_tokens=40, stop=())
    tokens = [next(stream) for _ in range(4)]
    if gpu.driver:
        work = counted(gpu.driver.state, lambda: tokens.extend(stream))
        assert work["instantiations"] == 0 and work["replayed_kernels"] > 5 * work["launches"]
    assert_greedy(model_of("llama"), prompt(5), [*tokens, *stream])


def test_late_frees_do_not_run_the_gpu_out_of_memory(state, new_machine, monkeypatch):
    machine, x = new_machine(), np.abs(normal(64, 8))
    monkeypatch.setattr(state, "memory", state.used + 8 * x.nbytes)
    close(machine.invoke("loop", 40, x, x).numpy(), loop(40, x), atol=1e-5)


@pytest.mark.full
def test_late_frees_hold_a_bounded_amount_of_memory(state, new_machine):
    machine, x = new_machine(), np.ones((2**18, 8), "float32")
    state.most_used = state.used
    machine.invoke("loop", 11, x, x)
    assert state.most_used - state.used < 2**26 + 7 * x.nbytes


def test_the_least_recently_used_graph_is_evicted(state, new_machine):
    machine, x = new_machine(), X[:1]

    def replays(bits):
        def run():
            close(machine.invoke("branches", bits, x).numpy(), branches(bits, x), atol=1e-4)

        return counted(state, run)["replays"]

    assert [replays(bits) for bits in (16, 16, 17, 17)] == [0, 1, 0, 1]
    for bits in range(18, 18 + 254):
        machine.invoke("branches", bits, x)
    assert replays(16) == 1
    assert counted(state, lambda: replays(300))["instances"] == -1
    assert [replays(bits) for bits in (16, 17, 17)] == [1, 0, 1]


def test_threads_share_a_machine(exe):
    machine = vm.VirtualMachine(exe, cuda_graphs=True)

    def run(index):
        try:
            return machine.invoke("pick", X, [index]).numpy().argmax()
        except relayvm.ExecutionError:
            return None

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, [*range(6)] * 9)) == [*X.argmax(1), None] * 9


def test_threads_hand_tensors_over_in_a_reference(exe):
    swap = vm.VirtualMachine(exe, cuda_graphs=True).invoke("keeper", X)
    inputs = [nd.array(np.full((5, 8), number / 100, "float32"), cuda(0)) for number in range(9)]
    swap(inputs[0])
    with ThreadPoolExecutor(4) as threads:
        results = np.array([result.numpy() for result in threads.map(swap, inputs * 8)])
    possible = tanh(np.arange(9) / 100, 8)
    assert (np.abs(results[..., None] - possible).min(-1) < 1e-6).all()


def test_nothing_that_other_threads_can_reach_is_held_back(state, new_machine):
    swap = new_machine().invoke("keeper", X)
    for _ in range(2):
        swap(X)
    # One batch ends before the write, and one with the kernel that reads the old value.
    work = counted(state, lambda: swap(X))
    assert (work["replayed_kernels"], work["launches"]) == (4, 1 + 3)


def test_failing_each_driver_call_in_turn_leaks_nothing(state, new_machine):
    failures = 0
    while state.fail_after < 0:
        machine = new_machine()
        state.fail_after = failures
        try:
            for rows in (1, 2, 3):
                got = machine.invoke("pick", X, [1] * rows).numpy()
                close(got, tanh(X[[1] * rows], 4), atol=1e-6)
        except relayvm.Error as error:
            assert "out of memory" in str(error)
            close(machine.invoke("pick", X, [2]).numpy(), tanh(X[2:3], 4), atol=1e-6)
        failures += 1
    state.fail_after = -1
    assert failures > 40


def test_a_c_host(state, new_machine):
    got = np.zeros_like(X)
    with CHost(new_machine()._exe) as host:
        assert "must not be NULL" in host.call("use_cuda_graphs", None)
        assert host.call("use_cuda_graphs", host.machine) == ""
        work = counted(state, lambda: [host.run_into(dl_tensor(got), dl_tensor(X)) for _ in "abc"])
    assert work["replays"] == 2
    close(got, chain(X), atol=1e-6)


def test_the_command_line(state, new_machine, tmp_path):
    new_machine()._exe.save(path := tmp_path / "model.rvm")
    np.save(tmp_path / "x.npy", X)
    inputs = ["n=40", *(f"{name}={tmp_path / 'x.npy'}" for name in "hx")]
    command = ["run", str(path), *inputs, "--function", "loop", "--cuda-graphs"]
    assert counted(state, lambda: main(command))["replays"] > 0


def test_a_served_model(state, new_machine):
    from starlette.testclient import TestClient

    from relayvm import serve

    app = serve.create_app({"chain": new_machine()._exe}, workers=1, cuda_graphs=True)
    body = {"inputs": [{"name": "x", "shape": [5, 8], "datatype": "FP32", "data": X.tolist()}]}
    before = state.replays
    with TestClient(app) as client:
        for _ in range(3):
            [output] = client.post("/v2/models/chain/infer", json=body).json()["outputs"]
            close(output["data"], chain(X).ravel(), atol=1e-6)
    assert state.replays > before
