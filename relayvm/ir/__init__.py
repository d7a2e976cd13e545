"""The Relay language: types, expressions, modules, and the tools that read and rewrite them."""

from relayvm._lazy import from_stub as _from_stub

# What scripts take from `tvm.ir`. It is lazy, so that `ir.display` can be imported alone.
__getattr__, __dir__ = _from_stub(__name__)
