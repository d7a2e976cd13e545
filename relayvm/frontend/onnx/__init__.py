"""ONNX models as Relay. `model` is the way in, and `converters` has the operators."""
