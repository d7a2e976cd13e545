"""No result depends on the caller's rounding or flushing, which a call leaves as it was."""

import ctypes
import platform
import signal
from contextlib import contextmanager

import numpy as np
import pytest

import relayvm
from relayvm import debug, vm
from relayvm.ir.interpreter import Interpreter

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="knows Linux's fenv_t")

# Which 32-bit word of fenv_t is the control register, and the bits of each mode.
WORD, MODES = {
    "x86_64": (7, {"flush": 0x8000, "read as zero": 0x40, "upward": 0x4000, "toward 0": 0x6000}),
    "aarch64": (0, {"flush": 1 << 24, "upward": 1 << 22, "toward 0": 3 << 22}),
}[platform.machine()]
C = ctypes.CDLL(None)

TEXT = """
def @main(%x: Tensor[(n), float32], %y: float32) { %x * %y }
def @scaler(%y: float32) { fn (%x: Tensor[(?), float32]) { %x * %y } }
def @forever(%x: float32) -> float32 { @forever(%x * 0.5f) }
"""
X = np.tile(np.float32([1e-39, 2e-38, 0.7, -0.3, 1.1, 1.7, 9.3, 3.3]), 1 << 16)
WANT = X * np.float32(0.1)


def environment():
    words = (ctypes.c_uint32 * 8)()
    C.fegetenv(words)
    return words


def mode_now():
    return {name for name, bits in MODES.items() if environment()[WORD] & bits == bits}


@contextmanager
def in_mode(name):
    earlier, changed = environment(), environment()
    changed[WORD] |= MODES[name]
    C.fesetenv(changed)
    try:
        before = mode_now()
        assert (X * np.float32(0.1)).tobytes() != WANT.tobytes()
        yield
        assert mode_now() == before
    finally:
        C.fesetenv(earlier)


@pytest.fixture(scope="module")
def exe():
    return vm.compile(relayvm.parse(TEXT))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("threads", [1, 3])
def test_callers_and_workers_use_the_default_state(exe, mode, threads):
    machine = vm.VirtualMachine(exe, threads=threads)
    with in_mode(mode):  # The workers start in here.
        results = [machine.run(X, 0.1), machine.invoke("scaler", 0.1)(X)]
    for result in [*results, machine.run(X, 0.1)]:
        assert result.numpy().tobytes() == WANT.tobytes()


@pytest.mark.parametrize("mode", MODES)
def test_pythons_numbers_are_rounded_to_nearest(exe, mode):
    machine, numbers = vm.VirtualMachine(exe), [1e-39, 0.1, 0.7]
    with in_mode(mode):
        from_list = machine.run(numbers, 1.0).numpy()
        from_floats = [machine.run([1], number).numpy() for number in numbers]
    assert from_list.tobytes() == np.array(from_floats).tobytes() == np.float32(numbers).tobytes()


@pytest.mark.parametrize("mode", MODES)
def test_stepping(exe, mode):
    with in_mode(mode):
        stepper = debug.Stepper(exe, [X, 0.1])
        while not stepper.is_finished:
            stepper.step()
            assert mode in mode_now()
    assert stepper.result.numpy().tobytes() == WANT.tobytes()


def test_a_signal_handler_and_a_failure_have_the_callers_state(exe):
    seen = []
    earlier = signal.signal(signal.SIGVTALRM, lambda *_: seen.append(mode_now()))
    try:
        with in_mode("flush"), pytest.raises(relayvm.ExecutionError, match="timeout"):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
            vm.VirtualMachine(exe, timeout=0.2).invoke("forever", 1.0)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    assert seen == [{"flush"}]


@pytest.mark.parametrize("mode", MODES)
def test_parsing_folding_interpreting_and_printing(mode):
    text = "def @main(%x: float32) { (%x * (1e-30f * 1e-9f), %x * 1e-39f, %x * (0.7f / 3f)) }"
    with in_mode(mode):
        module = relayvm.parse(relayvm.parse(text).astext())
        exe, folded = vm.compile(module), relayvm.transform.FoldConstant()(module)
        interpreted = [Interpreter(each).invoke("main", 1.0) for each in (module, folded)]
    want = np.float32([1e-30, 1e-39, 0.7]) * np.float32([1e-9, 1, 1]) / np.float32([1, 1, 3])
    for results in (vm.VirtualMachine(exe).run(1.0), *interpreted):
        assert np.array(list(map(np.asarray, results))).tobytes() == want.tobytes()


def test_weights_that_are_transformed_only_when_the_image_is_written():
    random = np.random.default_rng(0)
    filters = random.standard_normal((32, 32, 3, 3), "float32") * np.float32(1e-38)
    image = random.uniform(1e9, 2e9, (1, 32, 6, 6)).astype("float32")
    x = relayvm.var("x", shape=image.shape)
    function = relayvm.Function([x], relayvm.nn.conv2d(x, relayvm.const(filters)))
    with in_mode("flush"):
        exe = vm.compile(function)
    windows = np.lib.stride_tricks.sliding_window_view(image.astype(float), (3, 3), (2, 3))
    want = np.einsum("nchwij,ocij->nohw", windows, filters)
    found = vm.VirtualMachine(exe).run(image).numpy()
    np.testing.assert_allclose(found, want, atol=1e-4 * abs(want).max())
