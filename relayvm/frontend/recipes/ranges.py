"""Checks on ranges: that one can be walked, and that values lie within one."""

from __future__ import annotations

from relayvm.frontend.builder import Builder
from relayvm.ir.expr import Expr
from relayvm.ops.elementwise import logical_and, where
from relayvm.ops.helpers import size_value
from relayvm.ops.reduction import all_
from relayvm.sizes import Size


def require_reachable(block: Builder, start: Expr, end: Expr, step: Expr) -> None:
    is_valid = where(step > 0, start <= end, logical_and(step < 0, start >= end))
    block.require(is_valid, "the step of a range must lead from its start to its end")


def all_below(values: Expr, end: Size) -> Expr:
    """Whether every integer is at least 0 and less than `end`."""
    return all_(logical_and(values >= 0, values < size_value(end, values.dtype)))


def checked_lengths(block: Builder, lengths: Expr, longest: Size) -> Expr:
    message = "a length is negative, or longer than its sequence"
    return block.checked(lengths, all_below(lengths, longest + 1), message)
