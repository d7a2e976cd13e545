"""Schedules turn a group's definitions into a nest. Each serves a loop pattern, not an operator.

`cpu` and `gpu` have the schedules, and the modules beside them what both need.
"""
