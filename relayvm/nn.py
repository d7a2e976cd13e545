"""The operators of neural networks, such as `nn.conv2d`."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(__name__, operators="nn.")
