"""Lists, options and trees, and their functions."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(__name__, {"ir.library": "Prelude"})
