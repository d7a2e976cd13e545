"""Compiling a `torch.nn.Module` into another. This needs the extra "torch"."""

from relayvm._lazy import from_stub as _from_stub

# The names are lazy, so that `from relayvm import *` works without the extra.
__getattr__, __dir__ = _from_stub(__name__)
