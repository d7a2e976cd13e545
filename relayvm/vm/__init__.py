"""Loads and runs executables. Only `compile` needs the compiler, and imports it on first use."""

from typing import TYPE_CHECKING, Any

from relayvm import _lazy
from relayvm.vm._native.core import NDArray
from relayvm.vm.cancellation import Cancellation
from relayvm.vm.executable import Executable, Port, load
from relayvm.vm.machine import State, VirtualMachine
from relayvm.vm.profile import Profile
from relayvm.vm.values import ADT, Closure, Reference

if TYPE_CHECKING:
    from relayvm.compiling import compile
else:  # Type checkers would take a `__getattr__` to mean that every name exists.

    def __getattr__(name: str) -> Any:
        if name == "compile":
            return _lazy.load("relayvm.compiling").compile
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "ADT",
    "Cancellation",
    "Closure",
    "Executable",
    "NDArray",
    "Port",
    "Profile",
    "Reference",
    "State",
    "VirtualMachine",
    "compile",
    "load",
]
