"""Every operator, and `get`, which finds the `Op` of a name."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__, {"ir.op": "get=get_op"}, modules="image nn vision", operators=""
)
