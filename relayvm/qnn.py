"""Operators on quantised tensors, such as `qnn.dequantize`."""

from relayvm import qnn as op  # noqa: F401  # TVM has them in `qnn.op` too.
from relayvm.compat.operators import namespace as _namespace

__getattr__, __dir__ = _namespace(__name__, "qnn.")
