"""relayvm behind the interfaces of others: PyTorch and `onnx.backend`."""
