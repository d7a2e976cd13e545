"""Merging the three groups of an attention: scores, weights, and the weighted mix of values.

This only proposes neighbours. `find_attention` decides, on their composed definition, so whatever
is merged here is also what a schedule will recognise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.access import Kind, access_of
from relayvm.compiler.analysis.canonical import CanonicalGroup, canonicalize, compose
from relayvm.compiler.analysis.groups import Group, primitive_call
from relayvm.compiler.analysis.patterns import Attention, find_attention
from relayvm.compiler.analysis.space import Space
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Constant, Expr, Function
from relayvm.kernel.scalar import Buffer, extent_of
from relayvm.ops.elementwise import cast

_MAX_HEAD = 256


def attention_parts(
    mix: Group, private_source: Callable[[Expr, Group], Group | None]
) -> list[Group]:
    """The groups that `mix` should take in, if it is the second product of an attention.

    `private_source(value, user)` is the group that makes only `value`, and only for `user`.
    """

    def sources(group: Group, values: list[Expr]) -> Iterator[Group]:
        return filter(None, (private_source(value, group) for value in dict.fromkeys(values)))

    def readers(group: Group, values: list[Expr]) -> Iterator[Group]:
        for source in filter(_is_reading, sources(group, values)):
            yield source
            yield from filter(_only_widens, sources(source, source.inputs()))

    for rows in sources(mix, _factors(mix)[:1]):
        is_reduction = rows.root is not None and rows.root.kind is Kind.REDUCTION
        for scores in sources(rows, rows.inputs() if is_reduction else []):
            if factors := _factors(scores):
                parts = [rows, scores, *readers(scores, factors)]
                parts += filter(_only_widens, sources(mix, _factors(mix)[1:]))
                members = {at: step for part in (mix, *parts) for at, step in part.members.items()}
                merged = primitive_call([members[at] for at in sorted(members)], mix.outputs).op
                assert isinstance(merged, Function)
                if _is_attention(canonicalize(merged).group):
                    return parts
    return []


@lru_cache(maxsize=1 << 6)  # A model's layers are alike.
def _is_attention(group: CanonicalGroup) -> bool:
    _, results = compose(group)
    outputs = [Buffer("", result.shape, result.dtype) for result in results]
    found = find_attention(Space.of(results, outputs))
    return found is not None and not _is_two_layers(found)


def _is_two_layers(found: Attention) -> bool:
    """Wide layers with a norm between them. Apart, threads can share their columns."""
    (depth,), between = found.scores.total.axes, extent_of(found.scores.column)
    widest = sizes.maximum(extent_of(depth), extent_of(found.mix.product.column))
    return not found.batch and bool(sizes.prove((widest > _MAX_HEAD) * (widest >= between)))


def _factors(group: Group) -> list[Expr]:
    """The inputs that the group's product reads, if it is of floats that are made at run time."""
    found: list[Expr] = []
    for var, value in reversed(group.in_order()):
        access = access_of(value)
        if access.is_product and not found and var.dtype in dtypes.FLOATS:
            found = access.operands(value)
        elif access.kind in (Kind.VIEW, Kind.MOVE) or (found and access.kind is Kind.MAP):
            found = [access.operands(value)[access.source] if x is var else x for x in found]
    return [] if any(isinstance(factor, Constant) for factor in found) else found


def _is_reading(group: Group) -> bool:
    """Queries, keys and values are read about once, so they can be scaled or widened then."""
    calls = [value for _, value in group.in_order()]
    maps = [x for x in map(access_of, calls) if x.kind not in (Kind.VIEW, Kind.MOVE)]
    is_affine = all(access_of(call).is_affine or merges_heads(call) for call in calls)
    return is_affine and len(maps) <= 1 and all(access.is_elementwise for access in maps)


def _only_widens(group: Group) -> bool:
    steps = group.in_order()
    maps = [x for _, x in steps if access_of(x).kind not in (Kind.VIEW, Kind.MOVE)]
    return _is_reading(group) and all(isinstance(x, Call) and x.op is cast for x in maps)


def merges_heads(value: Expr) -> bool:
    """Whether it is a view that merges two batch axes, as when grouped keys serve all heads."""
    if access_of(value).kind is not Kind.VIEW or value.rank != 4:
        return False
    shape = flatten(value.children())[0].shape  # A stack of one tensor is a view too.
    return len(shape) == 5 and value.shape == (shape[0], shape[1] * shape[2], *shape[3:])
