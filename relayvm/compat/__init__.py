"""What exists only so that TVM's scripts run. Modules such as `relayvm.transform` re-export it."""

import sys

from relayvm.errors import UnsupportedError


def install() -> None:
    """Make `import tvm` mean `relayvm.compat.tvm`, in this process."""
    from relayvm.compat import tvm
    from relayvm.compat.tvm._mirror import MODULES

    if sys.modules.get("tvm", tvm) is not tvm:
        raise UnsupportedError("another tvm is imported already; call install() before that import")
    sys.modules.update(MODULES)
