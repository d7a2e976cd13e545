"""Operators on boxes and regions, such as `vision.roi_align`."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(__name__, operators="vision.")
