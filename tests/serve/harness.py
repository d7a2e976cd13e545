"""Servers on loopback, and requests as a client writes them."""

import http.client
import json
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import openai
import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

from relayvm import vm
from relayvm.serve.connections import Connection
from relayvm.serve.server import listen

ROOT = Path(__file__).parents[2]
JSON_SIZE = "Inference-Header-Content-Length"
PATIENCE = 60


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    def json(self):
        def refuse(token):
            raise AssertionError(f"{token} is not JSON")

        return json.loads(self.body, parse_constant=refuse)

    def error(self, status=400):
        assert (self.status, self.headers["Content-Type"]) == (status, "application/json"), self
        return self.json()["error"]

    def data(self):
        assert self.status == 200, self.body
        return {output["name"]: output["data"] for output in self.json()["outputs"]}


class Endpoint:
    def __init__(self, port, prefix=""):
        self.port, self.prefix = port, prefix

    def triton(self):
        return InferenceServerClient(f"127.0.0.1:{self.port}{self.prefix}")

    def openai(self):
        url = f"http://127.0.0.1:{self.port}{self.prefix}/v1"
        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=direct)

    def request(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)) as connection:
            connection.request(method, self.prefix + path, body, headers or {})
            return Reply.of(connection.getresponse())

    def infer(self, model, body, headers=None):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        return self.request("POST", f"/v2/models/{model}/infer", body, headers)

    def begin(self, model, body, withheld=0):
        """Sends a request but for its last `withheld` bytes, and returns the open socket."""
        body = json.dumps(body).encode()
        head = f"POST {self.prefix}/v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {len(body)}\r\n\r\n"
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        connection.sendall(head.encode() + body[: len(body) - withheld])
        return connection

    def samples(self):
        text = self.request("GET", "/metrics").body.decode()
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples() if (s.name, s.labels) == (name, labels))

    def wait_until_held(self, count):
        wait_until(lambda: self.metric("relayvm_requests_held") == count)


class GatedMachine(vm.VirtualMachine):
    """Holds each run until the test opens the gate."""

    def __init__(self, exe):
        super().__init__(exe)
        self.gate, self.runs = threading.Event(), []

    def run(self, *args):
        self.runs.append(args)
        assert self.gate.wait(PATIENCE)
        return super().run(*args)


def finish(connection):
    with connection, closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return Reply.of(response)


def wait_until(condition, seconds=PATIENCE, pause=0.005):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


@contextmanager
def serving(app, prefix=""):
    """Serves from a thread, with no lifespan."""
    config = uvicorn.Config(app, http=Connection, ws="none", lifespan="off", log_config=None)
    server = uvicorn.Server(config)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield Endpoint(listener.getsockname()[1], prefix)
        finally:
            server.should_exit = server.force_exit = True
            thread.join(PATIENCE)


@contextmanager
def command(*words):
    """A real `relayvm serve`, and where it listens."""
    line = [sys.executable, "-m", "relayvm", "serve", *map(str, words), "--port", "0"]
    pipe = subprocess.PIPE
    with subprocess.Popen(line, stdout=pipe, stderr=pipe, text=True, cwd=ROOT) as process:
        try:
            found = re.search(r"at http://127\.0\.0\.1:(\d+)$", process.stdout.readline())
            assert found, process.stderr.read()
            yield process, Endpoint(int(found[1]))
        finally:
            process.kill()


def triton_inputs(arrays, binary=True):
    return [
        InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype)).set_data_from_numpy(a, binary)
        for name, a in arrays.items()
    ]


def tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def json_request(arrays):
    return {
        "inputs": [
            tensor(name, np_to_triton_dtype(a.dtype), list(a.shape), a.ravel().tolist())
            for name, a in arrays.items()
        ]
    }


def count_request(trips, start=(10, 20)):
    """For the counter, which adds 0, 1, ... `trips` - 1 to `start`."""
    start = tensor("start", "INT64", [len(start)], list(start))
    return {"inputs": [tensor("trips", "INT64", [], [trips]), start]}
