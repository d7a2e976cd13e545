"""Operators on images, such as `image.resize2d`."""

from relayvm.compat.operators import namespace as _namespace

__getattr__, __dir__ = _namespace(__name__, "image.")
