"""Passes from Relay to Relay that are the same for every target."""
