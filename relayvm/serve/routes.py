"""The protocol's routes. All of them only read, and none loads a model."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from relayvm.errors import CancelledError, Error
from relayvm.serve import bodies
from relayvm.serve.admission import Admission
from relayvm.serve.metrics import Metrics
from relayvm.serve.models import VERSION, Model
from relayvm.serve.refusals import json_response, listed, refusal, shown
from relayvm.serve.requests import JSON_SIZE_HEADER, read_request
from relayvm.serve.responses import write_response

# The status by which proxies count a client that left. Nobody receives it.
_CLIENT_LEFT = 499
# The parameters' names must differ from those in the path at which another app mounts this one.
_MODEL_PATHS = ("/v2/models/{_model}", "/v2/models/{_model}/versions/{_version}")


@dataclass(frozen=True, eq=False)
class Service:
    """Called as an ASGI app, it answers an inference request."""

    models: Mapping[str, Model]
    admission: Admission
    metrics: Metrics
    max_body_size: int
    transfer_timeout: float

    def routes(self) -> list[Route]:
        server = {
            "name": "relayvm",
            "version": version("relayvm"),
            "extensions": ["binary_tensor_data"],
        }
        # The router tries them in order, so the busy ones come first.
        routes = [Route(f"{model}/infer", self, methods=["POST"]) for model in _MODEL_PATHS]
        routes += [
            _constant("/v2", server),
            _constant("/v2/", server),
            _constant("/v2/health/live", {"live": True}),
            _constant("/v2/health/ready", {"ready": True}),
            Route("/metrics", self.metrics.page),
        ]
        for model in _MODEL_PATHS:
            routes += [
                Route(f"{model}/ready", self._model_ready),
                Route(model, self._model_metadata),
            ]
        return routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # An ordinary endpoint would return, and give up its place, before its response is sent.
        request = Request(scope, receive)
        name = request.path_params["_model"]
        with ExitStack() as until_sent:
            try:
                response = await self._infer(request, until_sent)
            except (Error, HTTPException, MemoryError) as error:
                response = refusal(error)
            except ClientDisconnect:
                self.metrics.count(name, _CLIENT_LEFT)
                return
            except Exception:
                self.metrics.count(name, 500)
                raise
            self.metrics.count(name, response.status_code)
            await bodies.send_response(response, send, self.transfer_timeout)

    async def _infer(self, request: Request, until_sent: ExitStack) -> Response:
        arrived = time.perf_counter()
        model, limit = self._find(request), self.max_body_size
        bodies.check_length(request.headers, limit)
        encoding = bodies.encoding_in(request.headers)
        json_size = bodies.length_in(request.headers, JSON_SIZE_HEADER)
        place = until_sent.enter_context(self.admission.admit())
        body = await bodies.receive_body(request.receive, limit, self.transfer_timeout)
        queued = time.perf_counter()

        def work() -> Response:
            waited = time.perf_counter() - queued
            plain = bodies.inflate(body, encoding, limit) if encoding else body
            inference = read_request(model, plain, json_size)
            started = time.perf_counter()
            results = model.run(inference.inputs, runs_at_once=self.admission.runs_at_once)
            ran = time.perf_counter() - started
            response = write_response(model, inference, results)
            place.hold_response(len(response.body))
            total = time.perf_counter() - arrived
            self.metrics.record_times(model.name, request=total, queue=waited, run=ran)
            return response

        def answer() -> Response | None:
            # A failure that crossed to the event loop would tie the parsed request into a cycle.
            try:
                return work()
            except CancelledError:
                return None
            except (Error, HTTPException, MemoryError) as error:
                return refusal(error)

        if (response := await place.run(answer, request.receive)) is None:
            raise ClientDisconnect
        return response

    async def _model_metadata(self, request: Request) -> Response:
        return json_response(self._find(request).metadata())

    async def _model_ready(self, request: Request) -> Response:
        return json_response({"name": self._find(request).name, "ready": True})

    def _find(self, request: Request) -> Model:
        name, wanted = request.path_params["_model"], request.path_params.get("_version", VERSION)
        if name not in self.models:
            raise HTTPException(
                404, f"there is no model {shown(name)}; the server has {listed(self.models)}"
            )
        if wanted != VERSION:
            raise HTTPException(
                404, f'model "{name}" has no version {shown(wanted)}, only "{VERSION}"'
            )
        return self.models[name]


def _constant(path: str, content: object) -> Route:
    async def endpoint(request: Request) -> Response:
        return json_response(content)

    return Route(path, endpoint)
