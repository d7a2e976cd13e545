"""From a group to machine code.

A schedule, from `cpu` or `gpu`, turns the group's definitions into a nest of loops. Each serves a
loop pattern, not an operator. `llvm` or `cuda` then renders the nest.
"""
