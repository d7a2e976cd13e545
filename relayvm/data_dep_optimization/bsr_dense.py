"""Converts pruned dense weights to block-sparse rows."""

from relayvm.compiler.passes.sparsity import convert as convert
