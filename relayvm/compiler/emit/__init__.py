"""Bytecode emission, with tail calls and the memory plan."""
