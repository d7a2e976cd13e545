"""ONNX Runtime's interface. Only `building` needs onnx and the compiler, so a miss imports it."""
