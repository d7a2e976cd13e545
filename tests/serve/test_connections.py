"""HTTP as it comes over the wire, below the app."""

import json
import re
import socket
from contextlib import suppress

import pytest

from relayvm.serve import create_app
from relayvm.serve.connections import Connection
from relayvm.serve.limits import MAX_HEADER_BYTES
from tests.serve.harness import PATIENCE, GatedMachine, count_request, finish, serving, wait_until

OFFER = "Upgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\nConnection: Upgrade, HTTP2-Settings"


def message(trips, headers="Accept: */*", chunked=False):
    body = json.dumps(count_request(trips))
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}"
    body = f"{len(body):x}\r\n{body}\r\n0\r\n\r\n" if chunked else body
    head = f"POST /v2/models/counter/infer HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n{framing}"
    return f"{head}\r\n\r\n{body}".encode()


def connect(server):
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def first_totals(connection):
    """The start of each answer's first output, until the server closes the connection."""
    with connection, connection.makefile("rb") as stream:
        answers = stream.read().split(b"HTTP/1.1 ")[1:]
    return [int(re.search(rb'"data": \[(\d+)', answer)[1]) for answer in answers]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("step", [1, 1000])
def test_an_offer_to_change_protocols_is_declined_and_the_body_is_read(server, chunked, step):
    sent = message(3, OFFER, chunked) + message(4) + message(5, f"{OFFER}, close", chunked)
    connection = connect(server)
    for start in range(0, len(sent), step):
        connection.sendall(sent[start : start + step])
    assert first_totals(connection) == [13, 16, 20]


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (f"GET /v2 HTTP/1.1\r\n{OFFER}", 200),
        ("GET /v2 HTTP/1.1\r\nUpgrade: websocket\r\nConnection: upgrade", 200),
        ("CONNECT /v2 HTTP/1.1", 405),
        ("not HTTP", 400),
    ],
)
def test_requests_without_a_body(server, line, status):
    connection = connect(server)
    connection.sendall(f"{line}\r\nHost: localhost\r\n\r\n".encode())
    assert finish(connection).status == status


@pytest.mark.parametrize("after", [b"garbage\r\n\r\n", b"GET /" + b"x" * 20 + b"\0"])
def test_malformed_bytes_do_not_take_the_answer_to_the_request_before_them(server, after):
    connection = connect(server)
    connection.sendall(message(3) + message(4) + after)
    assert first_totals(connection) == [13, 16]


def test_headers_below_the_limit_do_not_add_up(server):
    large = "Cookie: " + "x" * (MAX_HEADER_BYTES - 1000)
    connection = connect(server)
    connection.sendall(message(3, large) * 3 + message(4, "Connection: close"))
    assert first_totals(connection) == [13, 13, 13, 16]


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET / HTTP/1.1\r\nCookie: ", message(3, chunked=True)[:-2] + b"Trailer: "],
    ids=["path", "header", "trailer"],
)
def test_endless_headers_are_refused(server, start):
    connection = connect(server)
    with suppress(ConnectionError):
        connection.sendall(start)
        for _ in range(16):
            connection.sendall(b"x" * MAX_HEADER_BYTES)
    reply = finish(connection)
    assert reply.status == 400
    assert reply.body == b"the headers are larger than the limit of 65536 bytes"


def test_pipelined_requests_wait_in_the_socket(executables, monkeypatch):
    machine, received = GatedMachine(executables["counter"]), []
    receive = Connection.data_received

    def record(connection, data):
        received.append(data)
        receive(connection, data)

    monkeypatch.setattr(Connection, "data_received", record)
    with serving(create_app({"counter": machine})) as server:
        connection, last = connect(server), message(5, "Connection: close")
        connection.sendall(message(3) + message(4))
        wait_until(lambda: machine.runs)
        connection.sendall(last)
        server.wait_until_held(1)  # The event loop has had its turn to read.
        assert last not in received
        machine.gate.set()
        assert first_totals(connection) == [13, 16, 20]
