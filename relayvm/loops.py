"""Loops, as recursive functions."""

from relayvm.compat.builders import while_loop as while_loop
