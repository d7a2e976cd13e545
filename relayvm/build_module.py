"""Preparing a module to run."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__, {"ir.traversal": "bind_params_by_name", "integrations.executors": "create_executor"}
)
