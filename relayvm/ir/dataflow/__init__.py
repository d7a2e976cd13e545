"""Patterns over dataflow graphs, for finding, wrapping and rewriting subgraphs."""
