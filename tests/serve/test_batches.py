"""Requests that are merged along their first axes."""

import pytest

import relayvm
from relayvm import vm
from relayvm.serve import create_app
from tests.serve.harness import GatedMachine, finish, serving, tensor

LOOK_UP = """def @main(%x: Tensor[(n, m), int64]) {
  take(arange(0i64, 100i64, 10i64, dtype="int64"), %x, axis=0, mode="raise") }"""


def rows(*values):
    return {"inputs": [tensor("x", "INT64", [len(values), len(values[0])], list(values))]}


def served_together(text, requests):
    """The replies, and the shapes that the machine ran on."""
    machine = GatedMachine(vm.compile(relayvm.parse(text)))
    machine.gate.set()
    app = create_app({"m": machine}, workers=1, batch={"m": 4}, batch_delay=0.5)
    with serving(app) as server:
        replies = list(map(finish, [server.begin("m", request) for request in requests]))
    return replies, sorted(x.shape for (x,) in machine.runs)


def test_requests_of_one_shape_share_a_run_up_to_its_rows():
    requests = [rows([1, 2]), rows([3]), rows([4, 5], [6, 7]), rows([8, 9]), rows(*[[0]] * 5)]
    replies, shapes = served_together(LOOK_UP, requests)
    wanted = [[10, 20], [30], [40, 50, 60, 70], [80, 90], [0] * 5]
    assert [reply.data()["output_0"] for reply in replies] == wanted
    assert shapes == [(1, 1), (4, 2), (5, 1)]


def test_a_bad_request_fails_alone():
    (first, bad, last), shapes = served_together(LOOK_UP, [rows([1]), rows([77], [1]), rows([2])])
    assert (first.data(), last.data()) == ({"output_0": [10]}, {"output_0": [20]})
    assert "index 77" in bad.error(422) and (4, 1) in shapes


def test_results_without_a_row_for_each_row_are_not_shared_out():
    text = "def @main(%x: Tensor[(n, 1), int64]) { argwhere(reshape(%x, newshape=[-1])) }"
    replies, _ = served_together(text, [rows([0], [5]), rows([5], [0])])
    assert [reply.data()["output_0"] for reply in replies] == [[1], [0]]


def test_a_model_without_a_varying_first_size_is_refused(executables):
    with pytest.raises(relayvm.InputError, match='first size of "n"'):
        create_app(executables, batch={"zeros": 4})
    with pytest.raises(relayvm.InputError, match='no model "other"'):
        create_app(executables, batch={"other": 4})
