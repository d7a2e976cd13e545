"""Serves executables over HTTP, in the Open Inference Protocol. Nothing here needs the compiler."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from relayvm.serve.extras import require_extra

__all__ = ["create_app"]

if TYPE_CHECKING:
    from relayvm.serve.app import create_app
else:

    def __getattr__(name: str) -> Any:
        # Lazily, so that the command line can show the defaults where the extra is missing.
        if name == "create_app":
            require_extra("serve")
            return import_module("relayvm.serve.app").create_app
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
