"""Every failure that a user can cause."""

from typing import NamedTuple


class Error(Exception):
    """The base of all of relayvm's errors."""


class ParseError(Error):
    """A model file or Relay text cannot be read."""


class TypeCheckError(Error):
    """A program's types, ranks or sizes do not fit together."""


class UnsupportedError(Error):
    """A valid model or target needs something that relayvm lacks."""


class FormatError(Error):
    """A saved executable is damaged, too new, or built for another processor."""


class InputError(Error):
    """An argument does not fit the function that it was passed to."""


class Frame(NamedTuple):
    """One call on the VM's stack. A tail call, as in a loop, replaces its caller's frame."""

    function: str
    instruction: int  # As the disassembly numbers them.
    source: str  # The user's name for the node, or "".
    depth: int  # How many callers it has.


class ExecutionError(Error):
    """A run failed: a bad index or size, or a limit on time, memory or depth.

    `backtrace` holds the VM's frames, outermost first. Of a deep stack it has only the two ends.
    """

    backtrace: tuple[Frame, ...] = ()


class CancelledError(ExecutionError):
    """A `vm.Cancellation` stopped the run."""


class OutOfMemoryError(ExecutionError, MemoryError):
    """The system refused a run's memory. Unlike one past its `memory_limit`, it may work later."""
