"""Relay to an image: passes, schedules, machine code and bytecode."""
