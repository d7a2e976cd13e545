"""Operators on images, such as `image.resize2d`."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(__name__, operators="image.")
