"""Converts pruned dense weights to block-sparse rows."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(__name__, {"compiler.passes.sparsity": "convert"})
