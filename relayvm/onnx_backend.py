"""The standard `onnx.backend` interface. This module can stand wherever a backend is asked for."""

from relayvm.integrations.onnx_backend import PreparedModel as PreparedModel
from relayvm.integrations.onnx_backend import is_compatible as is_compatible
from relayvm.integrations.onnx_backend import prepare as prepare
from relayvm.integrations.onnx_backend import run_model as run_model
from relayvm.integrations.onnx_backend import run_node as run_node
from relayvm.integrations.onnx_backend import supports_device as supports_device
