"""Relay text: printing and parsing."""
