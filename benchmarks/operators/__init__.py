"""Small models of every family of operators, timed beside ONNX Runtime."""
