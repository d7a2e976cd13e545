"""The module tree of Apache TVM 0.19, over relayvm. `_names.py` says what each module has."""

from relayvm.compat.tvm._mirror import make_tree as _make_tree

__version__ = "0.19.0"
__getattr__, __dir__ = _make_tree()
