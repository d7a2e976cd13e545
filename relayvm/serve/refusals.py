"""Turns the reason why a request failed into a status and words."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from starlette.exceptions import HTTPException
from starlette.responses import Response

from relayvm.errors import Error, ExecutionError

_MAX_QUOTE_LENGTH = 100


def overloaded(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause}; try again shortly", {"Retry-After": "1"})


def refusal(error: Exception) -> Response:
    """The protocol's error response. Only failures that a request can cause are explained."""
    if isinstance(error, MemoryError):
        error = overloaded("the server is out of memory")
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, Error):
        status = 422 if isinstance(error, ExecutionError) else 400
        return json_response({"error": str(error)}, status)
    return json_response({"error": "the server failed; its log has the details"}, 500)


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # Starlette's own writes UTF-8, which fails on a lone surrogate quoted from a request.
    return Response(json.dumps(content), status, headers, "application/json")


def shown(value: object) -> str:
    """A value from a request, as JSON, and short however large or deep it is."""
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    if isinstance(value, str):
        value = value[:_MAX_QUOTE_LENGTH]
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:_MAX_QUOTE_LENGTH]}..."


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(shown, names)) or "none"
