import subprocess
import sys

import numpy as np
import pytest

import relayvm
from relayvm import debug, vm
from tests.debug import models
from tests.debug.models import LEAVES


@pytest.fixture(scope="module")
def exe():
    return vm.load(vm.compile(models.tree()[0]).save())


@pytest.fixture
def stepper(exe):
    return debug.Stepper(exe, models.tree()[1])


def functions(stepper):
    return [frame.function for frame in stepper.backtrace]


def holds(stepper, want):
    arrays = [x.numpy() for x in stepper.registers().values() if isinstance(x, vm.NDArray)]
    return any(x.shape == want.shape and np.allclose(x, want) for x in arrays)


def test_stepping_gives_the_result_of_a_run(stepper):
    depths = set()
    while not stepper.is_finished:
        depths.add(len(stepper.backtrace))
        assert "->" in stepper.listing()
        stepper.step()
    a, b, c = np.tanh(LEAVES)
    np.testing.assert_allclose(stepper.result, 2 * (a - (b - c)), rtol=1e-5)
    assert depths == {1, 2, 3, 4}
    assert str(stepper).startswith("Finished: float32[2]")
    with pytest.raises(relayvm.InputError, match="has finished"):
        stepper.step()


def test_next_enters_no_call_unless_it_breaks_there(stepper, exe):
    while not stepper.is_finished:
        assert functions(stepper) == ["main"]
        stepper.next()
    again = debug.Stepper(exe, models.tree()[1])
    again.break_at("@weigh")
    while functions(again) == ["main"]:
        again.next()
    assert again.backtrace[-1][:2] == ("weigh", 0)
    again.clear("@weigh")
    assert functions(again.finish()) == ["main"]


def test_a_break_on_a_line_stops_at_each_leaf(stepper):
    stepper.break_at("tree.rly:8")
    for leaf, depth in zip(LEAVES, [2, 3, 3], strict=True):
        assert functions(stepper.resume()) == ["main", *["weigh"] * depth]
        assert holds(stepper, leaf)
        assert holds(stepper.step(), np.tanh(leaf))
    assert stepper.resume().is_finished


def test_a_break_on_an_instruction_even_the_first(stepper):
    stepper.break_at(0)
    stepper.break_at("@weigh:1")
    assert list(stepper.breakpoints) == [("main", 0), ("weigh", 1)]
    assert stepper.resume().backtrace[-1][:2] == ("main", 0)
    assert stepper.resume().backtrace[-1][:2] == ("weigh", 1)


@pytest.mark.parametrize(("where", "stops"), [("Sqrt", 3), ("/after/Sub", 3), ("@loop", 4)])
def test_a_break_in_a_loop_stops_in_each_iteration(where, stops):
    stepper = debug.Stepper(vm.compile(models.countdown()), [3, [9, 5]])
    stepper.break_at(where)
    for iteration in range(stops):
        assert holds(stepper.resume(), np.float32([9, 5]) - iteration)
    assert stepper.resume().is_finished


def test_a_failure_can_be_examined():
    text = "def @part(%n: int32) { 12 / %n }\ndef @main(%n: int32) { @part(%n - 7) + 1 }"
    stepper = debug.Stepper(vm.compile(relayvm.parse(text, "a.rly")), {"n": 7}).resume()
    assert "by zero" in str(stepper.error)
    assert str(stepper).startswith("Failed: ")
    assert [frame.source for frame in stepper.backtrace] == ["a.rly:2:24", "a.rly:1:27"]
    assert stepper.registers()[0].numpy() == 0


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("@wiegh", "there are @main, @weigh"),
        ("@weigh:9999", "has the instructions 0 to"),
        (-1, "has the instructions 0 to"),
        ("tree.rly:1", "no instruction comes from"),
        ("nowhere", "no instruction comes from"),
    ],
)
def test_a_break_at_no_place(stepper, where, message):
    with pytest.raises(relayvm.InputError, match=message):
        stepper.break_at(where)


def test_stepping_a_file_needs_no_compiler(tmp_path):
    vm.compile(relayvm.parse("def @main(%x: float32) { %x + 1f }")).save(tmp_path / "a.rvm")
    script = """if True:
        import sys
        from relayvm import debug, vm
        print(debug.Stepper(vm.load(sys.argv[1]), [2]).resume(), "llvmlite" in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.rvm"], text=True)
    assert output == "Finished: float32 3 False\n"
