"""The operators of neural networks, such as `nn.conv2d`."""

from relayvm.compat.operators import namespace as _namespace

__getattr__, __dir__ = _namespace(__name__, "nn.")
