"""Turns the reason why a request failed into a status and words."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from relayvm.errors import CancelledError, Error, ExecutionError
from relayvm.generation.batching import CacheFullError

_Result = TypeVar("_Result")

EXPECTED = Error, HTTPException, MemoryError
CLIENT_LEFT = 499  # The status by which proxies count that. Nobody receives it.
_MAX_QUOTE_LENGTH = 100


def overloaded(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause}; try again shortly", {"Retry-After": "1"})


@dataclass(frozen=True)
class Failure:
    """An exception that crossed to the event loop would tie the parsed request into a cycle."""

    status: int
    message: str
    headers: Mapping[str, str] | None = None

    @classmethod
    def of(cls, error: Exception) -> Failure:
        """Only failures that a request can cause are explained."""
        if isinstance(error, MemoryError):
            is_ours = isinstance(error, CacheFullError)
            error = overloaded(str(error) if is_ours else "the server is out of memory")
        if isinstance(error, HTTPException):
            return cls(error.status_code, error.detail, error.headers)
        if isinstance(error, CancelledError):
            return cls(CLIENT_LEFT, str(error))
        if isinstance(error, Error):
            return cls(422 if isinstance(error, ExecutionError) else 400, str(error))
        return cls(500, "the server failed; its log has the details")

    def exception(self) -> Exception:
        if self.status == CLIENT_LEFT:
            return ClientDisconnect()
        return HTTPException(self.status, self.message, self.headers)

    def for_openai(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": self.message, "type": kind, "param": None, "code": None}}


def attempt(work: Callable[..., _Result], *args: object) -> _Result | Failure:
    try:
        return work(*args)
    except EXPECTED as error:
        return Failure.of(error)


def refusal(error: Exception, request: Request) -> Response:
    """The error response, in the form of the protocol that the request's route belongs to."""
    failure = Failure.of(error)
    route = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    content = failure.for_openai() if route.startswith("/v1/") else {"error": failure.message}
    return json_response(content, failure.status, failure.headers)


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
