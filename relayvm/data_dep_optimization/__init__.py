"""Optimisations that depend on the values of the weights."""

from relayvm.data_dep_optimization import bsr_dense

__all__ = ["bsr_dense"]
