"""Marks that steer the compiler, such as `annotation.stop_fusion`."""

from relayvm.compat.operators import namespace as _namespace

__getattr__, __dir__ = _namespace(__name__, "annotation.")
