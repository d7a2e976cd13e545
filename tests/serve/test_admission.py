"""Overload, slow clients and clients that leave."""

import asyncio
import threading

import pytest
from starlette.exceptions import HTTPException

from relayvm.serve import create_app
from relayvm.serve.admission import Admission
from tests.serve.harness import (
    PATIENCE,
    GatedMachine,
    count_request,
    finish,
    serving,
    tensor,
    wait_until,
)

LARGE_RESULT = {
    "inputs": [tensor("n", "INT64", [1], [32 << 20])],
    "parameters": {"binary_data_output": True},
}


@pytest.fixture
def machine(executables):
    machine = GatedMachine(executables["counter"])
    yield machine
    machine.gate.set()


def test_overload_gets_503_and_accepted_requests_finish(machine):
    with serving(create_app({"counter": machine}, workers=2, max_queue=1)) as server:
        accepted = [server.begin("counter", count_request(trips, [0])) for trips in (2, 3, 4)]
        server.wait_until_held(3)
        wait_until(lambda: len(machine.runs) == 2)

        refused = server.infer("counter", count_request(5))
        assert "limit of 3 requests" in refused.error(503)
        assert refused.headers["Retry-After"] == "1"
        assert server.request("GET", "/v2/health/live").json() == {"live": True}
        assert len(machine.runs) == 2

        machine.gate.set()
        assert [finish(request).data()["total"] for request in accepted] == [[1], [3], [6]]
        assert server.infer("counter", count_request(5, [0])).data() == {"total": [10]}


def test_an_unfinished_body_and_an_unread_response_hold_places(executables):
    with serving(create_app(executables, workers=1, max_queue=0)) as server:
        with server.begin("counter", count_request(1), withheld=1):
            server.wait_until_held(1)
            assert server.infer("counter", count_request(1)).status == 503
        server.wait_until_held(0)
        assert server.metric("relayvm_requests_total", model="counter", status="499") == 1

        unread = server.begin("zeros", LARGE_RESULT)
        wait_until(lambda: server.metric("relayvm_requests_total", model="zeros", status="200"))
        assert server.infer("counter", count_request(1)).status == 503
        assert finish(unread).body.endswith(bytes(32 << 20))
        server.wait_until_held(0)


def test_a_stalled_client_loses_its_place(executables):
    with serving(create_app(executables, transfer_timeout=0.2)) as server:
        stalled = server.begin("counter", count_request(1), withheld=1)
        assert "0.2 seconds" in finish(stalled).error(408)
        with server.begin("zeros", LARGE_RESULT):
            wait_until(lambda: server.metric("relayvm_requests_total", model="zeros", status="200"))
            server.wait_until_held(0)


def test_a_request_whose_client_left_is_not_run(machine):
    with serving(create_app({"counter": machine}, workers=1)) as server:
        first = server.begin("counter", count_request(1))
        wait_until(lambda: machine.runs)
        with server.begin("counter", count_request(2)):
            server.wait_until_held(2)
        last = server.begin("counter", count_request(3))
        server.wait_until_held(3)
        machine.gate.set()
        assert (finish(first).status, finish(last).status) == (200, 200)
        assert [trips for trips, _ in machine.runs] == [1, 3]
        server.wait_until_held(0)


def test_a_cancelled_request_holds_its_place_until_its_work_ends():
    admission, started, gate = Admission(1, 0, 1), threading.Event(), threading.Event()

    def work():
        started.set()
        gate.wait(PATIENCE)

    async def request():
        with admission.admit() as place:
            await place.run(work, asyncio.Event().wait)

    async def cancel():
        task = asyncio.create_task(request())
        await asyncio.to_thread(started.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    with pytest.raises(HTTPException, match="503"):
        admission.admit()
    gate.set()
    wait_until(lambda: admission.held == 0)


def test_a_run_is_stopped_at_its_limits(executables):
    with serving(create_app(executables, timeout=0.1, memory_limit=1 << 20)) as server:
        assert "timeout of 0.1" in server.infer("counter", count_request(2**62)).error(422)
        assert "memory_limit of 1048576" in server.infer("zeros", LARGE_RESULT).error(422)
        assert server.infer("counter", count_request(4)).data() == {"total": [16, 26]}


def test_memory_that_the_system_refuses_is_not_the_clients_fault(executables):
    request = {"inputs": [tensor("n", "INT64", [1], [2**47 - 2**20])]}
    with serving(create_app(executables, memory_limit=None)) as server:
        reply = server.infer("zeros", request)
        assert "out of memory" in reply.error(503) and reply.headers["Retry-After"] == "1"
        assert server.infer("counter", count_request(4)).data() == {"total": [16, 26]}
    with serving(create_app(executables)) as server:
        assert "memory_limit" in server.infer("zeros", request).error(422)


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, 500), (MemoryError, 503)])
def test_a_failure_of_the_server_shows_nothing_and_frees_its_place(machine, error, status):
    def fail(*args):
        raise error("a secret")

    machine.run = fail
    with serving(create_app({"counter": machine})) as server:
        assert "secret" not in server.infer("counter", count_request(1)).error(status)
        assert server.metric("relayvm_requests_total", model="counter", status=str(status)) == 1
        server.wait_until_held(0)


def test_a_run_is_cancelled_when_its_client_leaves(machine):
    machine.gate.set()
    with serving(create_app({"counter": machine}, workers=1)) as server:
        with server.begin("counter", count_request(2**62)):
            wait_until(lambda: machine.runs)
        assert server.infer("counter", count_request(5, [0])).data() == {"total": [10]}
        assert server.metric("relayvm_requests_total", model="counter", status="499") == 1


def test_unread_responses_are_bounded_and_small_ones_still_pass(executables):
    with serving(create_app(executables, max_unsent_size=1 << 20)) as server:
        unread = server.begin("zeros", LARGE_RESULT)
        wait_until(lambda: server.metric("relayvm_requests_total", model="zeros", status="200"))
        assert "not yet taken" in server.infer("zeros", LARGE_RESULT).error(503)
        assert server.infer("counter", count_request(5, [0])).data() == {"total": [10]}
        assert finish(unread).status == 200
        server.wait_until_held(0)
        assert server.infer("zeros", LARGE_RESULT).status == 200
