"""One request that needs a worker, from its body's first byte to its response's last."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from relayvm.serve import bodies
from relayvm.serve.admission import Admission
from relayvm.serve.metrics import Metrics
from relayvm.serve.models import Model
from relayvm.serve.refusals import CLIENT_LEFT, EXPECTED, Failure, attempt, listed, refusal, shown

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Service:
    """What all of an app's requests share."""

    models: Mapping[str, Model]
    admission: Admission
    metrics: Metrics
    max_body_size: int
    transfer_timeout: float

    def find(self, name: str) -> Model:
        if name not in self.models:
            raise HTTPException(
                404, f"there is no model {shown(name)}; the server has {listed(self.models)}"
            )
        return self.models[name]


class Exchange:
    def __init__(self, service: Service, request: Request, until_sent: ExitStack) -> None:
        self.service, self.request, self.until_sent = service, request, until_sent
        self.model_name = ""
        self._arrived = time.perf_counter()

    def find(self, name: str) -> Model:
        self.model_name = name
        return self.service.find(name)

    async def receive(self) -> Callable[[], bytes | bytearray]:
        """Takes a place, and reads the body. What this returns inflates it, in a worker."""
        request, limit = self.request, self.service.max_body_size
        bodies.check_length(request.headers, limit)
        encoding = bodies.encoding_in(request.headers)
        self.place = self.until_sent.enter_context(self.service.admission.admit())
        body = await bodies.receive_body(request.receive, limit, self.service.transfer_timeout)
        self._queued = time.perf_counter()
        return lambda: bodies.inflate(body, encoding, limit) if encoding else body

    async def in_worker(self, work: Callable[[], _Result]) -> _Result:
        return _raising(await self.place.run(lambda: attempt(work), self.request.receive))

    async def wait_for(self, job: Future[_Result | Failure]) -> _Result:
        return _raising(await self.place.wait_for(job, self.request.receive))

    def finish(self, response: Response, started: float, ended: float) -> Response:
        """Accounts for an answer, given the times at which its run started and ended."""
        self.place.hold_response(len(response.body))
        self.record_times(started, ended)
        return response

    def record_times(self, started: float, ended: float) -> None:
        self.service.metrics.record_times(
            self.model_name,
            request=time.perf_counter() - self._arrived,
            queue=started - self._queued,
            run=ended - started,
        )


def _raising(outcome: _Result | Failure) -> _Result:
    if isinstance(outcome, Failure):
        raise outcome.exception()
    return outcome


@dataclass(frozen=True, eq=False)
class Endpoint:
    """An ASGI app. An ordinary endpoint would give up its place before its response is sent."""

    service: Service
    answer: Callable[[Exchange], Awaitable[Response]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        count = self.service.metrics.count
        with ExitStack() as until_sent:
            exchange = Exchange(self.service, request := Request(scope, receive), until_sent)
            try:
                response = await self.answer(exchange)
            except EXPECTED as error:
                response = refusal(error, request)
            except ClientDisconnect:
                count(exchange.model_name, CLIENT_LEFT)
                return
            except Exception:
                count(exchange.model_name, 500)
                raise
            count(exchange.model_name, response.status_code)
            await bodies.send_response(response, send, self.service.transfer_timeout)
