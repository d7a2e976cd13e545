"""Moves bodies in and out, within limits on size and time."""

from __future__ import annotations

import asyncio
import zlib
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Send

from relayvm.errors import InputError
from relayvm.serve.refusals import shown

# The argument with which zlib reads each encoding's framing.
_WINDOW_BITS = {"gzip": zlib.MAX_WBITS + 16, "deflate": zlib.MAX_WBITS}
_BYTES_AT_ONCE = 1 << 18


def length_in(headers: Headers, name: str) -> int | None:
    if not (values := headers.getlist(name)):
        return None
    text = ", ".join(values)
    if not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise InputError(f"the header {name} must be a number of bytes, but is {shown(text)}")
    return int(text)


def check_length(headers: Headers, limit: int) -> None:
    if (length_in(headers, "Content-Length") or 0) > limit:
        raise _too_large("the body", limit)


def encoding_in(headers: Headers) -> str | None:
    encoding = ", ".join(headers.getlist("Content-Encoding")).lower()
    if encoding in ("", "identity"):
        return None
    if encoding not in _WINDOW_BITS:
        raise HTTPException(
            415,
            f"the Content-Encoding is {shown(encoding)}; use gzip, deflate or none",
            {"Accept-Encoding": ", ".join(_WINDOW_BITS)},
        )
    return encoding


async def receive_body(receive: Receive, limit: int, seconds: float) -> bytearray:
    body, has_more = bytearray(), True
    try:
        async with asyncio.timeout(seconds):
            while has_more:
                event = await receive()
                if event["type"] == "http.disconnect":
                    raise ClientDisconnect
                piece, has_more = event.get("body", b""), event.get("more_body", False)
                if len(body) + len(piece) > limit:
                    raise _too_large("the body", limit)
                body += piece
    except TimeoutError:
        message = f"the body did not arrive within the limit of {seconds:g} seconds"
        raise HTTPException(408, message, {"Connection": "close"}) from None
    return body


def inflate(body: bytearray, encoding: str, limit: int) -> bytes:
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        inflated = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise InputError(f"the body is not valid {encoding} data: {error}") from None
    if len(inflated) > limit:
        raise _too_large("the inflated body", limit)
    if not stream.eof:
        raise InputError(f"the body's {encoding} data is cut short")
    if stream.unused_data:
        raise InputError(f"the body has {len(stream.unused_data)} bytes after its {encoding} data")
    return inflated


async def send_response(response: Response, send: Send, seconds: float) -> None:
    """Returns when the client has taken nearly all of it, or gives up after `seconds`.

    An HTTP server buffers one piece of any size, and only the next has to wait for the client.
    """
    start = {"status": response.status_code, "headers": response.raw_headers}
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds) as limit:
            await send({"type": "http.response.start", **start})
            if isinstance(response, StreamingResponse):
                await _send_stream(response, send, limit, seconds)
                return
            for first in range(0, len(body := response.body), _BYTES_AT_ONCE):
                end = first + _BYTES_AT_ONCE
                piece, has_more = body[first:end], end < len(body)
                await send({"type": "http.response.body", "body": piece, "more_body": has_more})


async def _send_stream(
    response: StreamingResponse, send: Send, limit: asyncio.Timeout, seconds: float
) -> None:
    """Only the time spent waiting for the client counts, and it starts afresh for each piece."""
    limit.reschedule(None)
    async for piece in response.body_iterator:
        async with asyncio.timeout(seconds):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
    async with asyncio.timeout(seconds):
        await send({"type": "http.response.body", "body": b""})


def _too_large(what: str, limit: int) -> HTTPException:
    return HTTPException(413, f"{what} is larger than the limit of {limit} bytes")
