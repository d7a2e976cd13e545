"""Instruments, which watch the passes of a `PassContext`."""

from relayvm._faces import hand_on as _hand_on

__getattr__, __dir__ = _hand_on(
    __name__,
    {
        "ir.instruments": """PassInstrument PassTimingInstrument PrintAfterAll PrintBeforeAll
            pass_instrument"""
    },
)
