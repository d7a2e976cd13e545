"""Puts the parts together as a Starlette app."""

from __future__ import annotations

from collections.abc import Mapping
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from relayvm.serve import limits
from relayvm.serve.admission import Admission
from relayvm.serve.exchanges import Service
from relayvm.serve.metrics import Metrics
from relayvm.serve.models import Model, Models, Settings, Sources
from relayvm.serve.openai.routes import text_routes
from relayvm.serve.refusals import refusal, shown
from relayvm.serve.routes import tensor_routes
from relayvm.vm import VirtualMachine


def create_app(
    models: Sources,
    *,
    mapped: bool = False,
    workers: int | None = None,
    threads: int | None = None,
    cuda_graphs: bool = False,
    max_queue: int = limits.MAX_QUEUE,
    max_body_size: int = limits.MAX_BODY_SIZE,
    max_unsent_size: int | None = None,
    memory_limit: int | None = limits.MEMORY_LIMIT,
    timeout: float | None = limits.TIMEOUT,
    transfer_timeout: float = limits.TRANSFER_TIMEOUT,
    max_cache_size: int = limits.MAX_CACHE_SIZE,
    batch: Mapping[str, int] | None = None,
    batch_delay: float = 0,
) -> Starlette:
    """An app that serves each model's `main`, alone or mounted in another app.

    `models` is paths, which are named by their stems, or a mapping from a name to a path, an
    `Executable` or a `VirtualMachine`. A machine keeps its own `threads`, `cuda_graphs`,
    `memory_limit` and `timeout`. Sizes are in bytes, and times in seconds. `mapped` is for
    `vm.load`.

    `workers` requests run at once, by default enough to fill the processors, and `max_queue` more
    may wait. `transfer_timeout` bounds the time to receive a body, and again to send a response.
    `max_unsent_size` bounds the responses that wait for their clients. It defaults to 512 MiB, or
    to `memory_limit` if that is less.

    `batch` gives the most rows of a run, for each model whose requests may be merged. A request
    waits up to `batch_delay` for others. `max_cache_size` bounds the caches of one model's
    generations.

    `app.state.reload()` loads the files again, and returns the errors of those that it could not.
    """
    if threads is not None:
        threads = limits.check_count("threads", threads)
    settings = Settings(
        threads,
        memory_limit,
        timeout,
        limits.check_count("max_cache_size", max_cache_size),
        {name: limits.check_count("a batch's rows", rows) for name, rows in (batch or {}).items()},
        batch_delay and limits.check_seconds("batch_delay", batch_delay),
        cuda_graphs,
    )
    served = Models(models, settings, mapped=mapped)
    if workers is None:
        workers = max(_processors(next(iter(served.values()))) // (threads or 1), 1)
    if max_unsent_size is None:
        max_unsent_size = min(limits.MAX_UNSENT_SIZE, memory_limit or limits.MAX_UNSENT_SIZE)
    admission = Admission(
        limits.check_count("workers", workers),
        limits.check_count("max_queue", max_queue, minimum=0),
        limits.check_count("max_unsent_size", max_unsent_size),
    )
    service = Service(
        served,
        admission,
        Metrics(served, admission),
        limits.check_count("max_body_size", max_body_size),
        limits.check_seconds("transfer_timeout", transfer_timeout),
    )
    app = Starlette(
        routes=[*tensor_routes(service), *text_routes(service)],
        exception_handlers={HTTPException: _refuse, Exception: _refuse},
    )
    # The protocol has no redirects, and this one would go to whatever the Host header says.
    app.router.redirect_slashes = False
    app.state.reload = served.reload
    return app


def _processors(model: Model) -> int:
    """How many processors the process's affinity and quota allow, which a machine knows."""
    return VirtualMachine(model.exe).threads


async def _refuse(request: Request, error: Exception) -> Response:
    # The router's own refusals say no more than their status.
    if isinstance(error, HTTPException) and error.detail == HTTPStatus(error.status_code).phrase:
        message = f"there is no route for {request.method} {shown(request.scope['path'])}"
        error = HTTPException(error.status_code, message, error.headers)
    return refusal(error, request)
