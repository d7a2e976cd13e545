"""Relay back to ONNX."""

from relayvm.frontend.onnx.export.model import to_onnx

__all__ = ["to_onnx"]
