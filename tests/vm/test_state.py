"""State that a caller holds. A memory limit below its size shows that a call does not copy it."""

import copy
import gc
import signal
import threading
import time

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.frontend import with_state
from relayvm.vm._native.core import memory_statistics
from tests.frontend.oracle import model_of

TEXT = """
type Log { Log(Tensor[(?, 4), float32], Tensor[(?), int64]) }

def @initial_state(%rows: Tensor[(?, 4), float32], %counts: Tensor[(?), int64]) {
  Log(%rows, %counts)
}

def @main(%log: Log, %new: Tensor[(n, 4), float32], %at: Tensor[(1, 1), int64]) {
  match (%log) {
    Log(%rows, %counts) => {
      let %rows = concatenate((%rows, %new));
      let %counts = scatter_nd(%counts, %at, ones(shape=[1], dtype="int64"), mode="add");
      (Log(%rows, %counts), sum(%rows), take(%counts, 0))
    },
  }
}

def @rows(%log: Log) { match (%log) { Log(%rows, _) => (%log, %rows) } }
def @nested(%log: Log) { match (%log) { Log(%rows, %counts) => (%log, (%log, %counts)) } }
def @stateless(%x: float32) { (%x, %x) }

def @spin(%log: Log, %left: int64) -> (Log, int64) {
  if (%left == 0i64) { (%log, %left) } else { @spin(%log, %left - 1i64) }
}"""
ROW = np.ones((1, 4), "float32")


@pytest.fixture(scope="module")
def exe():
    return vm.compile(relayvm.parse(TEXT))


def new_state(exe, **limits):
    return vm.VirtualMachine(exe, **limits).new_state(ROW, counts=np.zeros(3, "int64"))


def step(state, at=0):
    return tuple(x.numpy().item() for x in state.run(ROW, at=[[at]]))


def test_each_state_goes_its_own_way(exe):
    machine = vm.VirtualMachine(exe)
    first, second = (machine.new_state(ROW * n, [0, 0]) for n in (1, 10))
    assert [step(first), step(second, 1), step(first)] == [(8, 1), (44, 0), (12, 2)]


def test_a_call_changes_the_state_where_it_lies(exe):
    big = np.zeros((1 << 18, 4), "float32"), np.zeros(1 << 19, "int64")
    state = vm.VirtualMachine(exe).new_state(*big)
    step(state)
    before = memory_statistics()
    assert [step(state) for _ in range(100)][-1] == (404, 101)
    assert memory_statistics()["lent"] - before["lent"] < 1 << 20
    plan = str(relayvm.debug.plan(relayvm.parse(TEXT)))
    assert plan.count("in place") == 2


def test_the_callers_arrays_are_neither_kept_nor_written(exe):
    rows, counts = ROW.copy(), np.zeros(3, "int64")
    state = vm.VirtualMachine(exe).new_state(rows, counts)
    rows[:] = 100
    assert step(state) == (8, 1) and not counts.any()
    for read in (lambda: state.invoke("rows"), lambda: state.invoke("nested")[1]):
        result = np.from_dlpack(read())
        total, count = step(state)
        seen = result.copy()
        step(state)
        assert (result == seen).all()
        np.from_dlpack(read())[...] = -1
        assert step(state) == (total + 8, count + 2)


def test_inputs_that_do_not_fit_leave_the_state(exe):
    state = new_state(exe)
    for call, message in [
        (lambda: state.run(np.ones((1, 5), "float32"), [[0]]), "must have size 4"),
        (lambda: state.run(ROW), 'missing input "at"'),
        (lambda: state.invoke("stateless"), "stateless keeps no state"),
        (lambda: state.invoke("absent"), "no function"),
    ]:
        with pytest.raises(relayvm.InputError, match=message):
            call()
    with pytest.raises(relayvm.UnsupportedError, match="cannot be copied"):
        copy.deepcopy(state)
    assert not state.is_lost and step(state) == (8, 1)


