"""`relayvm serve` under load on MiniLM, against the same requests in one process.

Lengths are mixed, 5% of the requests are bad, and every answer is checked. The load comes in
rounds, each followed by its own requests in process, so that both sides see the same machine.

python -m benchmarks.serving [--seconds 60] [options of relayvm serve]
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import relayvm
from benchmarks.corpus import build, folder_of
from benchmarks.engines import Feed
from relayvm import vm

MODEL = "minilm"
SHORTEST, LONGEST = 8, 128
DISTINCT_REQUESTS = 200
BAD_ONE_IN = 20
ROUND_SECONDS = 10
CLIENTS_PER_PROCESSOR = 2
PATIENCE = 60


@dataclass(frozen=True)
class Request:
    """Written beforehand, since the clients share the processors with the server."""

    message: bytes
    feed: Feed | None = None  # None for a bad request.
    answer: bytes = b""


@dataclass
class Tally:
    answered: list[Feed] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    lost: int = 0
    refused: int = 0
    not_refused: int = 0
    seconds: float = 0
    client_seconds: float = 0

    def add(self, request: Request, status: int, response: bytearray, latency: float) -> None:
        if request.feed is None:
            self.refused += 400 <= status < 500
            self.not_refused += not 400 <= status < 500
        elif status == 200 and response.endswith(request.answer):
            self.answered.append(request.feed)
            self.latencies.append(latency)
        else:
            self.lost += 1


class Client:
    """One connection, with one request in flight."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def send(self, request: Request) -> None:
        self.request, self.response, self.sent = request, bytearray(), time.perf_counter()
        self.connection.sendall(request.message)

    def receive(self) -> int | None:
        """The status, once the response is whole."""
        piece = self.connection.recv(1 << 18)
        if not piece:
            raise ConnectionError("the server dropped a request")
        self.response += piece
        end = self.response.find(b"\r\n\r\n")
        length = re.search(rb"\ncontent-length: (\d+)", self.response[:end]) if end > 0 else None
        if length is None or len(self.response) < end + 4 + int(length[1]):
            return None
        return int(self.response[9:12])


def encode(feed: Feed, *, cut: int = 0) -> bytes:
    """An HTTP request with binary tensors, less the last `cut` bytes of its JSON."""
    inputs = [
        {"name": name, "datatype": "INT64", "shape": array.shape}
        | {"parameters": {"binary_data_size": array.nbytes}}
        for name, array in feed.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    text = text[: len(text) - cut]
    body = text + b"".join(array.tobytes() for array in feed.values())
    head = (
        f"POST /v2/models/{MODEL}/infer HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Length: {len(body)}\r\nInference-Header-Content-Length: {len(text)}\r\n\r\n"
    )
    return head.encode() + body


def make_requests(machine: vm.VirtualMachine) -> list[Request]:
    random = np.random.default_rng(0)
    requests = []
    for number in range(DISTINCT_REQUESTS):
        # Short texts are the commonest, and they leave the server least time to hide in.
        length = round(SHORTEST * (LONGEST / SHORTEST) ** random.random())
        ids = random.integers(1000, 30_000, (1, length))
        feed = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        if number % BAD_ONE_IN:
            requests.append(Request(encode(feed), feed, machine.run(**feed).numpy().tobytes()))
            continue
        mistakes = [
            encode(feed, cut=7),
            encode({"input_ids": ids}),
            encode(feed | {"input_ids": ids + 10**6}),
            encode(feed | {"input_ids": ids[0]}),
            encode(feed | {"input_ids": ids.astype(np.int32)}),
        ]
        requests.append(Request(mistakes[number // BAD_ONE_IN % len(mistakes)]))
    return requests


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[str]
    port: int


@contextmanager
def server_for(path: Path, options: Sequence[str]) -> Iterator[Server]:
    line = [sys.executable, "-m", "relayvm", "serve", str(path), *options, "--port=0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            greeting = process.stdout.readline() or sys.exit("the server did not start")
            yield Server(process, int(greeting.rpartition(":")[2]))
        finally:
            process.terminate()


def load(
    port: int, requests: Iterator[Request], clients: int, seconds: float, tally: Tally
) -> None:
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        start, client_start = time.perf_counter(), time.process_time()
        for _ in range(clients):
            client = Client(stack.enter_context(socket.create_connection(("127.0.0.1", port))))
            selector.register(client.connection, selectors.EVENT_READ, client)
            client.send(next(requests))
        while selector.get_map():
            for key, _ in selector.select(PATIENCE) or sys.exit("the server stopped answering"):
                client = key.data
                if (status := client.receive()) is None:
                    continue
                now = time.perf_counter()
                tally.add(client.request, status, client.response, now - client.sent)
                if now < start + seconds:
                    client.send(next(requests))
                else:
                    selector.unregister(client.connection)
        tally.seconds += time.perf_counter() - start
        tally.client_seconds += time.process_time() - client_start


def seconds_in_process(machine: vm.VirtualMachine, callers: int, feeds: Sequence[Feed]) -> float:
    remaining = iter(feeds)

    def call(_: int) -> None:
        for feed in remaining:
            machine.run(**feed)

    with ThreadPoolExecutor(callers) as pool:
        start = time.perf_counter()
        list(pool.map(call, range(callers)))
        return time.perf_counter() - start


def measure(path: Path, seconds: float, options: Sequence[str]) -> tuple[Tally, dict[str, float]]:
    exe = vm.load(path)
    machine = vm.VirtualMachine(exe)
    processors = machine.threads
    rivals = {
        f"1 caller, threads={processors}": (machine, 1),
        f"{processors} callers, threads=1": (vm.VirtualMachine(exe, threads=1), processors),
    }
    requests = itertools.cycle(make_requests(machine))
    clients, rounds = CLIENTS_PER_PROCESSOR * processors, math.ceil(seconds / ROUND_SECONDS)
    tally, in_process = Tally(), dict.fromkeys(rivals, 0.0)
    with server_for(path, options) as server:
        load(
            server.port, requests, clients, 0.5, Tally()
        )  # Maps the weights and starts the workers.
        for _ in range(rounds):
            before = len(tally.answered)
            load(server.port, requests, clients, seconds / rounds, tally)
            for name, rival in rivals.items():
                in_process[name] += seconds_in_process(*rival, tally.answered[before:])
    return tally, in_process


def report(tally: Tally, in_process: dict[str, float]) -> None:
    count = len(tally.answered)
    print(f"good requests: {count} answered exactly, {tally.lost} lost")
    print(f"bad requests: {tally.refused} got a 4xx, {tally.not_refused} did not")
    if not count:
        return
    median, slow = np.percentile(tally.latencies, [50, 99]) * 1e3
    print(f"latency: median {median:.1f} ms, 99th percentile {slow:.1f} ms")
    print(f"the clients took {tally.client_seconds / tally.seconds:.1%} of a processor")
    print(f"served: {count / tally.seconds:.1f} requests a second")
    for name, seconds in in_process.items():
        print(f"in process, {name}: {count / seconds:.1f} requests a second")
    print(f"served / best in process: {min(in_process.values()) / tally.seconds:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=60, help="of load (default: 60)")
    args, options = parser.parse_known_args()
    if not folder_of(MODEL).exists():
        build(MODEL)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{MODEL}.rvm")
        vm.compile(relayvm.import_model(folder_of(MODEL) / "model.onnx")).save(path)
        tally, in_process = measure(path, args.seconds, options)
    report(tally, in_process)
    sys.exit(bool(tally.lost or tally.not_refused))


if __name__ == "__main__":
    main()
