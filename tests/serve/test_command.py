"""`relayvm serve`, as a real process where that matters."""

import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from relayvm.cli import main
from relayvm.serve.limits import MAX_HEADER_BYTES
from relayvm.serve.server import listen
from tests.serve.harness import (
    PATIENCE,
    command,
    count_request,
    finish,
    tensor,
    triton_inputs,
    wait_until,
)


@pytest.fixture
def folder(executables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("counter", "zeros"):
        executables[name].save(f"{name}.rvm")
    return tmp_path


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def accepted(server):
    """Counts finished requests too, which a very slow machine may have by now."""
    names = ("relayvm_requests_held", "relayvm_requests_total")
    return sum(sample.value for sample in server.samples() if sample.name in names)


def test_sigterm_finishes_accepted_requests(folder):
    options = ["--workers", 1, "--timeout", 1.5]
    with (
        command(folder / "counter.rvm", *options) as (process, server),
        ThreadPoolExecutor() as pool,
    ):

        def total(trips):
            inputs = triton_inputs({"trips": np.array(trips), "start": np.array([0])})
            with server.triton() as client:
                return client.infer("counter", inputs).as_numpy("total").tolist()

        # Until its timeout, an endless loop keeps the others in the queue.
        running = server.begin("counter", count_request(2**62))
        wait_until(lambda: accepted(server) == 1)
        queued = [pool.submit(total, trips) for trips in (3, 4, 5)]
        arriving = server.begin("counter", count_request(4), withheld=1)
        wait_until(lambda: accepted(server) == 5)

        process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(server.port))
        arriving.sendall(b"}")
        assert "timeout of 1.5" in finish(running).error(422)
        assert [future.result() for future in queued] == [[3], [6], [10]]
        assert finish(arriving).data() == {"total": [16, 26]}
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")


def test_options_and_a_shutdown_that_a_client_stalls(folder):
    options = ["--workers=1", "--max-queue=2", "--max-body-size=1KiB", "--memory-limit=0.5MB"]
    files = [f"sum={folder}/counter.rvm", folder / "zeros.rvm"]
    with command(*files, *options, "--shutdown-timeout=1") as (process, server):
        assert server.infer("sum", count_request(4)).data() == {"total": [16, 26]}
        assert server.metric("relayvm_requests_limit") == 3
        with server.triton() as client:
            # The refusal must reach a client that is still sending, and spare its connection.
            with pytest.raises(InferenceServerException, match=r"413.*1024 bytes"):
                client.infer("sum", triton_inputs({"start": np.zeros(2**21, np.int64)}))
            assert client.is_server_ready()
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as endless:
            endless.sendall(b"GET /v2 HTTP/1.1\r\nHost: " + b"a" * MAX_HEADER_BYTES)
            assert finish(endless).status == 400
        large = {"inputs": [tensor("n", "INT64", [1], [10**6])]}
        assert "memory_limit of 500000" in server.infer("zeros", large).error(422)
        with server.begin("sum", count_request(4), withheld=1):
            server.wait_until_held(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE / 2) == 130


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("gone.rvm", 1, "gone.rvm: No such file"),
        ("counter.rvm counter=zeros.rvm", 1, 'gives "counter" twice'),
        ("counter.rvm --port 70000", 2, "from 0 to 65535"),
        ("counter.rvm --max-queue -1", 2, "0 or more"),
        ("counter.rvm --max-body-size 3parsecs", 2, "not a size"),
    ],
)
def test_misuse(folder, capsys, line, status, message):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(["serve", *line.split()]))
    assert stop.value.code == status
    assert message in capsys.readouterr().err


def test_a_port_in_use(folder, capsys):
    with listen("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "counter.rvm", f"--port={port}"]) == 1
    assert f'cannot listen on "127.0.0.1", port {port}' in capsys.readouterr().err


def test_a_missing_extra_says_what_to_install(folder, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["serve", "counter.rvm"]) == 1
    assert 'its extra "serve"' in capsys.readouterr().err


def test_writing_to_a_served_file_changes_nothing(folder):
    with command(folder / "counter.rvm") as (_, server):
        for content in ((folder / "zeros.rvm").read_bytes(), b""):
            (folder / "counter.rvm").write_bytes(content)
            assert server.infer("counter", count_request(4)).data() == {"total": [16, 26]}


def test_a_file_is_mapped_on_request(folder):
    with command(folder / "counter.rvm", "--mapped") as (process, server):
        assert server.infer("counter", count_request(4)).data() == {"total": [16, 26]}
        assert "counter.rvm" in Path(f"/proc/{process.pid}/maps").read_text()


def test_shutdown_cancels_what_outlasts_its_timeout(folder):
    options = ["--shutdown-timeout", 1, "--timeout", 10 * PATIENCE]
    with (
        command(folder / "counter.rvm", *options) as (process, server),
        server.begin("counter", count_request(2**62)),
    ):
        server.wait_until_held(1)
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_clients_that_send_or_read_nothing_lose_their_connections(folder):
    large = {"inputs": [tensor("n", "INT64", [1], [32 << 20])]}
    large["parameters"] = {"binary_data_output": True}
    with command(folder / "zeros.rvm", "--transfer-timeout", 0.5) as (process, server):
        for start in (b"", b"POST /v2 HTTP/1.1\r\nHost: "):
            with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as silent:
                silent.sendall(start)
                assert silent.recv(1) == b""
        files = Path(f"/proc/{process.pid}/fd")
        before = len(list(files.iterdir()))
        with server.begin("zeros", large) as stalled:
            stalled.recv(1)
            wait_until(lambda: len(list(files.iterdir())) <= before)


def test_sighup_loads_the_files_again_and_keeps_the_old_model_of_a_bad_one(folder, executables):
    def inputs():
        return [x["name"] for x in server.request("GET", "/v2/models/counter").json()["inputs"]]

    with command(folder / "counter.rvm", "--timeout", 1) as (process, server):
        (folder / "counter.rvm").write_bytes(b"not an executable")
        process.send_signal(signal.SIGHUP)
        assert process.stderr.readline().startswith('Kept the old model "counter": ')
        assert server.infer("counter", count_request(5, [0])).data() == {"total": [10]}

        running = server.begin("counter", count_request(2**62))
        server.wait_until_held(1)
        executables["zeros"].save(folder / "counter.rvm")
        process.send_signal(signal.SIGHUP)
        assert process.stderr.readline() == "Reloaded the models\n"
        assert inputs() == ["n"] and "timeout" in finish(running).error(422)