def interrupted(state):
    def interrupt(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    try:
        state.invoke("spin", 2**62)
    finally:
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(
    ("fail", "limits", "error"),
    [
        (lambda state: step(state, 9), {}, relayvm.ExecutionError),
        (lambda state: state.invoke("spin", 2**62), {"timeout": 0.02}, relayvm.ExecutionError),
        (interrupted, {}, TimeoutError),
    ],
)
def test_a_failed_or_cancelled_call_loses_the_state(exe, fail, limits, error):
    state = new_state(exe, **limits)
    with pytest.raises(error):
        fail(state)
    assert state.is_lost
    with pytest.raises(relayvm.InputError, match="the state was lost"):
        step(state)


def test_sizes_of_one_name_that_fail_midway_are_no_input_error():
    """That would promise that the state is as it was."""
    model = model_of("""g (float[B] a, float[B] b, float[2] past) => (float[] y, float[2] present) {
        y = Add(a, b)  present = Neg(past) }""")
    module = relayvm.import_model(model)
    feed = {"a": np.ones(2, "float32"), "b": np.ones(3, "float32")}
    past = np.ones(2, "float32")
    with pytest.raises(relayvm.InputError, match='calls both "B"'):
        vm.VirtualMachine(vm.compile(module)).run(**feed, past=past)
    state = vm.VirtualMachine(vm.compile(with_state(module, {"past": "present"}))).new_state(past)
    with pytest.raises(relayvm.ExecutionError, match='calls both "B"'):
        state.run(**feed)
    assert state.is_lost


def test_a_second_thread_gets_an_error(exe):
    state, errors = new_state(exe, timeout=0.5), []

    def spin():
        try:
            state.invoke("spin", 2**62)
        except relayvm.Error as error:
            errors.append(str(error))

    threads = [threading.Thread(target=spin) for _ in range(2)]
    for thread in threads:
        thread.start()
        time.sleep(0.01)
    for thread in threads:
        thread.join()
    assert "in use by another call" in errors[0] and "timeout" in errors[1]


def test_a_state_outlives_its_machine_and_frees_its_memory(exe):
    state = vm.VirtualMachine(vm.load(exe.save())).new_state(np.zeros((1 << 20, 4), "float32"), [0])
    gc.collect()
    assert step(state) == (4, 1)
    held = memory_statistics()["lent"]
    del state
    assert held - memory_statistics()["lent"] >= 16 << 20


def test_a_program_without_a_state_says_so():
    machine = vm.VirtualMachine(vm.compile(relayvm.parse("def @initial_state() { 1 }")))
    with pytest.raises(relayvm.InputError, match="keeps no state"):
        machine.new_state()


STEP = """def @main(%x: Tensor[(2, n), float32], %past: Tensor[(2, t), float32], %total: float32,
                   output_names=["present", "mean", "sum"]) {
    let %present = concatenate((%past, %x), axis=1);
    (%present, mean(%present, axis=[1]), %total + sum(%x))
}"""


@pytest.mark.parametrize("level", [0, 3])
def test_a_step_that_takes_its_past_is_given_a_state(level):
    module = with_state(relayvm.parse(STEP), {"past": "present", "total": "sum"}, {"total": 0})
    machine = vm.VirtualMachine(vm.compile(relayvm.parse(module.astext()), opt_level=level))
    data = np.random.default_rng(0).standard_normal((2, 12), "float32")
    state = machine.new_state(past=data[:, :3])
    for start, end in [(3, 4), (4, 4), (4, 12)]:
        found = state.run(data[:, start:end]).numpy()
        np.testing.assert_allclose(found, data[:, :end].mean(1), 1e-5)
    assert "extend(%past, %t) in place" in str(relayvm.debug.plan(module))


@pytest.mark.parametrize(
    ("carried", "initial", "message"),
    [
        ({"future": "present"}, None, 'no input "future"'),
        ({"past": "gift"}, None, 'no output "gift"'),
        ({"past": "mean"}, None, 'the next "past"'),
        ({"past": "present"}, {"x": 0}, "does not hold"),
        ({"past": "present"}, {"past": np.zeros((3, 0), "float32")}, 'the first "past"'),
    ],
)
def test_a_state_that_does_not_fit_is_refused(carried, initial, message):
    with pytest.raises(relayvm.Error, match=message):
        with_state(relayvm.parse(STEP), carried, initial)
