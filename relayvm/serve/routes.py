"""The Open Inference Protocol's routes. All of them only read, and none loads a model."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from relayvm.serve import bodies
from relayvm.serve.batches import Member
from relayvm.serve.exchanges import Endpoint, Exchange, Service
from relayvm.serve.models import VERSION, Model, Tensors
from relayvm.serve.refusals import json_response, shown
from relayvm.serve.requests import JSON_SIZE_HEADER, InferenceRequest, read_request
from relayvm.serve.responses import write_response

# The parameters' names must differ from those in the path at which another app mounts this one.
_MODEL_PATHS = ("/v2/models/{_model}", "/v2/models/{_model}/versions/{_version}")


def tensor_routes(service: Service) -> list[Route]:
    server = {
        "name": "relayvm",
        "version": version("relayvm"),
        "extensions": ["binary_tensor_data"],
    }

    async def metadata(request: Request) -> Response:
        return json_response(_find(service, request).metadata())

    async def ready(request: Request) -> Response:
        return json_response({"name": _find(service, request).name, "ready": True})

    # The router tries them in order, so the busy ones come first.
    infer = Endpoint(service, _infer)
    routes = [Route(f"{model}/infer", infer, methods=["POST"]) for model in _MODEL_PATHS]
    routes += [
        _constant("/v2", server),
        _constant("/v2/", server),
        _constant("/v2/health/live", {"live": True}),
        _constant("/v2/health/ready", {"ready": True}),
        Route("/metrics", service.metrics.page),
    ]
    for model in _MODEL_PATHS:
        routes += [Route(f"{model}/ready", ready), Route(model, metadata)]
    return routes


async def _infer(exchange: Exchange) -> Response:
    exchange.model_name = exchange.request.path_params["_model"]
    model, admission = _find(exchange.service, exchange.request), exchange.service.admission
    json_size = bodies.length_in(exchange.request.headers, JSON_SIZE_HEADER)
    body = await exchange.receive()

    def read() -> InferenceRequest:
        return read_request(model, body(), json_size)

    def run(each: Sequence[Tensors]) -> Sequence[Tensors]:
        return model.run(each, admission.runs_at_once)

    def respond(request: InferenceRequest, results: Tensors, *times: float) -> Response:
        return exchange.finish(write_response(model, request, results), *times)

    def alone() -> Response:
        request, started = read(), time.perf_counter()
        return respond(request, run([request.inputs])[0], started, time.perf_counter())

    if model.batcher is None:
        return await exchange.in_worker(alone)
    request = await exchange.in_worker(read)
    shapes = [request.inputs[name].shape for name in model.inputs]
    is_even = len({shape[0] for shape in shapes}) == 1
    key = tuple(shape[1:] for shape in shapes) if is_even else object()
    cancellation = exchange.place.cancellation
    member = Member(request.inputs, shapes[0][0], key, run, partial(respond, request), cancellation)
    return await exchange.wait_for(model.batcher.add(member, admission))


def _find(service: Service, request: Request) -> Model:
    model, wanted = service.find(request.path_params["_model"]), request.path_params.get("_version")
    if wanted not in (None, VERSION):
        raise HTTPException(
            404, f'model "{model.name}" has no version {shown(wanted)}, only "{VERSION}"'
        )
    return model


def _constant(path: str, content: object) -> Route:
    async def endpoint(request: Request) -> Response:
        return json_response(content)

    return Route(path, endpoint)
