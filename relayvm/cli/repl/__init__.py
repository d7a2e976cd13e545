"""`relayvm repl`: a prompt for Relay, and for the tools of `relayvm.debug`."""
