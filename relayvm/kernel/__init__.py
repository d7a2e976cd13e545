"""The kernel language, as plain printable data.

A *definition* (`tensor`) is a pure function from index to `scalar` value, so fusing is composing.
A *nest* is imperative: schedules make nests from definitions, irregular operators are written as
nests, and back ends render nothing else.
"""
