"""The operators whose names have no prefix, which `relayvm` and `relayvm.op` re-export."""

from relayvm.compat.operators import namespace as _namespace

__getattr__, __dir__ = _namespace(__name__, "")
