"""Runs an app in this process, on uvicorn."""

from __future__ import annotations

import math
import signal
import socket

import uvicorn
from starlette.types import ASGIApp

from relayvm.errors import InputError
from relayvm.serve.connections import Connection


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f'cannot listen on "{host}", port {port}: {error}') from error
    # Connections inherit this. Without it, a body waits 40 ms for its headers' acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server:
    """From the moment that it is made, SIGTERM stops it gracefully."""

    def __init__(self, app: ASGIApp, shutdown_timeout: float) -> None:
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,  # Nothing here reads the client's address.
            timeout_graceful_shutdown=math.ceil(shutdown_timeout),
        )
        self._server = uvicorn.Server(config)
        # uvicorn raises the signal again when it has finished, which would count as a failure.
        signal.signal(signal.SIGTERM, self._stop)

    def run(self, listener: socket.socket) -> None:
        self._server.run([listener])

    def _stop(self, *_: object) -> None:
        self._server.should_exit = True
