"""Arrays for the VM."""

from relayvm.compat.arrays import array as array
from relayvm.compat.arrays import empty as empty
from relayvm.compat.arrays import from_dlpack as from_dlpack
from relayvm.vm import NDArray as NDArray
