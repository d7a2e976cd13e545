"""The table of OpenAI's routes, and those that list the models."""

from __future__ import annotations

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from relayvm.serve.exchanges import Endpoint, Service
from relayvm.serve.models import Model
from relayvm.serve.openai.completions import complete
from relayvm.serve.openai.embeddings import embeddings
from relayvm.serve.refusals import json_response


def text_routes(service: Service) -> list[Route]:
    async def list_models(request: Request) -> Response:
        found = [_describe(model) for model in service.models.values() if model.takes_text]
        return json_response({"object": "list", "data": found})

    async def show_model(request: Request) -> Response:
        return json_response(_describe(service.find(request.path_params["_model"])))

    answers = {
        "/v1/embeddings": Endpoint(service, embeddings),
        "/v1/chat/completions": Endpoint(service, partial(complete, is_chat=True)),
        "/v1/completions": Endpoint(service, partial(complete, is_chat=False)),
    }
    return [
        *(Route(path, endpoint, methods=["POST"]) for path, endpoint in answers.items()),
        Route("/v1/models", list_models),
        Route("/v1/models/{_model}", show_model),
    ]


def _describe(model: Model) -> dict[str, Any]:
    return {"id": model.name, "object": "model", "created": model.loaded_at, "owned_by": "relayvm"}
