"""The `relayvm` command."""

from relayvm.cli.dispatch import main

__all__ = ["main"]
