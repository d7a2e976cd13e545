"""Instruments, which watch the passes of a `PassContext`."""

from relayvm.compat.instruments import PassTimingInstrument as PassTimingInstrument
from relayvm.compat.instruments import PrintAfterAll as PrintAfterAll
from relayvm.compat.instruments import PrintBeforeAll as PrintBeforeAll
from relayvm.compat.instruments import pass_instrument as pass_instrument
from relayvm.ir.passes import PassInstrument as PassInstrument
