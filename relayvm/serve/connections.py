"""Adds to uvicorn's fast HTTP protocol, on httptools, the limits that it has no setting for.

It bounds what a connection holds in headers and in pipelined requests, and how long it may take
over its headers. It also reads the body of a request that offers to change protocols, as Java's
client and `curl --http2` do.
"""

from __future__ import annotations

from asyncio import Transport
from collections.abc import Sized
from typing import Any

from httptools import HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from relayvm.serve.limits import MAX_HEADER_BYTES, TRANSFER_TIMEOUT


def connections_with(header_timeout: float) -> type[Connection]:
    return type("Connection", (Connection,), {"header_timeout": header_timeout})


class Connection(HttpToolsProtocol):
    parser: _Parser
    header_timeout = TRANSFER_TIMEOUT

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.parser = _Parser(self)
        self._pending_bytes = 0  # Received since the parser last handed anything to the app.

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, self.pipeline)
        self._idle_since = self.loop.time()
        self._look_again_in(self.header_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        super().on_response_complete()

    def _look_again_in(self, seconds: float) -> None:
        self._timer = self.loop.call_later(seconds, self._close_if_idle)

    def _close_if_idle(self) -> None:
        """uvicorn's own timer starts only after a response, and any byte stops it."""
        left = self._idle_since + self.header_timeout - self.loop.time()
        if self.cycle is not None and not self.cycle.response_complete:
            self._look_again_in(self.header_timeout)
        elif left > 0:
            self._look_again_in(left)
        else:
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._pending_bytes += len(data)
        super().data_received(data)
        while self.parser.after_offer is not None:
            plain = self._head_without_offer() + self.parser.after_offer
            self.parser = _Parser(self)
            super().data_received(plain)
        if self._pending_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(
                f"the headers are larger than the limit of {MAX_HEADER_BYTES} bytes"
            )

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        if not self.parser.has_offer():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.has_offer():
            super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        """A whole request before the malformed one still gets its answer, which is the last."""
        if self.cycle is None or self.cycle.more_body or self.cycle.response_complete:
            super().send_400_response(msg)
        else:
            self.cycle.keep_alive = False
            self.flow.pause_reading()

    def _head_without_offer(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += [b"%s: %s" % (name, value) for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])


class _Flow(FlowControl):
    """Flow control that reads no further while pipelined requests wait."""

    def __init__(self, transport: Transport, waiting: Sized) -> None:
        super().__init__(transport)
        self._waiting = waiting

    def resume_reading(self) -> None:
        if not self._waiting:
            super().resume_reading()


class _Parser(HttpRequestParser):
    """A parser that stops after the headers of an offer to upgrade, and keeps what follows."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's own does.
        self.after_offer: bytes | None = None

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except HttpParserUpgrade as stop:
            if not self.has_offer():
                raise
            self.after_offer = data[stop.args[0] :]

    def has_offer(self) -> bool:
        return self.should_upgrade() and self.get_method() != b"CONNECT"
