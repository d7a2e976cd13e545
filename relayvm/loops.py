"""Loops, as recursive functions."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(__name__, {"ir.builders": "while_loop"})
