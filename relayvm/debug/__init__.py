"""Looking inside a model: its nodes, values, passes and kernels, and a paused run of the VM."""

from relayvm._lazy import from_stub as _from_stub

# The names are lazy, since stepping through a saved file needs no compiler.
__getattr__, __dir__ = _from_stub(__name__)
