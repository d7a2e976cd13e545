"""Operators that several frameworks have, spelled once in Relay for all the importers."""
