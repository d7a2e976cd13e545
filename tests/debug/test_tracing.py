import re
import tracemalloc

import numpy as np
import onnxruntime
import pytest

import relayvm
from relayvm import debug
from relayvm.ir.interpreter import Interpreter
from tests.debug import models
from tests.debug.models import LEAVES, X
from tests.end_to_end.models import TABLE, encoder, encoder_inputs

NESTED = """
def @rows(%i: int32) -> float32 { if (%i < 3) { @cells(%i, 0); @rows(%i + 1) } else { 0f } }
def @cells(%i: int32, %j: int32) -> float32 {
  if (%j < 4) { @cell(%i * 4 + %j); @cells(%i, %j + 1) } else { 0f }
}
def @cell(%n: int32) { let %inverse = 1f / cast(%n - 6, dtype="float32"); %inverse * 0f }
def @main() { let %answer = @rows(0); %answer }
"""


def test_every_value_is_the_one_that_onnx_runtime_gives():
    proto = models.layer_proto()
    for node in proto.graph.node[:-1]:
        proto.graph.output.add().name = node.output[0]
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    traced = debug.trace(models.layer(), {"x": X})
    for node in proto.graph.node:
        [want] = session.run(node.output, {"x": X})
        np.testing.assert_allclose(traced[node.name], want, rtol=1e-5, atol=1e-6)
        assert f"{traced[node.name].max():.6g}" in str(traced.summary(node.name))
    assert list(traced) == ["x", *(node.name for node in proto.graph.node)]
    np.testing.assert_array_equal(traced.result, traced["y"])


@pytest.mark.parametrize("stage", [0, -1])
def test_a_nan_in_the_third_iteration_is_found(stage):
    mod = debug.passes(models.countdown())[stage].module
    traced = debug.trace(mod, [5, np.float32([9, 2.5])], stop_at="nonfinite")
    assert traced.stopped.name == "/root/Sqrt"
    assert (traced.stopped.trip, traced.stopped.visit, traced.result) == (2, 2, None)
    assert "in trip 2 of" in str(traced)
    assert re.search(r"from /after/Sub\S* +float32\[2\] \[6, -0.5\]", str(traced))
    roots = [record.value for record in traced.records("/root/Sqrt")]
    np.testing.assert_allclose(roots, [[8**0.5, 1.5**0.5], [7**0.5, 0.5**0.5], [6**0.5, np.nan]])


def test_iterations_of_nested_loops_and_infinities():
    mod = relayvm.parse(NESTED)
    stopped = debug.trace(mod, stop_at="nonfinite").stopped
    assert (stopped.name, stopped.trips, stopped.trip, stopped.visit) == ("inverse", (1, 2), 2, 6)
    assert debug.node(mod, debug.trace(mod, stop_at="nan").stopped.name).operator == "multiply"
    traced = debug.trace(mod)
    assert [r.trips for r in traced.records("inverse")] == list(np.ndindex(3, 4))
    assert "NaN or infinity in inverse" in str(traced)
    assert (traced["answer"], traced.records("answer")[0].trip) == (0, None)


def test_a_nan_among_the_inputs_is_blamed_on_them():
    assert debug.trace(models.layer(), [X * np.nan], stop_at="nan").stopped.name == "x"


def test_recursion_gives_a_value_for_each_call():
    traced = debug.trace(*models.tree())
    np.testing.assert_array_equal([r.value for r in traced.records("bent")], np.tanh(LEAVES))
    assert traced["tree"].constructor == "Fork"


def test_a_failed_run_keeps_its_values():
    mod = relayvm.parse("def @main(%x: int32) { let %none = %x - %x; %x / %none }")
    traced = debug.trace(mod, [4])
    assert (traced["none"], traced.result) == (0, None)
    assert "by zero" in str(traced.error)
    assert "Failed: divide" in str(traced)


def test_a_long_loop_keeps_to_the_memory_limit():
    mod, start = models.countdown(), np.full(25_000, 1000, np.float32)
    tracemalloc.start()
    traced = debug.trace(mod, [200, start], memory_limit=1_000_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5_000_000  # All the values would take 60 MB.
    assert traced["after"][0] == 800
    assert "800 to 999" in str(traced.summary("/after/Sub"))
    with pytest.raises(relayvm.InputError, match="of the 200 values"):
        traced.records("after")

    late = debug.trace(mod, [200, start], only="after", visits=[150], memory_limit=1_000_000)
    assert [(r.trip, r.value[0]) for r in late.records("after")] == [(150, 849)]
    assert list(late) == ["/after/Sub"]


def test_a_loop_in_a_normal_form_takes_no_depth():
    result = Interpreter(models.countdown(), max_depth=2).invoke("main", 20, [50])
    assert result[0] == 30


def test_mistakes():
    mod = models.layer()
    for call, message in [
        (lambda: debug.trace(mod, X), "dict by name or a list"),
        (lambda: debug.trace(mod, {"z": X}), "takes the inputs"),
        (lambda: debug.trace(mod, [X], stop_at="inf"), "stop_at must be"),
        (lambda: debug.trace(mod, [X], only="gap")["y"], "not among those traced"),
    ]:
        with pytest.raises(relayvm.InputError, match=message):
            call()


@pytest.mark.parametrize("only", [None, "weighted"])
@pytest.mark.parametrize("masks", [2, 1])
def test_a_node_that_is_in_both_arms_of_a_branch(masks, only):
    """The importer has one arm for inputs whose batches agree, and one for the others."""
    feed = encoder_inputs()
    feed["mask"] = feed["mask"][:masks]
    found = debug.trace(relayvm.import_model(encoder()), feed, only=only)
    want = TABLE[feed["ids"]] * feed["mask"][:, :, None]
    np.testing.assert_array_equal(found["weighted"], want)
