"""relayvm: a compiler and virtual machine for models with dynamic shapes and control flow."""

from relayvm._lazy import from_stub as _from_stub

# `__init__.pyi` lists the names. They are lazy, since running a saved file needs no compiler.
__getattr__, __dir__ = _from_stub(__name__)
