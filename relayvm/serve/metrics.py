"""What an app counts, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.exposition import generate_latest
from starlette.requests import Request
from starlette.responses import Response

from relayvm.serve.admission import Admission

_TEXT_FORMAT = "text/plain; version=0.0.4"
_BUCKETS = (0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    """An app's metrics, in a registry of their own, so that apps in one process do not clash.

    A label never holds a client's text: any model that is not served counts as "".
    """

    def __init__(self, models: Iterable[str], admission: Admission) -> None:
        self._models = frozenset(models)
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "relayvm_requests", "Inference requests.", ["model", "status"], registry=registry
        )
        stages = [
            self._histogram("request", "From arrival to a finished response."),
            self._histogram("queue", "Waiting for a worker."),
            self._histogram("run", "In the virtual machine."),
        ]
        # Looking labels up costs more than counting.
        self._times = cache(lambda model: [stage.labels(model) for stage in stages])
        self._counter = cache(self._requests.labels)
        held = Gauge("relayvm_requests_held", "Requests that hold a place.", registry=registry)
        held.set_function(lambda: admission.held)
        limit = Gauge("relayvm_requests_limit", "Places for requests.", registry=registry)
        limit.set(admission.capacity)
        for model in self._models:
            self._requests.labels(model, "200")

    def count(self, model: str, status: int) -> None:
        self._counter(model if model in self._models else "", status).inc()

    def record_times(self, model: str, *, request: float, queue: float, run: float) -> None:
        """Records only requests that succeed, since quick refusals would flatter the figures."""
        for histogram, seconds in zip(self._times(model), (request, queue, run), strict=True):
            histogram.observe(seconds)

    async def page(self, request: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=_TEXT_FORMAT)

    def _histogram(self, stage: str, meaning: str) -> Histogram:
        name = f"relayvm_{stage}_seconds"
        return Histogram(name, meaning, ["model"], buckets=_BUCKETS, registry=self._registry)
