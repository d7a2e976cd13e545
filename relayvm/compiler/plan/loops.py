"""Functions that call themselves in tail position, and what each iteration must check again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from relayvm import sizes
from relayvm.compiler.plan.data import Loop
from relayvm.ir.adt import Match
from relayvm.ir.blocks import is_function_call, split_block, tail_step
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, If, Var
from relayvm.ir.relations import binds, size_pairs
from relayvm.ir.types import TensorType
from relayvm.sizes import Size, Symbol


def find_loop(name: str, function: Function) -> Loop | None:
    repeats = [call for call in tail_calls(function.body) if is_call_of(name, call)]
    if not repeats:
        return None
    params = function.params
    fixed = [
        p for n, p in enumerate(params) if all(_passes_on(p, call.args[n]) for call in repeats)
    ]
    # What no iteration changes is checked once, unless that needs the sizes of what does change.
    bound = {symbol for param in fixed for symbol in binds(param.checked_type)}
    if not all(sizes.symbols(size) <= bound for size, _ in _pairs(fixed, fixed)):
        fixed, bound = [], set()
    carried = tuple(param for param in params if param not in fixed)
    own = dict.fromkeys(s for p in carried for s in binds(p.checked_type) if s not in bound)
    each = [_next_sizes(params, call.args, bound) for call in repeats]
    steady = tuple(s for s in own if all(x is not None and x.get(s) is s for x in each))
    return Loop(carried, frozenset(own).difference(steady), steady, None not in each)


def is_call_of(name: str, call: Call) -> bool:
    return isinstance(call.op, GlobalVar) and call.op.name_hint == name


def tail_calls(block: Expr) -> Iterator[Call]:
    last = tail.value if (tail := tail_step(*split_block(block))) else block
    if isinstance(last, If | Match):
        for arm in last.children()[1:]:
            yield from tail_calls(arm)
    elif is_function_call(last):
        yield last


def _passes_on(param: Var, arg: Expr) -> bool:
    """Whether a loop gives `param` the value that it already has."""
    stated, given = param.checked_type, arg.checked_type
    if isinstance(stated, TensorType) and isinstance(given, TensorType) and stated.values:
        return stated.values == given.values
    return arg is param


def _pairs(params: Sequence[Var], args: Sequence[Expr]) -> list[tuple[Size, Size | None]]:
    each = zip(params, args, strict=True)
    pairs = (pair for p, arg in each for pair in size_pairs(p.checked_type, arg.checked_type))
    return [(stated, given) for stated, given in pairs if stated is not None]


def _next_sizes(
    params: Sequence[Var], args: Sequence[Expr], fixed: set[Symbol]
) -> dict[Symbol, Size] | None:
    """What the sizes that are not fixed become, unless `args` may not fit the stated types."""
    pairs = _pairs(params, args)
    following: dict[Symbol, Size] = {}
    for stated, given in pairs:
        if isinstance(stated, Symbol) and stated not in fixed and given is not None:
            following.setdefault(stated, given)
    is_in_range = all(s.signed or sizes.prove(value >= 0) for s, value in following.items())
    fits = all(sizes.substitute(stated, following) == given for stated, given in pairs)
    return following if is_in_range and fits else None
