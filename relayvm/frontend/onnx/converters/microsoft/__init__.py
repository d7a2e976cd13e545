"""The fused operators that ONNX Runtime's optimiser writes into transformer models."""

DOMAIN = "com.microsoft"
