"""Every operator, and `get`, which finds the `Op` of a name."""

from relayvm._lazy import from_stub as _from_stub

__getattr__, __dir__ = _from_stub(__name__)
