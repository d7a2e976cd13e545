"""Random programs find faults that are planted in the compiler, and shrink them."""

import itertools

import pytest

from relayvm.ir.expr import Call
from relayvm.ir.traversal import post_order
from tests.random_programs import faults
from tests.random_programs.__main__ import load, save
from tests.random_programs.generator import generate
from tests.random_programs.shrinking import shrink
from tests.random_programs.worker import Worker


def operators_in(program):
    calls = (node for node in post_order(program.module["main"]) if isinstance(node, Call))
    return [call.op.name for call in calls if hasattr(call.op, "name")]


def first_failure(worker, operator=None):
    """To save time, only programs that call `operator` are compiled."""
    seeds = (s for s in itertools.count() if not operator or operator in operators_in(generate(s)))
    for seed in itertools.islice(seeds, 200):
        if failure := worker.check(seed):
            return seed, failure
    pytest.fail("the fault was not found")


@pytest.mark.parametrize(
    ("fault", "operator", "witness", "kind"),
    [
        (faults.unsound_rewrite, "multiply", "level 3", "wrong"),
        (faults.read_past_the_end, None, "level", "SIGSEGV"),
        (faults.slot_reused_too_early, None, "level", "wrong"),
        (faults.tail_left_out, None, "level", "wrong"),
        (faults.nan_dropped, "nn.relu", "level", "wrong"),
        (faults.wrong_export, "transpose", "ONNX Runtime", ""),
    ],
)
def test_a_planted_fault_is_found(fault, operator, witness, kind):
    with Worker(prepare=fault) as worker:
        _, failure = first_failure(worker, operator)
    assert failure.witness.startswith(witness)
    assert kind in failure.kind


@pytest.mark.parametrize(
    "fault", [faults.tail_left_out, pytest.param(faults.read_past_the_end, marks=pytest.mark.full)]
)
def test_a_failure_shrinks_to_a_file_that_fails_only_with_the_fault(fault, tmp_path):
    with Worker(prepare=fault) as worker:
        seed, failure = first_failure(worker, "add")
        program, failure = shrink(generate(seed), failure, worker.check)
        save(program, path := tmp_path / "small.rly")
        assert worker.check(load(path)).kind == failure.kind
    assert len(operators_in(program)) == 1
    with Worker() as worker:
        assert worker.check(load(path)) is None
