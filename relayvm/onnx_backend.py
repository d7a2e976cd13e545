"""The standard `onnx.backend` interface. This module can stand wherever a backend is asked for."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "integrations.onnx_backend": """PreparedModel is_compatible prepare run_model run_node
            supports_device"""
    },
)
