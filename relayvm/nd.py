"""Arrays for the VM."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__, {"vm": "NDArray", "vm.creation": "array empty from_dlpack"}
)
