"""A timeout, a cancellation and Ctrl-C each stop a run that would take hours, wherever it is."""

import _thread
import signal
import threading
from functools import cache

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.vm.stepping import PausedRun

COLUMN = "Tensor[(n, 1), float32]"
MANY = np.ones((3_000_000, 1), "float32")
CORNERS = np.arange(2_000_000, dtype="float32").reshape(1, -1, 1) * 2

# Each has its text, and inputs for a long run.
ENDLESS = {
    "a loop": ("def @main(%x: float32) -> float32 { @main(sin(%x)) }", [1.0]),
    "a sum of all pairs": (f"def @main(%x: {COLUMN}) {{ sum(sin(%x - transpose(%x))) }}", [MANY]),
    "suppression": (
        """def @main(%boxes: Tensor[(1, n, 4), float32], %scores: Tensor[(1, c, n), float32]) {
          vision.all_class_non_max_suppression(%boxes, %scores, 9000000i64, 0.5f, 0f) }""",
        [CORNERS + np.float32([0, 0, 1, 1]), np.ones((1, 2, CORNERS.size), "float32")],
    ),
}


@cache
def compiled(name):
    return vm.compile(relayvm.parse(ENDLESS[name][0]))


@pytest.fixture(params=ENDLESS)
def endless(request):
    def run(**settings):
        machine = vm.VirtualMachine(compiled(request.param), threads=2, **settings)
        machine.run(*ENDLESS[request.param][1])

    compiled(request.param)
    return run


def test_a_timeout(endless):
    with pytest.raises(relayvm.ExecutionError, match=r"timeout of 0\.05 seconds"):
        endless(timeout=0.05)


def test_a_cancellation_from_another_thread(endless):
    outer, inner = vm.Cancellation(), vm.Cancellation()
    threading.Timer(0.1, outer.cancel).start()
    with pytest.raises(relayvm.CancelledError), outer.scope(), inner.scope():
        endless()


def test_ctrl_c(endless):
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        endless()


def test_a_stepped_run_that_is_interrupted_inside_a_kernel_has_failed():
    run, seen = PausedRun(vm.VirtualMachine(compiled("a sum of all pairs")), args=[MANY]), []

    def interrupt(*_):
        seen.append(run.is_finished)
        raise TimeoutError

    earlier = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            run.resume()
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
    assert seen == [False] and run.is_finished
    with pytest.raises(relayvm.CancelledError, match="in the middle of a kernel"):
        _ = run.result


def test_a_stepped_run_that_is_cancelled_at_a_pause_keeps_its_result():
    text = """def @main(%n: int64) -> int64 {
      if (%n == 0i64) { 7i64 } else { @main(%n - 1i64) } }"""
    machine = vm.VirtualMachine(vm.compile(relayvm.parse(text)))
    run, cancellation = PausedRun(machine, args=[30_000_000]), vm.Cancellation()
    cancellation.cancel()
    with pytest.raises(relayvm.CancelledError), cancellation.scope():
        run.resume()
    assert run.error is None
    run.resume()
    assert run.result.numpy() == 7


def test_a_cancellation_refuses_short_calls_too_and_only_in_its_scope():
    machine = vm.VirtualMachine(compiled("a sum of all pairs"))
    cancellation = vm.Cancellation()
    cancellation.cancel()
    with pytest.raises(relayvm.CancelledError), cancellation.scope():
        machine.run(MANY[:2])
    assert machine.run(MANY[:2]).numpy() == 0
