"""Operators on quantised tensors, such as `qnn.dequantize`."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(__name__, operators="qnn.", modules="op=qnn")
