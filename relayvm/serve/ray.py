"""The same app as a Ray Serve deployment."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relayvm.errors import InputError
from relayvm.serve import limits
from relayvm.serve.extras import require_extra
from relayvm.vm import VirtualMachine

if TYPE_CHECKING:
    from relayvm.serve.models import Sources

__all__ = ["deployment"]


def deployment(
    models: Sources,
    *,
    mapped: bool = False,
    num_replicas: int | str = 1,
    workers: int = 1,
    threads: int = 1,
    max_queue: int = limits.MAX_QUEUE,
    ray_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """An application for `ray.serve.run`. Each replica reserves `workers * threads` processors.

    Files are read here and travel with the application, so no node needs them. With `mapped`, each
    replica maps them instead, from the same paths on its own node. `ray_options` go to
    `ray.serve.deployment`, and the other options to `create_app` in each replica.
    """
    require_extra("ray")
    from ray import serve

    from relayvm.serve.app import create_app
    from relayvm.serve.models import name_sources, open_sources

    sources = dict(name_sources(models) if mapped else open_sources(models, mapped=False))
    for name, source in sources.items():
        if isinstance(source, str | os.PathLike):  # A replica has a working folder of its own.
            sources[name] = Path(source).absolute()
        if isinstance(source, VirtualMachine):
            raise InputError(
                f'model "{name}" is a VirtualMachine, which cannot travel to a replica; '
                f"pass its Executable"
            )
    processors = limits.check_count("workers", workers) * limits.check_count("threads", threads)

    def build() -> Any:
        return create_app(
            sources, mapped=mapped, workers=workers, threads=threads, max_queue=max_queue, **options
        )

    build()  # A mistake shows here, and not in the log of a replica that fails to start.
    settings: dict[str, Any] = {
        "name": "relayvm",
        "num_replicas": num_replicas,
        # Ray then sends a full replica nothing, and bounds what waits for one with room.
        "max_ongoing_requests": workers + max_queue,
        "max_queued_requests": max(max_queue, 1),
        **(ray_options or {}),
    }
    actor = {"num_cpus": processors, **settings.pop("ray_actor_options", {})}
    return serve.deployment(serve.ingress(build)(), ray_actor_options=actor, **settings).bind()
