"""Runs an app in this process, on uvicorn."""

from __future__ import annotations

import math
import signal
import socket
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

import uvicorn
from starlette.applications import Starlette

from relayvm._text import one_line
from relayvm.errors import InputError
from relayvm.serve.connections import connections_with
from relayvm.serve.limits import TRANSFER_TIMEOUT


def listen(host: str, port: int, transfer_timeout: float = TRANSFER_TIMEOUT) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f'cannot listen on "{host}", port {port}: {error}') from error
    # Connections inherit this. Without it, a body waits 40 ms for its headers' acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Closing waits for unsent bytes, so only the system can drop a client that takes none.
    if sys.platform == "linux":
        milliseconds = min(math.ceil(transfer_timeout * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server:
    """Once it is made, SIGTERM stops it gracefully, and SIGHUP reloads its files."""

    def __init__(self, app: Starlette, transfer_timeout: float, shutdown_timeout: float) -> None:
        config = uvicorn.Config(
            app,
            http=connections_with(transfer_timeout),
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
        hangups: SimpleQueue[None] = SimpleQueue()  # Unlike a lock, it is safe in a handler.
        signal.signal(signal.SIGHUP, lambda *_: hangups.put(None))
        threading.Thread(target=_reload_at_each, args=(hangups, app), daemon=True).start()

    def run(self, listener: socket.socket) -> None:
        self._server.run([listener])

    def _stop(self, *_: object) -> None:
        self._server.should_exit = True


def _reload_at_each(hangups: SimpleQueue[None], app: Starlette) -> None:
    while True:
        hangups.get()
        failures = app.state.reload()
        lines = [f'Kept the old model "{name}": {error}' for name, error in failures.items()]
        with suppress(OSError):  # The signal may have come from a terminal that has closed.
            for line in lines or ["Reloaded the models"]:
                print(one_line(line), file=sys.stderr, flush=True)
