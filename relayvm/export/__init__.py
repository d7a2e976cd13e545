"""Relay back to ONNX."""

from relayvm.export.model import to_onnx

__all__ = ["to_onnx"]
