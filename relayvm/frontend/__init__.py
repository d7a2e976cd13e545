"""Importers: models in other formats become typed Relay in A-normal form."""

from relayvm.frontend.formats import from_onnx, from_pytorch, from_tensorflow, import_model
from relayvm.frontend.state import with_state

__all__ = ["from_onnx", "from_pytorch", "from_tensorflow", "import_model", "with_state"]
