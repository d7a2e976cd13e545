"""Operators on boxes and regions, such as `vision.roi_align`."""

from relayvm.compat.operators import namespace as _namespace

__getattr__, __dir__ = _namespace(__name__, "vision.")
