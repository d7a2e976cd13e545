"""Starts of programs with an elementary function, over its whole range and at its seams."""

from tests.random_programs.steps.schedules import edge

_UNARY = ("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "erf", "sin", "cos", "tan")
_UNARY += ("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")
_BINARY = ("atan2", "power", "mod")
_STYLES = ("seams", "seams", "any exponent", "wide", "real")


def elementary(draft, _):
    """Several at once, since each costs little beside the rest of a check."""
    dice = draft.dice
    shape = [dice.one(1, 9, 30), edge(draft, (1, 7, 8, 9, 15, 16, 17, 31, 33, 65, 129))]
    x, y = (draft.input(shape, dice.one("float32", "float64"), styles=_STYLES) for _ in "xy")
    y = y if y.dtype == x.dtype else draft.call("reverse", x, -1)
    names = dice.sample(_UNARY + _BINARY, 4)
    return [draft.call(name, *((x, y) if name in _BINARY else (x,))) for name in names]


STARTS = {elementary: 4}
