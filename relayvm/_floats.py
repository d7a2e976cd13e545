"""Python's and NumPy's arithmetic under IEEE 754's defaults, whatever the thread has set."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_C = ctypes.CDLL(None)
_Environment = ctypes.c_uint64 * 8  # More than any platform's fenv_t.
_FE_DFL_ENV = _C._FE_DFL_ENV if sys.platform == "darwin" else ctypes.c_void_p(-1)


@contextmanager
def default_floats() -> Iterator[None]:
    """Rounds to nearest and keeps subnormals, which `torch.set_flush_denormal` turns into zeros."""
    earlier = _Environment()
    _C.fegetenv(earlier)
    _C.fesetenv(_FE_DFL_ENV)
    try:
        yield
    finally:
        _C.fesetenv(earlier)
